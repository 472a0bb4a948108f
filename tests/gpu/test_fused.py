"""Fused groups, as `jit` makes them, against eager code on the CPU in float64."""

import numpy as np
import pytest

import upslope as up


def check(function, arrays, device, tolerance=2e-5):
    expected = function(*(up.tensor(array.astype(float)) for array in arrays))
    fast = up.jit(function)
    actual = fast(*(up.tensor(array, device=device) for array in arrays))
    for ours, exact in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), exact.numpy(), tolerance, tolerance)
    assert "fused(" in str(fast.explain())


# Rows within a warp, rows for a whole group, strided rows, and rows that groups must split.
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((70, 3), 1), ((5, 2051), 1), ((37, 50), 0), ((2, 263000), 1)],
)
def test_reductions_that_wait_for_each_other(shape, axes, device, rng):
    def standardize(x, y):
        centred = x - x.mean(axes, keepdim=True)
        variance = (centred * centred).mean(axes, keepdim=True)
        return centred * variance.rsqrt() * y, variance + (x * y).amax(axes, keepdim=True)

    check(standardize, rng.standard_normal((2, *shape), np.float32), device)


def test_a_loss_over_all_elements(device, rng):
    def loss(x, y):
        gap = x - y
        return gap * 2, (gap * gap).mean() + gap.amin()

    check(loss, rng.standard_normal((2, 301, 303), np.float32), device)


def test_a_softmax_keeps_its_infinities_and_nans(device):
    def softmax(x):
        top = x.amax(1, keepdim=True)
        total = top + (x - top).exp().sum(1, keepdim=True).log()
        return (x - total).exp(), total

    rows = [[1, 2, 3], [np.inf, 0, 1], [-np.inf] * 3, [5, np.nan, 6], [90, 80, -np.inf]]
    check(softmax, [np.float32(rows)], device)


@pytest.mark.parametrize("rows", [3, 130])
def test_several_results_of_strided_and_broadcast_inputs(rows, device, rng):
    def gates(x, bias):
        first, second = (x + bias).chunk(2, -1)
        product = first * second.sigmoid()
        return up.cat([product, -first], -1), product > 0, (first * 3).int() * product

    x = rng.standard_normal((rows, 72), np.float32)
    check(gates, [x, x[0]], device)


def test_each_step_is_rounded_to_float16(device, rng):
    x = up.tensor(rng.standard_normal((9, 40)).astype(np.float16), device=device)

    def cancel(x):
        rounded = x + 1024 - 1024
        return rounded, rounded - rounded.amax(1, keepdim=True)

    for ours, eager in zip(up.jit(cancel)(x), cancel(x), strict=True):
        np.testing.assert_array_equal(ours.numpy(), eager.numpy())
