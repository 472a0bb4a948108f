"""Norms, softmax, class losses and narrow reductions on each instruction set, against float64."""

import numpy as np
import pytest

import upslope as up
from support import assert_close
from upslope.nn import functional as F

pytestmark = pytest.mark.usefixtures("simd")
TOLERANCES = {up.float64: 1e-11, up.float32: 2e-5, up.float16: 4e-3, up.bfloat16: 3e-2}


def array(tensor):
    return tensor.detach().double().numpy()


def in_any_order(rng, values, dtype):
    """Row-major, channels-last or any other."""
    rank = values.ndim
    order = [range(rank), [0, *range(2, rank), 1], rng.permutation(rank)][rng.integers(3)]
    stored = up.tensor(values.transpose(order).copy()).to(dtype)
    return stored.permute(*np.argsort(order).tolist())


def normalized(x, weight, bias, g, axes):
    """The result, and the three gradients before any sum."""
    scale = 1 / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    unit, h = (x - x.mean(axes, keepdims=True)) * scale, g * weight
    dx = (h - h.mean(axes, keepdims=True) - unit * (h * unit).mean(axes, keepdims=True)) * scale
    return unit * weight + bias, dx, g * unit, g


def random_norm(rng):
    """A call, its input's shape, that shape with groups apart, the parameters' shape, the axes."""
    batch, groups, members = (int(rng.choice(n)) for n in ([1, 2, 40], [1, 3, 20], [1, 2, 17]))
    length = int(rng.choice([5, 33, 300, 70_000 // (batch * groups * members) + 5]))
    shape, channels = (batch, groups * members, length), (groups * members, 1)
    return [
        (lambda x, *p: F.layer_norm(x, (length,), *p), shape, shape, (length,), (2,)),
        (lambda x, *p: F.layer_norm(x, shape[1:], *p), shape, shape, shape[1:], (1, 2)),
        (lambda x, *p: F.batch_norm(x, None, None, *p, True), shape, shape, channels, (0, 2)),
        (
            lambda x, *p: F.group_norm(x, groups, *p),
            shape,
            (batch, groups, members, length),
            (groups, members, 1),
            (2, 3),
        ),
    ][rng.integers(4)]


@pytest.mark.parametrize("seed", range(60))
def test_norms_and_their_gradients(seed):
    rng = np.random.default_rng(seed)
    norm, shape, grouped, parameters, axes = random_norm(rng)
    dtype = [up.float32, up.float32, up.float64, up.float16, up.bfloat16][seed % 5]
    x = in_any_order(rng, rng.normal(rng.choice([0, 1, 5]), 1, shape), dtype).requires_grad_()
    g = in_any_order(rng, rng.standard_normal(shape), dtype)
    own_shape = parameters if parameters[-1] > 1 else (shape[1],)
    given = [up.tensor(rng.standard_normal(own_shape)).to(dtype).requires_grad_() for _ in "wb"]
    given = given[: rng.choice([0, 1, 2, 2])]
    weight, bias = [array(p).reshape(parameters) for p in given] + [1, 0][len(given) :]
    y, dx, *sums = normalized(
        array(x).reshape(grouped), weight, bias, array(g).reshape(grouped), axes
    )
    constant = (1,) * (len(grouped) - len(parameters)) + parameters
    sums = [s.sum(tuple(np.flatnonzero(np.equal(constant, 1)))) for s in sums]

    def compute(threads, **options):
        up.set_num_threads(threads)
        result = norm(x, *given, *[None] * (2 - len(given)))
        return [array(t) for t in (result, *up.autograd.grad(result, [x, *given], g, **options))]

    before = up.get_num_threads()
    alone, by_body, shared = compute(1), compute(1, create_graph=True), compute(before)
    for one, body, many, expected in zip(alone, by_body, shared, [y, dx, *sums], strict=False):
        assert_close(one, expected.reshape(one.shape), TOLERANCES[dtype])
        assert_close(body, expected.reshape(one.shape), TOLERANCES[dtype])
        np.testing.assert_array_equal(one, many)


def test_a_norm_is_accurate_far_from_zero_and_each_row_is_its_own(rng):
    rows = rng.standard_normal((5, 300)) * [[1], [1], [1e17], [0], [1]] + [
        [0],
        [1e4],
        [1e19],
        [0.1],
        [0],
    ]
    rows[4, 7] = np.nan
    x = up.tensor(rows.astype(np.float32))
    expected = normalized(array(x), 1, 0, np.ones(rows.shape), (1,))[0]
    result = array(F.layer_norm(x, (300,)))
    assert_close(result, expected, 2e-4)
    np.testing.assert_array_equal(result[3], 0)
    np.testing.assert_array_equal(result[:1], array(F.layer_norm(x[:1], (300,))))


@pytest.mark.parametrize("length", [12, 17, 64, 1000, 5003])
def test_softmax_rows(rng, length):
    x = (rng.standard_normal((37, length)) * 8).astype(np.float32)
    x[1, ::2] = -np.inf
    terms = np.exp(x.astype(float) - x.max(1, keepdims=True))
    expected = terms / terms.sum(1, keepdims=True)
    scores, g = up.tensor(x, requires_grad=True), rng.standard_normal(x.shape).astype(np.float32)
    result = scores.softmax(1)
    np.testing.assert_allclose(array(result), expected, rtol=1e-5, atol=1e-44)
    result.backward(up.tensor(g))
    slopes = (g - (g * expected).sum(1, keepdims=True)) * expected
    for row, expected_row in zip(array(scores.grad), slopes, strict=True):
        assert_close(row, expected_row, 2e-5)  # also where one probability is nearly 1


@pytest.mark.parametrize("length", [3, 40])
def test_softmax_of_an_infinite_score_is_nan_only_there(length):
    x = np.zeros((2, length), np.float32)
    x[:, 1], x[1, 2] = np.inf, np.nan
    expected = [np.where(np.isinf(x[0]), np.nan, 0), np.full(length, np.nan)]
    np.testing.assert_array_equal(array(up.tensor(x).softmax(1)), expected)


@pytest.mark.parametrize("columns", [2, 3, 8, 19, 33, 100, 256])
@pytest.mark.parametrize("rows", [32, 75, 1001, 4099])
def test_reductions_over_a_middle_axis(rng, rows, columns):
    values = rng.standard_normal((2, rows, columns)).astype(np.float32)
    x, wide = up.tensor(values), values.astype(float)
    assert_close(array(x.sum(1)), wide.sum(1), 1e-6)
    assert_close(array(x.var(1)), wide.var(1, ddof=1), 1e-6)
    assert_close(array(x.logsumexp(1)), np.log(np.exp(wide).sum(1)), 1e-6)
    assert_close(array((1 + x / rows).prod(1)), (1 + wide / rows).prod(1), 1e-4)
    np.testing.assert_array_equal(array(x.amin(1)), wide.min(1))
    ties = (values * 2).round()
    ties[0, rows // 2 :, 0] = np.nan
    np.testing.assert_array_equal(up.tensor(ties).argmax(1).numpy(), ties.argmax(1))


@pytest.mark.parametrize("seed", range(60))
def test_reductions_of_any_shape_and_layout(seed):
    rng = np.random.default_rng(seed)
    shape = rng.permutation(
        [rng.choice([2, 3, 5]), rng.choice([1, 4, 48]), rng.choice([7, 700]), 3]
    )
    axes = tuple(rng.permutation(4)[: rng.integers(1, 4)].tolist())
    dtype = ["uint8", "int8", "int16", "int32", "int64", "bool"][seed % 6]
    values = (rng.integers(-(2**31), 2**31, shape) * (rng.random(shape) < 0.7)).astype(dtype)
    x = in_any_order(rng, values, getattr(up, dtype))
    for name in ("amax", "amin", "sum", "any", "all"):
        np.testing.assert_array_equal(
            getattr(x, name)(axes).numpy(), getattr(np, name)(values, axes)
        )
    np.testing.assert_array_equal(x.argmin(axes[0]).numpy(), values.argmin(axes[0]))
    x = in_any_order(rng, rng.standard_normal(shape), up.float32)
    assert_close(array(x.norm(dim=axes)), np.sqrt((array(x) ** 2).sum(axes)), 1e-6)
    assert_close(array(x.logsumexp(axes)), np.log(np.exp(array(x)).sum(axes)), 1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_class_losses_and_their_gradients(seed):
    rng = np.random.default_rng(seed)
    shape = [(9000, 3), (7, 50), (3, 5, 41, 67), (4, 2, 9)][seed % 4]
    dtype, reduction = [up.float32, up.float64][seed // 12], ["mean", "sum", "none"][seed % 3]
    x = in_any_order(rng, rng.standard_normal(shape), dtype).requires_grad_()
    target = rng.integers(-1, shape[1], (shape[0], *shape[2:]))
    weight = up.tensor(rng.random(shape[1])).to(dtype) if rng.integers(2) else None
    shares = (target >= 0) * (1 if weight is None else array(weight)[target])
    g = rng.standard_normal(target.shape if reduction == "none" else ())
    factors = shares / (shares.sum() if reduction == "mean" else 1)
    is_target = np.moveaxis(np.eye(shape[1])[target], -1, 1)
    logs = array(x) - np.log(np.exp(array(x)).sum(1, keepdims=True))
    for loss, picked, slopes in [
        (F.nll_loss, array(x), -is_target),
        (F.cross_entropy, logs, np.exp(logs) - is_target),
    ]:
        result = loss(x, up.tensor(target), weight, ignore_index=-1, reduction=reduction)
        each = -(picked * is_target).sum(1) * factors
        assert_close(array(result), each if reduction == "none" else each.sum(), TOLERANCES[dtype])
        (gradient,) = up.autograd.grad(result, [x], up.tensor(g).to(dtype))
        assert_close(array(gradient), slopes * (factors * g)[:, None], TOLERANCES[dtype])
        with pytest.raises(up.Error, match="the target -1 is not one of"):
            loss(x, up.tensor(np.full_like(target, -1)))
