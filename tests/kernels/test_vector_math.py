"""The vector functions, over the whole number line and on each instruction set."""

import math

import numpy as np
import pytest

import upslope as up
from support import make_model, node
from upslope.nn import functional as F

pytestmark = [
    pytest.mark.usefixtures("simd"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 3, 2.0**23 + 1, limits.max]
    return np.array([*sizes, *np.negative(sizes), np.inf, -np.inf, np.nan], dtype)


def numbers(rng, dtype, count=3001):
    """Of every size, in a random order, so that a vector mixes common cases and rare ones."""
    limit = np.finfo(dtype).maxexp
    parts = [rng.normal(0, scale, count) for scale in (1, 5, 300)]
    parts += [rng.normal(0, 1, count) * 2.0 ** rng.integers(-n, n, count) for n in (45, limit - 3)]
    parts += [rng.integers(-50000, 50000, count) * (np.pi / 2), edges(dtype)]
    return np.concatenate([*parts[:2], rng.permutation(np.concatenate(parts))]).astype(dtype)


def assert_within_ulps(actual, exact, ulps):
    actual = np.asarray(actual)
    rounded = exact.astype(actual.dtype)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[is_special], rounded[is_special])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(rounded[exact == 0]))
    below_largest = np.minimum(np.abs(rounded), np.finfo(actual.dtype).max / 2)
    errors = np.abs(actual - exact) / np.spacing(below_largest)
    assert errors[~is_special].max(initial=0) <= ulps


@pytest.mark.parametrize(
    ("name", "ulps"),
    {"sin": 2, "cos": 2, "exp": 2, "expm1": 2, "log": 1.5, "log1p": 1.5, "tanh": 3}.items(),
)
def test_functions(rng, dtype, name, ulps):
    x = numbers(rng, dtype)
    exact = getattr(np, name)(x.astype(np.longdouble))
    assert_within_ulps(getattr(up, name)(up.tensor(x)), exact, ulps)


def test_cosh_and_its_gradient(rng, dtype):
    x = numbers(rng, dtype)
    x = x[(np.abs(x) > 1e-15) & ((np.abs(x) < 88) | (np.abs(x) > 711))]
    leaf = up.tensor(x, requires_grad=True)
    y = leaf.cosh()
    assert_within_ulps(y.detach(), np.cosh(x.astype(np.longdouble)), 4)
    assert_within_ulps(up.autograd.grad(y.sum(), leaf)[0], np.sinh(x.astype(np.longdouble)), 8)


def test_atan(rng, dtype, open_model):
    x = numbers(rng, dtype)
    (y,) = open_model(make_model([node("Atan", "x")], {"x": x})).run({"x": x})
    assert_within_ulps(y, np.arctan(x.astype(np.longdouble)), 2)


def test_erf_and_gelu(rng, dtype):
    x = numbers(rng, dtype)
    x = x[(np.abs(x) > 1e-30) | (x == 0)]
    assert_within_ulps(up.tensor(x).erf(), np.vectorize(math.erf)(x.astype(float)), 3)
    if dtype == np.float64:
        x = rng.uniform(-30, 30, 2001)
        expected = x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
        errors = np.abs(F.gelu(up.tensor(x)).numpy() / expected - 1)
        assert (errors < (x * x + 4) * 4e-16).all()  # rounding the argument costs that much


def test_powers(rng, dtype):
    reach = np.log(np.finfo(dtype).max) * 1.1
    x = np.abs(numbers(rng, dtype))
    near_one = (1 + rng.normal(0, 0.1, 5001)).astype(dtype)
    cases = [
        *((base, rng.uniform(-reach, reach, base.size) / np.log(base)) for base in (x, near_one)),
        (-x, rng.integers(-8, 8, x.size) / 2),
        np.meshgrid(edges(dtype), edges(dtype)),
    ]
    for base, exponent in cases:
        y = exponent.astype(dtype)
        exact = np.power(base.astype(np.longdouble), y)
        assert_within_ulps(up.tensor(base) ** up.tensor(y), exact, 1.5)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 1, -1, 2, -2, 3, 1.5, 0])
def test_powers_of_one_exponent(rng, dtype, exponent):
    x = np.array([*rng.normal(0, 9, 999), 0, -0.0, np.inf, -np.inf, np.nan], dtype)
    exact = np.power(x.astype(np.longdouble), np.full(x.size, exponent, np.longdouble))
    assert_within_ulps(up.tensor(x) ** up.tensor(dtype(exponent)), exact, 2)


def test_powers_and_logarithms_that_are_exact(dtype):
    pairs = [(b, n) for b in range(2, 200) for n in range(53) if b**n < 2 / np.finfo(dtype).eps]
    base, exponent = up.tensor(np.array(pairs, dtype)).unbind(1)
    assert (base**exponent).tolist() == [b**n for b, n in pairs]
    whole = list(range(-30, 23))
    assert up.tensor(np.array([f"1e{n}" for n in whole], dtype)).log10().tolist() == whole
    assert up.tensor(np.exp2(whole).astype(dtype)).log2().tolist() == whole


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_division_is_exact(rng, dtype, name):
    divisors = rng.normal(0, 1, 3001).astype(dtype)
    cases = [
        (numbers(rng, dtype), numbers(rng, dtype)),
        (divisors * rng.integers(-99, 99, divisors.size).astype(dtype), divisors),
        np.meshgrid(edges(dtype), edges(dtype)),
    ]
    for a, b in cases:
        actual = getattr(up, name)(up.tensor(a), up.tensor(b)).numpy()
        expected = getattr(np, name)(a, b)
        if name == "floor_divide":  # NumPy rounds a huge quotient otherwise, and has no inf // 1
            kept = ~(np.abs(a / b) > 2**20) | (b == 0)
            np.testing.assert_array_equal(actual[kept], expected[kept])
        else:
            assert_within_ulps(actual, expected, 0)
