"""What the table of cases leaves out for diagonals, windows, scatters, scans and searches."""

import pickle

import numpy as np
import onnx
import pytest

import upslope as up
from jit_support import check_jit
from support import open_onnxruntime

NAN, INF = float("nan"), float("inf")


def ints(*values):
    return up.tensor(values)


def test_diagonals_and_windows_are_views():
    x = up.zeros(3, 4)
    windows = x.unfold(1, 3, 1)
    x[:, :3].diagonal().fill_(1)
    x.unfold(1, 1, 3)[0].add_(2)
    x.as_strided((2,), (3,), 7).sub_(5)
    assert x.tolist() == [[3, 0, 0, 2], [0, 1, 0, -5], [0, 0, -4, 0]]
    assert windows[1].tolist() == [[0, 1, 0], [1, 0, -5]]


def test_views_of_a_result_that_lies_in_another_order():
    y = up.conv2d(up.randn(1, 16, 4, 4), up.randn(16, 16, 1, 1))
    expected = np.array(y.tolist(), np.float32)
    diagonal = y.diagonal(0, 1, 3)
    assert diagonal.stride()[1:] == (4, 17)
    assert y.as_strided((3,), (5,)).tolist() == expected.ravel()[:15:5].tolist()
    assert diagonal.tolist() == expected.diagonal(0, 1, 3).tolist()


def test_a_diagonal_follows_a_later_write_to_its_base():
    def function(x, y):
        x = x * 1
        diagonal = x.diagonal()
        x.mul_(y)
        return diagonal * 2

    arrays = [np.arange(9.0).reshape(3, 3), np.array([1.0, 2, 3])]
    assert up.gradcheck(function, [up.tensor(array, requires_grad=True) for array in arrays])
    check_jit(function, arrays)


def test_overlapping_windows_refuse_what_they_cannot_follow():
    x = up.ones(4, requires_grad=True) * 1
    windows = x.unfold(0, 2, 1)
    with pytest.raises(up.Error, match="as after expand or unfold"):
        windows.add_(1)
    x.mul_(2)
    with pytest.raises(up.Error, match="take the view again"):
        windows.sum()
    with pytest.raises(up.Error, match="overlap"):
        up.jit(lambda x: x.unfold(0, 2, 1)[0].zero_())(up.ones(4))


def test_a_tensor_becomes_its_own_view():
    x = up.tensor([[1.0, 2, 3]], requires_grad=True)
    y = x.exp()
    first, squares = y[0, 0], y * y
    assert y.t_().squeeze_().unsqueeze_(0).unsqueeze_(0) is y
    (y * up.tensor([1.0, 0, 2]) + first + squares).sum().backward()
    assert y.shape == (1, 1, 3)
    assert up.allclose(x.grad, x.exp() * up.tensor([4.0, 0, 2]) + 2 * squares)
    with up.no_grad():
        assert x.squeeze_().shape == (3,)


@pytest.mark.parametrize("function", [lambda x: (x * 2).unsqueeze_(0), lambda x: x.view(up.int32)])
def test_jit_refuses_views_that_a_graph_lacks(function):
    with pytest.raises(up.Error, match=r"unsqueeze_|another type"):
        up.jit(function)(up.ones(2))


def test_bytes_viewed_as_another_type():
    x = up.tensor([[1.0, -2.0]])
    assert x.view(up.uint8).tolist() == x.numpy().view(np.uint8).tolist()
    x.view(up.int32).bitwise_and_(0x7FFFFFFF)
    assert x.view(up.int64).view(up.float32).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: ints(1, 3, 3, 2).cummax(0), [[1, 3, 3, 3], [0, 1, 2, 2]]),
        (lambda: up.tensor([1, NAN, 0]).cummin(0), [[1, NAN, NAN], [0, 1, 1]]),
        (lambda: up.tensor([NAN, 1, NAN]).half().cummax(0), [[NAN] * 3, [0, 0, 2]]),
        (lambda: ints([2, 1], [2, 3]).double().cummin(0), [[[2, 1], [2, 1]], [[0, 0], [1, 0]]]),
        (lambda: ints(1, -1, 2).to(up.uint64).cummax(0).indices, [0, 1, 1]),
        (lambda: up.tensor([0, 5.05e36, 1e37]).histc(100).nonzero(), [[0], [50], [99]]),
        (lambda: up.ones(0, 10**9).unique(dim=0), []),
        (lambda: ints(200, 200).byte().cumprod(0), [200, 40000]),
        (lambda: ints(2, 1, 2, 1, 0).mode(), [1, 3]),
        (lambda: up.tensor([3, NAN, 1, 2]).median(0), [NAN, 1]),
        (lambda: up.tensor([3, NAN, 1, 2]).nanmedian(0), [2, 3]),
        (lambda: up.tensor([3, NAN, 1]).nanquantile(up.tensor([0.5, 1])), [2, 3]),
        (lambda: ints([1, 2], [0, 3], [1, 2], [1, 0]).unique(dim=0), [[0, 3], [1, 0], [1, 2]]),
        (lambda: ints(2, 2, 1, 2).unique_consecutive(return_counts=True), [[2, 1, 2], [2, 1, 1]]),
        (lambda: up.empty(0).unique(return_counts=True), [[], []]),
        (lambda: up.searchsorted(ints(1, 2, 2), up.tensor([2, NAN, 0]), side="right"), [3, 3, 0]),
        (lambda: up.repeat_interleave(ints(0, 2, 0, 1, 0)), [1, 1, 3]),
        (lambda: ints([0, 1], [1, 0]).nonzero(as_tuple=True), [[0, 1], [1, 0]]),
        (lambda: up.cat([up.tensor([]), ints([1, 2])], 1), [[1, 2]]),
        (lambda: ints([1, 2], [3, 4])[[slice(None), 1]], [2, 4]),
        (lambda: ints(1, 2).scatter(0, ints(1, 1), value=3, reduce="multiply"), [1, 18]),
        (lambda: ints(1, 2).index_add(0, ints(1), source=ints(2), alpha=3), [1, 8]),
        (lambda: ints(3, 4).norm("fro", dtype=up.float64), 5),
    ],
)
def test_integers_ties_and_nan(call, expected):
    result = call()
    parts = [part.tolist() for part in result] if isinstance(result, tuple) else result.tolist()
    np.testing.assert_equal(parts, expected)


def into_one_place(reduction):
    return lambda x: x[:1].scatter_reduce(0, ints(0, 0), x[1:], reduction)


@pytest.mark.parametrize(
    ("function", "point", "gradient"),
    [
        (lambda x: x.cumprod(0), [2.0, 0, 3, 4], [1, 32, 0, 0]),
        (lambda x: x.cumprod(0), [2.0, 0, 0, 4], [1, 2, 0, 0]),
        (lambda x: x.logcumsumexp(0), [-INF, -1000, 1000, -INF], [0, 1, 2, 0]),
        (into_one_place("prod"), [2.0, 0, 3], [0, 6, 0]),
        (into_one_place("amax"), [2.0, 0, 2], [0.5, 0, 0.5]),
    ],
)
def test_gradients_at_corners(function, point, gradient):
    x = up.tensor(point, requires_grad=True)
    function(x).sum().backward()
    assert x.grad.tolist() == gradient


@pytest.mark.parametrize("function", [lambda x: x.cumprod(0), into_one_place("prod")])
@pytest.mark.parametrize("point", [[2, 0, 3], [0, 2, 0]])
def test_second_derivatives_with_zeros(function, point):
    assert up.gradgradcheck(function, up.tensor(point, up.float64, requires_grad=True))


def test_an_export_with_a_dynamic_length(tmp_path):
    def function(x):
        return x.cumprod(0).logcumsumexp(0).roll(2).diag().diagonal().unfold(0, 2, 1).unsqueeze_(0)

    path = tmp_path / "m.onnx"
    up.export(function, [up.rand(3)], path, dynamic_axes={"x": [0]})
    x = up.rand(9)
    for run in (up.Model(path).run, open_onnxruntime(onnx.load(path))):
        np.testing.assert_allclose(run({"x": x.numpy()})[0], function(x).numpy(), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.as_strided((2, 2), (5, 1)), "reaches outside the 6 elements"),
        (lambda x: x.as_strided((2,), (2**62,), 2**62), "reaches outside"),
        (lambda x: x.as_strided((2,), (-1,), 3), "none negative"),
        (lambda x: x.unfold(1, 4, 1), "a window of 4 does not fit"),
        (lambda x: x.unfold(1, 1, 0), "step must be at least 1"),
        (lambda x: x.diagonal(0, 1, -1), "diagonal: "),
        (lambda x: x.view(up.int64), "cannot be read as int64"),
        (lambda x: x.requires_grad_().unsqueeze_(0), "leaf"),
        (lambda x: x.roll((1, 2), 0), "a shift for each axis"),
        (lambda x: x.tensor_split(0), "at least 1"),
        (lambda x: x.masked_scatter(x > 0, x[0]), "selects 6 elements, but the source has only 3"),
        (lambda x: x.masked_select(x), "must be bool"),
        (lambda x: x.scatter_reduce(0, x.long(), x, "max"), "'amax'"),
        (lambda x: x.repeat_interleave(ints(1, -1), 0), "cannot be -1"),
        (lambda x: x.repeat_interleave(ints(1, 2), 0, output_size=4), "must be 3"),
        (lambda x: x.repeat_interleave(ints(1, 2), 1), "one for each of 3"),
        (lambda x: up.searchsorted(x, x.T), "only in the last size"),
        (lambda x: ints(1, -2).bincount(), "-2 is negative"),
        (lambda x: (x / 0).histc(), "finite min and max"),
        (lambda x: x.kthvalue(4), "from 1 to 3"),
        (lambda x: x[:0].median(0), "is empty"),
        (lambda x: x.quantile(1.5), "from 0 to 1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(up.Error, match=message):
        call(up.ones(2, 3))


@pytest.mark.parametrize("call", [lambda x: x.sum(2), lambda x: x.size(-3), up.nn.functional.glu])
def test_a_missing_axis_is_also_an_index_error(call):
    with pytest.raises(IndexError, match="out of range") as caught:
        call(up.ones(()))
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), up.Error)


@pytest.mark.parametrize("shape", [(3,), (1, 4), (2, 1, 3), (0, 2), (2, 0)])
def test_a_stack_is_a_contiguous_tensor_of_its_own(shape):
    parts = [up.randn(shape), up.randn(shape[::-1]).T, up.ones(shape, dtype=up.int8)]
    for axis in range(len(shape) + 1):
        for chosen in (parts[:1], parts[::2], parts):
            result = up.stack(chosen, axis)
            expected = np.stack([part.numpy() for part in chosen], axis)
            np.testing.assert_array_equal(result.numpy(), expected, strict=True)
            assert not np.shares_memory(result.numpy(), parts[0].numpy())
        assert up.stack(parts[::2], axis).is_contiguous()
