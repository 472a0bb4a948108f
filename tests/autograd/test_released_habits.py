"""What programs could do with an operator's operands and results before it had its own kernel."""

import numpy as np
import pytest

import upslope as up
from upslope.nn import functional as F


def normal(*shape, seed=0, **options):
    return up.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32), **options)


# The call, its input's shape, and the other operand, which is changed before backward.
CALLS = {
    "attention": (
        lambda x, m: F.scaled_dot_product_attention(x, x, x, m),
        (2, 6, 4),
        lambda: normal(6, 6),
    ),
    "nll_loss": (F.nll_loss, (3, 4), lambda: up.tensor([3, 1, 2])),
    "cross_entropy": (F.cross_entropy, (3, 4), lambda: up.tensor([3, 1, 2])),
    "conv_transpose": (F.conv_transpose1d, (1, 2, 5), lambda: normal(2, 3, 2)),
    "mse_loss": (F.mse_loss, (2000,), lambda: normal(2000, seed=1)),
}


@pytest.mark.parametrize("through_numpy", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_an_operand_may_change_before_backward(name, through_numpy):
    call, shape, make_other = CALLS[name]
    x, other = normal(*shape, requires_grad=True), make_other()
    (expected,) = up.autograd.grad(call(x, other).sum(), [x])
    loss = call(x, other).sum()
    (other.numpy() if through_numpy else other)[...] = 0
    assert not other.any()
    np.testing.assert_array_equal(up.autograd.grad(loss, [x])[0].numpy(), expected.numpy())


WINDOWS = {
    "few channels": lambda x: F.conv2d(x, normal(4, 4, 3, 3), padding=1),
    "pool": lambda x: F.max_pool2d(x, 2),
    "resize": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
}


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("then", [up.relu, up.tril, lambda y: y.log_softmax(1), up.softmax])
def test_what_follows_a_window_can_be_viewed_as_channels_last(window, then):
    expected = then(WINDOWS[window](normal(2, 4, 16, 24))).numpy().transpose(0, 2, 3, 1)
    rows = then(WINDOWS[window](normal(2, 4, 16, 24))).permute(0, 2, 3, 1).view(-1, 4)
    np.testing.assert_array_equal(rows.numpy(), expected.reshape(-1, 4))


@pytest.mark.parametrize("window", WINDOWS)
def test_other_views_follow_a_result_that_becomes_channels_last(window):
    expected = WINDOWS[window](normal(2, 4, 16, 24)).numpy()
    y = WINDOWS[window](normal(2, 4, 16, 24))
    (first, second), pixels = y.chunk(2, 1), y.flatten(2)
    first.permute(0, 2, 3, 1).view(-1, 2).neg_()
    second.mul_(2)
    expected *= np.float32([-1, -1, 2, 2])[:, None, None]
    np.testing.assert_array_equal(y.numpy(), expected)
    np.testing.assert_array_equal(pixels.numpy(), expected.reshape(2, 4, -1))
