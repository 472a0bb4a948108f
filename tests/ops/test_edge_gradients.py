"""Gradients are finite where the true one is, and keep their digits near certainty."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest

import upslope as up

INF, NAN = math.inf, math.nan
REALS = [(up.float32, 1e-5), (up.float64, 1e-13)]


def gradient_of(function, point, dtype=up.float32):
    x = up.tensor(point, dtype, requires_grad=True)
    function(x).sum().backward()
    return x.grad.double().numpy()


def exact_softmax_gradient(row, weights, is_log):
    """Of the weighted sum of a row's softmax or log_softmax, in 80 digits."""
    with localcontext(prec=80):
        terms = [Decimal(x).exp() for x in row]
        pairs = [(Decimal(w), term / sum(terms)) for w, term in zip(weights, terms, strict=True)]
        total = sum(w if is_log else w * p for w, p in pairs)
        return [float(w - p * total if is_log else p * (w - total)) for w, p in pairs]


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize(("dtype", "tolerance"), REALS)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("lead", [2, 5, 9, 14, 20, 40, 70])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "cross_entropy"])
def test_a_near_certain_class(name, lead, axis, dtype, tolerance, rng):
    picks = rng.integers(5, size=6)
    weights = np.eye(5)[picks] * 0.375
    rows = np.round(rng.standard_normal((6, 5)) * 8) / 16 + np.eye(5)[picks] * lead

    def loss(x):
        scores = x.T.contiguous().T if axis == 0 else x
        if name == "cross_entropy":
            return up.cross_entropy(scores, up.tensor(picks), reduction="none") * -0.375
        return getattr(up, name)(scores, 1) * up.tensor(weights, dtype)

    expected = [
        exact_softmax_gradient(*pair, name != "softmax") for pair in zip(rows, weights, strict=True)
    ]
    np.testing.assert_allclose(gradient_of(loss, rows, dtype), expected, rtol=tolerance)


def test_a_near_certain_class_with_a_soft_target():
    target = up.tensor([1, 1e-10])
    actual = gradient_of(lambda x: up.cross_entropy(x, target), [40.0, 0.0])
    np.testing.assert_allclose(actual, [1e-10, -1e-10], rtol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.softmax(1),
        lambda x: x.log_softmax(1),
        lambda x: up.cross_entropy(x, up.tensor([0, 1]), reduction="none"),
    ],
)
def test_second_derivatives_near_certainty(function):
    x = up.tensor([[4.5, 0, -1], [0.5, 0.5, 0]], requires_grad=True)
    assert up.gradgradcheck(function, x, atol=1e-8, rtol=1e-6)


@pytest.mark.parametrize("dtype", [up.float32, up.float64, up.float16])
@pytest.mark.parametrize("is_additive", [False, True])
@pytest.mark.parametrize(
    ("seen", "is_causal"),
    [([[0, 0, 0], [1, 1, 0], [1, 0, 1]], False), ([[0, 1, 1]], True), ([[0], [1], [1]], False)],
)
def test_a_query_that_sees_no_key(seen, is_causal, is_additive, dtype, rng):
    """The first query gives zeros, and adds nothing to any gradient."""
    arrays = rng.standard_normal((3, 2, 3, 4))

    def attend(seen, first, **options):
        inputs = [up.tensor(array, dtype, requires_grad=True) for array in arrays]
        mask = up.tensor(np.where(seen, 0, -INF), dtype) if is_additive else up.tensor(seen)
        y = up.scaled_dot_product_attention(inputs[0][:, first:], *inputs[1:], mask, **options)
        return y.numpy(), [g.numpy() for g in up.autograd.grad(y.sum(), inputs)]

    seen = np.array(seen, bool)
    result, gradients = attend(seen, 0, is_causal=is_causal)
    whole = seen & (np.tri(3, dtype=bool) if is_causal else np.ones((3, 3), bool))
    expected, expected_gradients = attend(whole[1:], 1)
    assert not result[:, 0].any()
    assert np.isfinite(gradients).all()
    np.testing.assert_allclose(result[:, 1:], expected, atol=1e-5)
    np.testing.assert_allclose(gradients, expected_gradients, atol=1e-5)


def test_a_mask_does_not_hide_a_nan():
    queries, keys = up.tensor([[NAN], [1.0]]), up.ones(2, 1)
    for mask in (up.zeros(2, 2), up.tensor([[True, False], [False, False]])):
        result = up.scaled_dot_product_attention(queries, keys, keys, mask)
        assert result.isnan().tolist() == [[True], [False]]


def test_a_masked_row_with_dropout_and_a_learnt_mask():
    x = up.ones(2, 3, requires_grad=True)
    bias = up.tensor([[0, 1], [-INF, -INF]], requires_grad=True)
    up.scaled_dot_product_attention(x, x, x, bias, dropout_p=0.5).sum().backward()
    assert x.grad.isfinite().all()
    assert bias.grad[1].tolist() == [0, 0]


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_a_masked_row_that_nothing_reads(name):
    mask = up.tensor([[0, 0], [-INF, -INF]])
    actual = gradient_of(lambda x: getattr(up, name)(x + mask, 1)[0, 0], np.zeros((2, 2)))
    slope = 0.25 if name == "softmax" else 0.5
    assert actual.tolist() == [[slope, -slope], [0, 0]]


@pytest.mark.parametrize(
    ("target", "options", "gradient"),
    [
        ([1, -100], {}, [0, -0.5, 0.5]),
        ([1, 0], {"weight": up.tensor([0.0, 1, 1])}, [0, -0.5, 0.5]),
        (
            [1, -100],
            {"weight": up.tensor([0.0, 1, 1]), "label_smoothing": 0.75},
            [0, -0.125, 0.125],
        ),
        ([[0.0, 1, 0], [0, 0, 0]], {}, [0, -0.5, 0.5]),
    ],
)
def test_what_has_no_weight_may_have_scores_of_minus_infinity(target, options, gradient):
    x = up.tensor([[-INF, 1, 1], [-INF, -INF, -INF]], requires_grad=True)
    loss = up.cross_entropy(x, up.tensor(target), reduction="sum", **options)
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2) * (1 - options.get("label_smoothing", 0) / 3))
    np.testing.assert_allclose(x.grad.numpy(), [gradient, [0, 0, 0]], atol=1e-7)


@pytest.mark.parametrize(
    ("p", "point", "value", "gradient"),
    [
        (0.5, [0, 4], 4, [0, 1]),
        (0.5, [0, 1, -4], 9, [0, 3, -1.5]),
        (0, [0, 3, -1], 2, [0, 0, 0]),
        (-1, [0, 4], 0, [0, 0]),
        (-2, [0, 4], 0, [0, 0]),
        (-2, [1e-30, 1e30], 1e-30, [1, 0]),
        (-0.5, [INF, INF], INF, [0, 0]),
        (1.5, [0, -4], 4, [0, -1]),
        (40, [100, 100], 100 * 2 ** (1 / 40), [2 ** (1 / 40 - 1)] * 2),
        (3, [1e-20, 0], 1e-20, [1, 0]),
        (INF, [2, -2, 1], 2, [0.5, -0.5, 0]),
        *[(p, [0, 0], 0, [0, 0]) for p in (-INF, -2, -0.5, 0, 0.5, 1, 1.5, 2, 3, INF)],
    ],
)
def test_norms(p, point, value, gradient):
    x = up.tensor(point, up.float32, requires_grad=True)
    assert [x.norm(p).item(), x.detach().norm(p).item()] == pytest.approx([value] * 2, 1e-6, 0)
    np.testing.assert_allclose(gradient_of(lambda x: x.norm(p), point), gradient, rtol=1e-5)


@pytest.mark.parametrize("p", [-2.5, -1, 0.5, 1.5, 4])
def test_derivatives_of_norms(p):
    x = up.tensor([[0.5, -2, 1], [3, 0.25, -1]], requires_grad=True)
    assert up.gradcheck(lambda x: x.norm(p, 1) + x.norm(p, 0, True).sum(), x)
    assert up.gradgradcheck(lambda x: x.norm(p, 1), x)


@pytest.mark.parametrize("dtype", [up.float32, up.float64])
def test_equal_values_have_no_spread(dtype, rng):
    for count in (3, 7, 100, 1001):
        rows = rng.uniform(-100, 100, (20, 1)).repeat(count, 1)
        assert not up.tensor(rows, dtype).var(1).any()
        assert not gradient_of(lambda x: x.std(1), rows, dtype).any()


@pytest.mark.parametrize(
    ("function", "point", "gradient"),
    [
        (lambda x: up.gelu(x, "tanh"), [-3e38, -1e20, 1e20, 3e38], [0, 0, 1, 1]),
        (up.gelu, [-3e38, 3e38], [0, 1]),
        (up.silu, [-3e38, 3e38], [0, 1]),
        (up.elu, [-3e38, 3e38], [0, 1]),
        (up.hardsigmoid, [-3, 0, 3], [0, 1 / 6, 0]),
        (up.cosh, [1e-10, -1, 80, -1e4], [1e-10, -math.sinh(1), math.sinh(80), -INF]),
        (lambda x: x**0, [0, 1e-42, NAN], [0, 0, 0]),
        (lambda x: up.div(1, x, rounding_mode="trunc"), [0, 1e-30], [0, 0]),
        (up.prod, [-INF, 1, 2], [2, -INF, -INF]),
        (up.prod, [1e30, 0, 1e30, 5], [0, INF, 0, 0]),
        (up.prod, [1e-30, 1e-30], [1e-30, 1e-30]),
        (up.prod, [1e30, 1e30, 0], [0, 0, INF]),
        (lambda x: up.adaptive_max_pool1d(x, 2), [[1, 1, 1, 1, 1]], [[1, 0, 1, 0, 0]]),
        (lambda x: up.adaptive_max_pool1d(x, 2), [[0, 1, 1, 1]], [[0, 1, 1, 0]]),
        (lambda x: up.adaptive_max_pool2d(x, 1), [[[0, 1], [1, 1]]], [[[0, 1], [0, 0]]]),
    ],
)
def test_corners_and_extremes(function, point, gradient):
    np.testing.assert_allclose(gradient_of(function, point), gradient, rtol=1e-6)


@pytest.mark.parametrize("shape", [(), (0, 2), (1, 5), (7, 2), (3, 2, 3)])
def test_a_products_gradient_is_the_product_of_the_others(shape, rng):
    values = rng.integers(1, 4, shape).astype(float)
    others = [np.delete(values, i).prod() for i in range(values.size)]
    assert gradient_of(up.prod, values, up.float64).tolist() == np.reshape(others, shape).tolist()


def test_batch_norm_in_eval_mode_keeps_the_statistics_that_it_used(rng):
    values = rng.standard_normal((5, 2)) * 3 + 4
    x, weight = (
        up.tensor(values, requires_grad=True),
        up.tensor([2.0, 3], up.float64, requires_grad=True),
    )
    mean, variance = up.tensor([1.0, 2], up.float64), up.tensor([4.0, 16], up.float64)
    evaluated = up.batch_norm(x, mean, variance, weight, eps=0)
    up.batch_norm(x, mean, variance, weight, training=True)
    evaluated.sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), [[1, 0.75]] * 5)
    np.testing.assert_allclose(weight.grad.numpy(), ((values - [1, 2]) / [2, 4]).sum(0))
