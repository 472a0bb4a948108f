import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import upslope as up


def test_types_follow_the_data():
    made = [1.5, [1, 2], [True], [], np.ones(2), [np.ones(2)], np.int8(1), [up.tensor(1.0)]]
    names = ["float32", "int64", "bool", "float32", "float64", "float64", "int8", "float32"]
    assert [up.tensor(data).dtype.name for data in made] == names
    assert up.tensor([1, 2, 3], requires_grad=True).dtype is up.float32
    assert up.tensor(0.1, dtype=np.float64).item() == 0.1
    assert up.tensor(2**62 + 1).item() == 2**62 + 1
    with pytest.raises(up.Error, match="only floating tensors"):
        up.tensor([1], dtype=up.int32, requires_grad=True)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (up.float16, 1.5, up.float16),
        (up.int8, 1.5, up.float32),
        (up.uint8, 3, up.uint8),
        (up.bool, 3, up.int64),
        (up.float16, up.tensor(1.0, up.float64), up.float16),
        (up.int32, up.tensor(1.0, up.float64), up.float64),
        (up.uint8, up.ones(1, dtype=up.int8), up.int16),
        (up.float16, up.ones(1, dtype=up.bfloat16), up.float32),
        (up.int64, up.ones(1, dtype=up.float16), up.float16),
    ],
)
def test_promotion(left, right, result):
    assert (up.ones(2, dtype=left) * right).dtype == result


@given(
    st.data(), npst.integer_dtypes(endianness="=") | npst.unsigned_integer_dtypes(endianness="=")
)
def test_integer_arithmetic_matches_numpy(data, dtype):
    a, b = (data.draw(npst.arrays(dtype, 9)) for _ in range(2))
    b[b == 0] = 1
    for name in ["add", "sub", "mul", "floordiv", "mod", "and", "xor", "lt", "eq"]:
        with np.errstate(all="ignore"):
            expected = getattr(a, f"__{name}__")(b)
        actual = getattr(up.tensor(a), f"__{name}__")(up.tensor(b)).numpy()
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.usefixtures("simd")
def test_narrow_floats_round_to_nearest_even(rng):
    x = rng.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    x = np.concatenate(
        [x, np.arange(2**16, dtype=np.uint16).view(np.float16), np.float32([2049, 2051, 257, 259])]
    )
    for ours, theirs in [(up.float16, np.float16), (up.bfloat16, ml_dtypes.bfloat16)]:
        with np.errstate(all="ignore"):
            expected = x.astype(theirs).astype(np.float32)
        np.testing.assert_array_equal(up.tensor(x).to(ours).float().numpy(), expected)


@given(st.data(), npst.array_shapes(min_dims=0, min_side=0, max_side=4))
def test_subscripts_match_numpy(data, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    keys = npst.basic_indices(shape, allow_newaxis=True) | npst.arrays(bool, shape[:2])
    if shape and all(shape):
        keys |= npst.integer_array_indices(shape)
    key, x = data.draw(keys), up.tensor(array)
    np.testing.assert_array_equal(x[key].numpy(), array[key], strict=True)
    x[key] = -x[key] - 1
    array[key] = -array[key] - 1
    np.testing.assert_array_equal(x.numpy(), array)


@pytest.mark.parametrize("key", [3, (0, 0, 0), [0, 5], [0.5], np.ones(4, bool), (..., ...), "a"])
def test_a_bad_subscript_is_an_index_error(key):
    with pytest.raises(IndexError) as caught:
        up.zeros(3, 2)[key]
    assert isinstance(caught.value, up.Error)


def test_a_write_reads_overlapping_operands_first():
    x = up.arange(3000.0)
    x[1:] += x[:-1]
    assert x.tolist() == [0, *range(1, 5998, 2)]
    square = up.arange(4).view(2, 2)
    assert square.copy_(square.T).tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: up.ones(2, 3) @ up.ones(4, 5), r"matmul: cannot multiply \[2, 3\] by \[4, 5\]"),
        (lambda: up.ones(2) + up.ones(3), r"add: cannot broadcast \[2\] with \[3\]"),
        (lambda: up.ones(1).add_(up.ones(3)), r"cannot write \[3\] values"),
        (lambda: up.ones(1).expand(3).add_(1), "as after expand"),
        (lambda: up.arange(3).div_(2), "float32, which a tensor of int64 cannot hold"),
        (lambda: up.arange(3) // 0, "division by zero"),
        (lambda: up.ones(2, 3).T.view(6), "use reshape"),
        (lambda: up.ones(2, 3).sum((0, -2)), "axis 0 is repeated"),
        (lambda: up.zeros(-1), "negative size"),
        (lambda: up.zeros(2**40, 2**40), "too many elements|too large"),
        (lambda: up.empty(2**50), "out of memory"),
        (lambda: up.ones(0).max(), "is empty"),
        (lambda: up.ones(2).item(), "one value is needed"),
        (lambda: bool(up.ones(2)), "any"),
        (lambda: up.ones(2, device="npu"), "no device 'npu'"),
        (lambda: up.from_numpy(np.broadcast_to(np.ones(2), (1, 2))).zero_(), "read-only"),
        (lambda: up.cross_entropy(up.ones(1, 3), up.tensor([-1])), "not one of the 3 classes"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(up.Error, match=message):
        action()


def test_numpy_and_dlpack_share_memory():
    array = np.zeros((2, 3), np.float32)
    x = up.from_numpy(array[:, ::-1])
    x[0, 0] = 1
    x.numpy()[1, 2] = 2
    np.from_dlpack(up.from_dlpack(array))[0, 0] = 3
    assert array.tolist() == [[3, 0, 1], [2, 0, 0]]
    assert isinstance(array * x, up.Tensor)
    assert isinstance(np.float32(2) * x, up.Tensor)


def test_repr():
    x = up.tensor([[1.5, 2], [3, 4]], requires_grad=True)
    assert repr(x) == "tensor([[1.5, 2.0],\n        [3.0, 4.0]], requires_grad=True)"
    assert repr(x.sum()) == "tensor(10.5, grad_fn=<SumFunction>)"
    assert repr(up.arange(2, dtype=up.uint8)) == "tensor([0, 1], dtype=upslope.uint8)"
    assert f"{x.sum():.2f}" == "10.50"
    assert len(repr(up.zeros(1000, 1000))) < 500


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("dtype", [up.bfloat16, up.float64])
def test_copies_are_whole_and_apart(duplicate, dtype):
    x = up.tensor([1, 2], dtype, requires_grad=True)
    twin = duplicate(x)
    x.data.zero_()
    assert (twin.tolist(), twin.dtype, twin.requires_grad) == ([1, 2], dtype, True)
    assert duplicate(dtype) is dtype


def test_sequences():
    assert up.arange(5, 0, -2).tolist() == [5, 3, 1]
    assert (
        up.arange(0, 1, 0.25).tolist() == up.linspace(0, 0.75, 4).tolist() == [0, 0.25, 0.5, 0.75]
    )
    assert up.eye(2, 3).tolist() == [[1, 0, 0], [0, 1, 0]]
    assert up.full((2,), 7).dtype == up.int64


def test_a_seed_repeats_on_any_number_of_threads():
    threads, draws = up.get_num_threads(), []
    for count in (1, threads):
        up.set_num_threads(count)
        up.manual_seed(7)
        draws.append([up.randn(50_001).tolist(), up.rand(3).tolist()])
    assert draws[0] == draws[1]
    state = up.get_rng_state()
    first = up.rand(3)
    assert not first.equal(up.rand(3))
    up.set_rng_state(state)
    assert first.equal(up.rand(3))


def test_distributions():
    up.manual_seed(0)
    normal = up.randn(200_000).numpy()
    assert [normal.mean(), normal.var(), (normal**4).mean()] == pytest.approx([0, 1, 3], abs=0.05)
    for dtype in (up.bfloat16, up.float16, up.float32, up.float64):
        uniform = up.rand(200_000, dtype=dtype).double().numpy()
        assert 0 <= uniform.min() <= uniform.max() < 1
        assert [uniform.mean(), uniform.var()] == pytest.approx([1 / 2, 1 / 12], abs=0.005)
    assert np.bincount(up.randint(-1, 2, (30_000,)).numpy() + 1) == pytest.approx(
        [10_000] * 3, rel=0.03
    )
    assert sorted(up.randperm(100).tolist()) == list(range(100))


def test_whole_numbers_come_out_whole():
    for count in (50, 101):
        assert up.linspace(0, count - 1, count, dtype=up.int64).tolist() == list(range(count))
    assert up.tensor(2.0 ** np.arange(-20, 31), dtype=up.float32).log2().tolist() == [
        *range(-20, 31)
    ]
    assert up.tensor(10.0 ** np.arange(16)).log10().tolist() == [*range(16)]
    assert up.tensor([0, up.inf]).log2().tolist() == [-up.inf, up.inf]


def test_a_bool_after_var_is_unbiased():
    x = up.arange(6.0).reshape(2, 3)
    assert x.var(False).item() == pytest.approx(np.var(range(6)))
    assert x.var(0).tolist() == [4.5] * 3


def test_results_and_errors_pickle():
    x = up.tensor([[1.0, 3.0]])
    assert pickle.loads(pickle.dumps(x.max(1))).indices.tolist() == [1]
    with pytest.raises(IndexError) as caught:
        x[5]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, up.Error)
    assert str(copy) == str(caught.value)


def test_split_takes_both_of_pytorchs_names():
    x = up.arange(5)
    for parts in (x.split(split_size=3), up.split(x, split_size_or_sections=[3, 2])):
        assert [part.tolist() for part in parts] == [[0, 1, 2], [3, 4]]
