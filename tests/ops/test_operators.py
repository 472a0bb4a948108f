"""Each operator's values against NumPy, and its derivatives: forward, backward and second."""

import numpy as np
import pytest

import upslope as up
from operator_cases import CASES, inputs_of


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize(("dtype", "tolerance"), [(up.float64, 1e-12), (up.float32, 2e-5)])
@pytest.mark.parametrize("name", CASES)
def test_values(name, dtype, tolerance):
    arrays = inputs_of(name)
    actual = CASES[name][1](*(up.tensor(array, dtype) for array in arrays))
    expected = CASES[name][-1](*arrays)
    assert (actual.shape, actual.dtype) == (expected.shape, dtype)
    np.testing.assert_allclose(actual.numpy(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("check", [up.gradcheck, up.gradgradcheck])
@pytest.mark.parametrize("name", CASES)
def test_derivatives(name, check):
    inputs = [up.tensor(array, requires_grad=True) for array in inputs_of(name)]
    is_first = check is up.gradcheck
    assert check(CASES[name][1], inputs, atol=1e-6, rtol=1e-5, check_forward_ad=is_first)


@pytest.mark.parametrize("dtype", [up.float16, up.bfloat16])
@pytest.mark.parametrize("name", CASES)
def test_narrow_types_keep_their_type(name, dtype):
    inputs = [up.tensor(array, dtype, requires_grad=True) for array in inputs_of(name)]
    result = CASES[name][1](*inputs)
    assert result.dtype == dtype
    assert [g.dtype for g in up.autograd.grad(result.sum(), inputs)] == [dtype] * len(inputs)


@pytest.mark.parametrize(
    ("function", "point", "gradient"),
    [
        (up.relu, [0.0], [0]),
        (up.abs, [0.0], [0]),
        (up.norm, [0.0, 0.0], [0, 0]),
        (up.max, [3.0, 1.0, 3.0], [0.5, 0, 0.5]),
        (lambda x: x.max(0).values, [3.0, 1.0, 3.0], [1, 0, 0]),
        (lambda x: up.maximum(x, 2), [2.0], [0.5]),
        (lambda x: x.clamp(0, 1), [0.0, 1.0, 2.0], [1, 1, 0]),
        (lambda x: x**0 + 0**x, [0.0, 1.0], [0, 0]),
        (up.softplus, [0.0, -200.0, 200.0], [0.5, 0, 1]),
        (lambda x: up.logaddexp(x[0], x[1]), [1.0, 1.0], [0.5, 0.5]),
        (up.prod, [2.0, 0.0, 3.0], [0, 6, 0]),
        (up.prod, [0.0, 0.0, 3.0], [0, 0, 0]),
    ],
)
def test_gradients_at_corners(function, point, gradient):
    x = up.tensor(point, requires_grad=True)
    function(x).sum().backward()
    assert x.grad.tolist() == gradient


def test_second_derivative_of_a_product_with_zeros():
    assert up.gradgradcheck(
        lambda x: x.prod(1), up.tensor([[2, 0, 3], [0, 0, 3]], requires_grad=True)
    )
