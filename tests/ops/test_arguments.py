"""An argument that an operator accepts is honoured, or else refused."""

import math

import numpy as np
import pytest

import upslope as up

MASKED = np.ma.array([[1, 2, 3], [4, 5, 6]], np.float32, mask=[[0, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize("wrap", [up.tensor, np.array])
def test_uint8_is_a_mask(wrap):
    mask, x = wrap(np.uint8([1, 0, 2])), up.arange(9.0).view(3, 3)
    assert x[mask, 0].tolist() == [0, 6]
    assert x[1, mask].tolist() == [3, 5]
    assert up.where(mask, x[0], -1).tolist() == x[0].where(mask, -1).tolist() == [0, -1, 2]
    assert x[0].masked_fill(mask, 9).tolist() == [9, 1, 9]
    x[0][mask] = 7
    x[1, mask] = up.tensor([-1, -2])
    x[2].masked_fill_(mask, 0)
    assert x.tolist() == [[7, 1, 7], [-1, 4, -2], [0, 7, 0]]
    assert x[wrap(np.array(0, np.uint8))].shape == (0, 3, 3)
    with pytest.raises(IndexError, match="uint8 is read as a mask"):
        x[wrap(np.uint8([0, 1]))]


def test_uint8_is_still_a_position_where_no_mask_can_be():
    x, positions = up.arange(10, 13), up.tensor([2, 0], up.uint8)
    assert x[np.uint8(2)].tolist() == 12
    assert x.index_select(0, positions).tolist() == x.gather(0, positions).tolist() == [12, 10]


class Variable:
    """Gives a masked array when it is read, as netCDF's variables do."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    "data", [MASKED, MASKED.astype(">f4"), list(MASKED), [(MASKED[0],)], np.ma.masked, Variable()]
)
@pytest.mark.parametrize(
    "take",
    [up.tensor, up.as_tensor, up.from_numpy, up.from_dlpack, up.Tensor, up.ones(1).new_tensor],
)
def test_a_mask_is_never_dropped(take, data):
    with pytest.raises(up.Error, match=r"masked elements.*filled"):
        take(data)


def test_masked_operands_and_feeds_are_refused(doubler):
    x, model = up.ones(2, 3), up.Model(doubler)
    for action in (
        lambda: x + MASKED,
        lambda: MASKED * x,
        lambda: x == MASKED,
        lambda: x[MASKED > 2],
        lambda: x.__setitem__(..., MASKED),
        lambda: model.run({"x": MASKED}),
    ):
        with pytest.raises(up.Error, match="masked elements"):
            action()
    with pytest.raises(TypeError, match="MaskedArray"):
        up.add(x, MASKED)
    assert (x[0] + MASKED[1]).tolist() == [5, 6, 7]


def test_the_arguments_of_dlpack():
    x = up.zeros(2)
    assert x.__dlpack_device__() == (1, 0)
    np.from_dlpack(x, device="cpu", copy=False)[0] = 1
    np.from_dlpack(x, copy=True)[1] = 2
    up.from_dlpack(x.__dlpack__(copy=1))[1] = 3
    assert x.tolist() == [1, 0]
    for options in ({"dl_device": (2, 0)}, {"copy": False}, {"copy": 0}):
        with pytest.raises(BufferError):
            x[::-1].__dlpack__(**options)


def test_array_refuses_a_copy_that_is_ruled_out():
    x = up.zeros(2)
    np.asarray(x, np.float32, copy=False)[0] = 1
    np.array(x, copy=True)[1] = 2
    assert x.tolist() == [1, 0]
    for tensor, dtype in [(x, np.float64), (x.bfloat16(), None)]:
        with pytest.raises(ValueError, match="without a copy"):
            np.asarray(tensor, dtype, copy=False)


def test_factors_are_applied_in_the_type_of_the_result():
    wide, small, half = (
        up.zeros(1, dtype=up.float64),
        up.tensor([100], up.int8),
        up.tensor([300.0]).half(),
    )
    assert wide.add(0.1, alpha=3).item() == 0.1 * 3
    assert wide.clone().sub_(up.ones(1), alpha=0.1).item() == -0.1
    assert wide.add(small, alpha=2).item() == 200
    assert wide.addcmul(small, small).item() == 10000
    assert (half * -200).add(half, alpha=300).tolist() == [30000]
    assert half.addcmul(half, half, value=0.01).tolist() == [1200]
    assert (half * 0).addcdiv_(half, half / 76800, value=0.5).tolist() == [38400]
    assert small.addcmul(small * 0, small).dtype == small.add(small, alpha=2).dtype == up.int8


def test_an_empty_list_is_no_axes_to_any_and_all():
    x = up.tensor([0.0, 2.0])
    assert x.any(()).tolist() == x.all(()).tolist() == [False, True]
    assert x.sum(()).tolist() == 2


def test_layers_compute_in_a_type_that_holds_the_result():
    large = up.full((1, 4), 60000, dtype=up.float16)
    assert up.adaptive_avg_pool1d(large, 2).tolist() == [[60000, 60000]]
    result = up.batch_norm(up.tensor([[1], [2]]), up.tensor([0.5]), up.tensor([4.0]), eps=0)
    assert result.tolist() == [[0.25], [0.75]]


def test_sizes_and_sums_that_follow_pytorch():
    assert [part.shape for part in up.zeros(0, 2).chunk(3)] == [(0, 2)] * 3
    assert up.arange(0, 2**60 + 1, 2**59).tolist() == [0, 2**59, 2**60]
    assert up.einsum("ij->i", up.ones(1, 3, dtype=up.bool)).tolist() == [3]
    assert up.einsum("i->", up.tensor([100, 100], up.int8)).tolist() == 200
    assert up.zeros(5000, dtype=up.bfloat16).uniform_(1, 2).max() < 2


def test_windows_that_follow_pytorch():
    x = up.arange(4.0).view(1, 1, 4)
    assert up.pad(x, (3, -2), "reflect").tolist() == [[[3, 2, 1, 0, 1]]]
    assert up.pad(x, (-5, 3), "replicate").tolist() == [[[3, 3]]]
    assert up.interpolate(x, scale_factor=1.1, mode="linear").equal(x)


def test_nearest_in_float64_at_whole_coordinates():
    def picked(count, **options):
        return up.interpolate(up.arange(count).double().view(1, 1, -1), **options)[0, 0].tolist()

    assert picked(26, size=46) == [i * 26 // 46 for i in range(46)]
    assert picked(2, size=49, mode="nearest-exact") == [(2 * i + 1) // 49 for i in range(49)]
    assert picked(31, scale_factor=1.3) == [i * 10 // 13 for i in range(40)]


BYTES = up.zeros(2, dtype=up.uint8)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: up.full((1,), 300, dtype=up.uint8), "uint8 cannot hold 300"),
        (lambda: up.full_like(up.arange(2), math.nan), "int64 cannot hold nan"),
        (lambda: up.arange(2).masked_fill(BYTES, -math.inf), "int64 cannot hold -inf"),
        (lambda: BYTES.fill_(256), "cannot hold"),
        (lambda: BYTES.__setitem__(0, 256), "cannot hold"),
        (lambda: BYTES.scatter(0, up.tensor([0]), 256), "cannot hold"),
        (lambda: up.pad(BYTES, (1, 1), value=256), "cannot hold"),
        (lambda: up.randperm(257, dtype=up.uint8), "every number below 257"),
        (lambda: up.randperm(3000, dtype=up.float16), "every number below"),
        (lambda: up.tensor([[1, 300]], up.uint8), "uint8 cannot hold 300"),
        (lambda: up.full((1,), 2**63), "int64 cannot hold"),
        (lambda: up.where(BYTES, BYTES, 256), "cannot hold"),
        (lambda: BYTES.clamp(max=-1), "no uint8 lies"),
        (lambda: BYTES.clamp_min_(256), "no uint8 lies"),
        (lambda: up.ones(1).repeat(-1), "cannot be negative"),
        (lambda: up.bernoulli(up.tensor([0.5, 1.5])), "from 0 to 1"),
        (lambda: up.ones(1).bernoulli_(math.nan), "from 0 to 1"),
        (lambda: up.ones(2).repeat_interleave(-1), "cannot be -1"),
        (lambda: up.ones(2).softmax(0, up.int64), "must be floating"),
        (lambda: up.ones(2).var(0, unbiased=False, correction=1), "contradicts"),
        (lambda: up.pad(up.ones(1, 3), (1, 1), "reflect", 2), "takes no value"),
        (lambda: up.interpolate(up.ones(1, 1, 3), 5, align_corners=True), "cannot align"),
        (lambda: up.embedding(up.tensor([0]), up.ones(3, 2), 3), "padding_idx 3"),
        (lambda: up.cross_entropy(up.ones(2), up.ones(2), ignore_index=0), "class numbers"),
        (lambda: up.gradcheck(up.sin, up.ones(1, requires_grad=True), eps=0), "cannot be 0"),
        (lambda: up.gradcheck(lambda x: x.item(), up.ones(1, requires_grad=True)), "no tensor"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(up.Error, match=message):
        action()


def test_fillers_at_the_ends_of_a_range():
    assert up.full((1,), -1, dtype=up.uint8).tolist() == [255]
    assert up.full((1,), 255.9, dtype=up.uint8).tolist() == [255]
    assert up.tensor([0, 255], up.uint8).clamp(-1, 300).tolist() == [0, 255]
    for value in (2**63 - 1, -(2**63)):
        assert up.arange(1).fill_(value).tolist() == [value]
    assert sorted(up.randperm(256, dtype=up.uint8).tolist()) == [*range(256)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: {"loss": x * x.detach()},
        lambda x: (x, [x * x.detach()]),
        lambda x: up.where(x > 1, math.inf, x),
    ],
)
def test_gradcheck_passes_no_wrong_gradient(function):
    assert not up.gradcheck(function, up.ones(1, requires_grad=True), raise_exception=False)


def test_gradcheck_heeds_its_step_and_tolerances():
    x = up.ones(1, requires_grad=True)

    def passes(**options):
        """The central difference of a cube is too large by the square of the step."""
        return up.gradcheck(lambda x: x**3, x, raise_exception=False, **options)

    assert passes()
    assert not passes(eps=0.1)
    assert passes(eps=0.1, atol=0.02)
    assert passes(eps=0.1, rtol=0.01)
