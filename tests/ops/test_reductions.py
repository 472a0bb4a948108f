"""Reductions against float64, in layouts that reach each of the kernel's loops."""

import math

import numpy as np
import pytest

import upslope as up

pytestmark = [pytest.mark.usefixtures("simd"), pytest.mark.filterwarnings("ignore")]

INF, NAN = math.inf, math.nan
EPSILON = {up.float64: 2**-52, up.float32: 2**-23, up.float16: 2**-10, up.bfloat16: 2**-7}
# Around the widths of vectors, of short rows, and of a tile.
SIZES = [1, 2, 3, 4, 7, 16, 17, 31, 32, 33, 65, 130, 513, 4097, 40000]


def wide(tensor):
    return tensor.detach().double().numpy()


def logsumexp(x, axes, keepdims=False):
    """NumPy's logaddexp keeps tiny terms and knows the infinities."""
    return np.logaddexp.reduce(x.astype(np.longdouble), axes, keepdims=keepdims).astype(float)


def softmax(x, axes):
    weights = np.exp(x.astype(np.longdouble) - x.max(axes, keepdims=True))
    return (weights / weights.sum(axes, keepdims=True)).astype(float)


def random_case(seed, specials=()):
    """A tensor of any rank, order in memory and steps; and some of its axes."""
    rng = np.random.default_rng(seed)
    shape = []
    for _ in range(rng.integers(1, 6)):
        shape.append(int(rng.choice([n for n in SIZES if n * math.prod(shape) <= 100_000])))
    rng.shuffle(shape)
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    values = rng.standard_normal(shape * abs(steps)) * rng.choice([0.1, 3, 40])
    values += rng.choice([0, 0, -300, 1000])
    for special in specials:
        values.flat[rng.integers(values.size, size=rng.integers(3))] = special
    x = up.tensor(values).to(list(EPSILON)[seed % 4])
    x = x[tuple(slice(None, None, int(step)) for step in steps)]
    x = x.permute(rng.permutation(x.ndim).tolist())
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
    return x, tuple(int(axis - x.ndim * rng.integers(2)) for axis in axes)


def assert_within(actual, expected, scale, units=4):
    """The documented bound: `units` of the working type at `scale`, then the result's rounding."""
    assert actual.shape == expected.shape
    working = min(EPSILON[actual.dtype], EPSILON[up.float32])
    half_step = EPSILON[actual.dtype] / 2 * np.maximum(abs(expected), 2**-14)
    rounded = wide(up.tensor(expected).to(actual.dtype))
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(wide(actual)[~finite], rounded[~finite])
    bound = units * working * scale + half_step * (working < EPSILON[actual.dtype])
    np.testing.assert_array_less(abs(wide(actual) - expected)[finite], bound[finite] + 1e-37)


@pytest.mark.parametrize("specials", [(), (-INF,), (INF, -INF, NAN)])
def test_logsumexp(specials):
    for seed in range(100):
        x, axes = random_case(seed, specials)
        expected = logsumexp(wide(x), axes, seed % 3 == 0)
        result = up.logsumexp(x, axes, keepdim=seed % 3 == 0)
        assert result.dtype == x.dtype
        assert_within(result, expected, np.maximum(abs(expected), 1) + math.log(x.numel()), 2)


@pytest.mark.parametrize("specials", [(), (INF, -INF, NAN)])
def test_sums_and_extremes(specials):
    for seed in range(100):
        x, axes = random_case(seed, specials)
        values = wide(x)
        exact = values.astype(np.longdouble)
        assert_within(x.sum(axes), exact.sum(axes).astype(float), abs(values).sum(axes))
        assert_within(x.mean(axes), exact.mean(axes).astype(float), abs(values).mean(axes))
        np.testing.assert_array_equal(wide(x.amax(axes)), values.max(axes))
        np.testing.assert_array_equal(wide(x.amin(axes)), values.min(axes))
        np.testing.assert_array_equal(x.argmax(axes[0]).numpy(), values.argmax(axes[0]))
        np.testing.assert_array_equal(x.argmin(axes[0]).numpy(), values.argmin(axes[0]))


def test_what_is_built_on_them():
    for seed in range(60):
        x, axes = random_case(seed)
        values, axis = wide(x), axes[0]
        gaps = values - values.max(axis, keepdims=True)
        weights, logs = softmax(values, axis), gaps - logsumexp(gaps, axis, True)
        assert_within(x.softmax(axis), weights, weights * (2 - gaps))
        assert_within(x.log_softmax(axis), logs, 1 - logs)
        variance = values.astype(np.longdouble).var(axes).astype(float)
        assert_within(x.var(axes, correction=0), variance, variance + abs(values).mean(axes), 8)

        leaf = x.detach().requires_grad_()
        up.logsumexp(leaf, axes).sum().backward()
        weights = softmax(values, axes)
        assert_within(leaf.grad, weights, weights * (2 + values.max(axes, keepdims=True) - values))


@pytest.mark.parametrize("dtype", EPSILON)
@pytest.mark.parametrize(
    ("background", "odd_one", "expected"),
    [(-INF, -INF, -INF), (-INF, 3, 3), (1, INF, INF), (-INF, INF, INF),
     (1, NAN, NAN), (INF, NAN, NAN), (-INF, NAN, NAN)],
)  # fmt: skip
def test_special_values_at_every_length_and_position(dtype, background, odd_one, expected):
    for length in [*range(1, 70), 127, 129, 4097, 8200]:
        positions = np.unique(np.linspace(0, length - 1, 130).astype(int))
        values = np.full((len(positions), length), background, float)
        values[np.arange(len(positions)), positions] = odd_one
        x = up.tensor(values).to(dtype)
        for result in (x.logsumexp(1), x.T.contiguous().logsumexp(0)):
            np.testing.assert_array_equal(wide(result), expected)


@pytest.mark.parametrize("filling", [0, 14, 600])
def test_a_tiny_term_is_kept(filling):
    rest = [-INF] * filling
    assert up.tensor([0, -40, *rest], up.float64).logsumexp().item() == 4.248354255291589e-18
    assert up.tensor([0.0, -20, *rest]).logsumexp().item() == np.float32(2.0611537e-9)


@pytest.mark.parametrize(("dtype", "expected"), [(up.float16, 11.09375), (up.bfloat16, 11.0625)])
def test_narrow_types_are_summed_in_float32(dtype, expected):
    assert up.logsumexp(up.zeros(65536, dtype=dtype)).item() == expected


@pytest.mark.parametrize(
    ("point", "gradient"),
    [([-INF, -INF], [0, 0]), ([-INF, 1], [0, 1]), ([2, INF], [0, 1]), ([INF, -INF], [1, 0]),
     ([1e8, 1e8], [0.5, 0.5]), ([1, NAN], [NAN, NAN])],
)  # fmt: skip
@pytest.mark.parametrize("function", [up.logsumexp, lambda x: up.logaddexp(x[0], x[1])])
def test_gradients_at_the_edges(function, point, gradient):
    x = up.tensor(point, requires_grad=True)
    function(x).backward()
    np.testing.assert_array_equal(x.grad.numpy(), gradient)


def test_a_long_float32_sum_stays_accurate():
    row = up.full((10_000,), 0.1)
    x = row.expand(10_000, -1)
    assert x.sum().item() == pytest.approx(1e8 * row[0].item(), rel=1e-6)
    assert x.logsumexp().item() == pytest.approx(0.1 + math.log(1e8), rel=2e-7)
    assert row[:1].expand(10**8).sum().item() == pytest.approx(1e7, rel=1e-6)


def test_empty_axes_scalars_and_integers():
    assert up.logsumexp(up.zeros(2, 0), 1).tolist() == [-INF, -INF]
    assert up.logsumexp(up.zeros(0, 2), 1).shape == (0,)
    assert [up.logsumexp(up.tensor(2.0), axis).item() for axis in (None, 0, -1)] == [2, 2, 2]
    result = up.logsumexp(up.tensor([[1, 1]]), axis=1, keepdims=True)
    assert (result.dtype, result.shape) == (up.float32, (1, 1))
    assert result.item() == pytest.approx(1 + math.log(2))


@pytest.mark.parametrize(("axes", "message"), [(2, "axis 2"), (-3, "axis -3"), ((1, -1), "axis 1")])
def test_a_bad_axis_is_named(axes, message):
    with pytest.raises(up.Error, match=f"logsumexp: .*{message}"):
        up.logsumexp(up.zeros(2, 3), axes)


def test_the_result_does_not_depend_on_the_thread_count(rng):
    x, threads = up.tensor(rng.standard_normal((700, 900), np.float32)), up.get_num_threads()
    results = []
    for count in (1, threads):
        up.set_num_threads(count)
        results.append(
            [f(x, axes).tolist() for f in (up.sum, up.logsumexp) for axes in (0, 1, None)]
        )
    assert results[0] == results[1]
