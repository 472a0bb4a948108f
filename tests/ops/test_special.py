"""Special functions in their tails and at their edges, and operators on signs and bits."""

import math

import numpy as np
import pytest

import upslope as up
from operator_cases.algebra import digamma, erfc, i1, lgamma, ndtri, trigamma

INF, NAN = math.inf, math.nan
SMALL = np.geomspace(1e-30, 0.5, 200)
# name: (the points, the exact values)
SWEEPS = {
    "asin": (np.r_[SMALL, 1 - SMALL], np.arcsin),
    "acos": (np.r_[SMALL - 1, 1 - SMALL], np.arccos),
    "asinh": (np.r_[-SMALL, 1 / SMALL], np.arcsinh),
    "acosh": (np.r_[1 + SMALL, 1 / SMALL], np.arccosh),
    "atanh": (SMALL, np.arctanh),
    "lgamma": (np.r_[SMALL, -SMALL, 1 / SMALL, np.linspace(2.6, 12, 200)], lgamma),
    "digamma": (np.r_[SMALL, 4 / SMALL], digamma),
    "erfc": (np.linspace(-5, 9, 500), erfc),
    "ndtri": (np.r_[SMALL, np.linspace(0.51, 0.9999, 99)], ndtri),
    "i0": (np.linspace(-80, 80, 500), np.i0),
    "i1": (np.linspace(-15, 15, 200), i1),
}


@pytest.mark.parametrize(("dtype", "epsilon"), [(np.float32, 2**-23), (np.float64, 2**-52)])
@pytest.mark.parametrize("name", SWEEPS)
def test_relative_accuracy(name, dtype, epsilon):
    points, exact = SWEEPS[name]
    x = points.astype(dtype)
    actual = getattr(up, name)(up.tensor(x)).numpy()
    np.testing.assert_allclose(actual, exact(x.astype(float)), rtol=12 * epsilon)


def test_the_far_tails_keep_their_values_and_gradients():
    x = up.tensor([-1e3, -30, 30], up.float64, requires_grad=True)
    y = up.log_ndtr(x)
    y.sum().backward()
    np.testing.assert_allclose(y.tolist(), [-500007.82669481, -454.32124395634, -4.9067139271e-198])
    np.testing.assert_allclose(x.grad.tolist(), [1000.001, 30.033259667, 1.4736461349e-196])
    assert up.ndtri(up.tensor(1e-300, up.float64)).item() == pytest.approx(ndtri(1e-300), 1e-15)
    assert up.erfinv(up.tensor(1e-30)).item() == pytest.approx(0.8862269e-30, 1e-6, 0)
    assert up.tensor(1 + 2**-40, up.float64).lgamma().item() == pytest.approx(
        -np.euler_gamma * 2**-40, 1e-11, 0
    )
    assert up.polygamma(1, up.tensor(-7.3, up.float64)).item() == pytest.approx(trigamma(-7.3))


@pytest.mark.parametrize(
    ("name", "points", "values"),
    [
        ("lgamma", [1, 2, 0, -3, INF, -INF], [0, 0, INF, INF, INF, INF]),
        ("digamma", [0, -0.0, -2, INF], [-INF, INF, NAN, INF]),
        ("erfc", [0, INF, -INF], [1, 0, 2]),
        ("erfcx", [INF, -INF], [0, INF]),
        ("erfinv", [0, 1, -1, 1.5], [0, INF, -INF, NAN]),
        ("ndtr", [0, INF, -INF], [0.5, 1, 0]),
        ("log_ndtr", [INF, -INF], [0, -INF]),
        ("ndtri", [0, 0.5, 1, -1, 2], [-INF, 0, INF, NAN, NAN]),
        ("i0", [0, 1e3], [1, INF]),
        ("sinc", [0], [1]),
        ("exp2", [-3, 10, -INF], [0.125, 1024, 0]),
        ("logit", [0, 0.5, 1, 2], [-INF, 0, INF, NAN]),
        ("frac", [-2.5, INF], [-0.5, NAN]),
    ],
)
@pytest.mark.parametrize("dtype", [up.float32, up.float64])
def test_edges(name, points, values, dtype):
    actual = getattr(up, name)(up.tensor([*points, NAN], dtype))
    np.testing.assert_array_equal(actual.numpy(), [*values, NAN])


@pytest.mark.parametrize("name", ["atan2", "hypot", "fmax", "fmin", "copysign"])
def test_pairs_of_edges_match_numpy(name):
    x = np.float32([0, -0.0, 1, -2, 1e-30, 1e30, INF, -INF, NAN])
    actual = getattr(up, name)(up.tensor(x[:, None]), up.tensor(x))
    expected = getattr(np, name.replace("atan", "arctan"))(x[:, None], x)
    np.testing.assert_allclose(actual.numpy(), expected, rtol=3e-7)


def test_gradients_on_the_axes_are_finite():
    y, x = (up.tensor(v, requires_grad=True) for v in ([0.0, 2, 0], [2.0, 0, 0]))
    assert [g.tolist() for g in up.autograd.grad(y.atan2(x).sum(), [y, x])] == [
        [0.5, 0, 0],
        [0, -0.5, 0],
    ]
    assert up.autograd.grad(y.hypot(x).sum(), y)[0].tolist() == [0, 1, 0]


def test_a_large_write_in_place_has_its_gradient():
    x = up.full((5000,), 3.0, requires_grad=True)
    (x * 1).lgamma_().sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), 1.5 - np.euler_gamma, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "top"), [(up.float16, 65504), (up.bfloat16, 255 * 2.0**120)])
def test_nan_to_num_stays_within_the_type(dtype, top):
    x = up.tensor([NAN, INF, -INF, 2], dtype)
    assert x.nan_to_num().tolist() == [0, top, -top, 2]
    assert x.nan_to_num_(1, 3, 4).tolist() == [1, 3, 4, 2]
    assert up.tensor([2**62 + 1]).nan_to_num().item() == 2**62 + 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, np.uint64])
def test_shifts_match_numpy(dtype):
    x, bits = np.array([1, 77, -5]).astype(dtype)[:, None], np.array([0, 3, 7, 31, 63, 64], dtype)
    assert up.bitwise_left_shift(x, bits).tolist() == (x << bits).tolist()
    assert up.bitwise_right_shift(x, bits).tolist() == (x >> bits).tolist()
    with pytest.raises(up.Error, match="needs integers, not float32"):
        up.ones(1).bitwise_left_shift(1)


def test_rounding_forms():
    assert up.tensor([1250.0, -37]).round(decimals=-2).tolist() == [1200, 0]
    assert up.tensor([2.0**120]).round_(decimals=9).item() == 2.0**120
    assert up.tensor([7, -7]).div_(2, rounding_mode="trunc").tolist() == [3, -3]
    assert [p.tolist() for p in up.where(up.tensor([[0, 1], [2, 0]]))] == [[0, 1], [1, 0]]
