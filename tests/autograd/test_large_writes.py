"""An in-place operator on a large tensor uses no temporary, and must act as if it did."""

import numpy as np
import pytest

import upslope as up
from upslope.nn import functional as F

# Each takes the tensor, another one, and whether to write in place.
CALLS = {
    "relu": lambda x, y, writes: F.relu(x, writes),
    "relu6": lambda x, y, writes: F.relu6(x, writes),
    "leaky_relu": lambda x, y, writes: F.leaky_relu(x, 0.2, writes),
    "silu": lambda x, y, writes: F.silu(x, writes),
    "mish": lambda x, y, writes: F.mish(x, writes),
    "tanh": lambda x, y, writes: x.tanh_() if writes else x.tanh(),
    "add": lambda x, y, writes: x.add_(y[0], alpha=3) if writes else x.add(y[0], alpha=3),
    "mul": lambda x, y, writes: x.mul_(y) if writes else x * y,
    "itself": lambda x, y, writes: x.mul_(x) if writes else x * x,
    "overlap": lambda x, y, writes: x.mul_(x.T) if writes else x * x.T,
    "masked_fill": lambda x, y, writes: (x.masked_fill_ if writes else x.masked_fill)(y > 0, 2),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("is_view", [False, True])
@pytest.mark.parametrize("run", [lambda f, *xs: f(*xs), up.checkpoint])
def test_values_and_two_derivatives(rng, call, is_view, run):
    x, y = (up.tensor(rng.normal(0, 4, (n, 50)), requires_grad=True) for n in (50 + is_view, 50))

    def in_place(x, y):
        base = x * 1
        call(base[1:] if is_view else base, y, True)
        return base.mul_(2)  # which changes what the call may have saved

    def pure(x, y):
        return up.cat([x[: int(is_view)], call(x[int(is_view) :], y, False)]) * 2

    def results(function):
        value = run(function, x, y)
        (first,) = up.autograd.grad(value.sin().sum(), x, create_graph=True)
        second = up.autograd.grad(first.square().sum(), (x, y), allow_unused=True)
        with up.no_grad():
            return [function(x, y), value, first, *(each for each in second if each is not None)]

    for actual, expected in zip(results(in_place), results(pure), strict=True):
        np.testing.assert_allclose(actual.detach(), expected.detach(), 1e-9, 1e-9)


def test_a_refused_write_changes_nothing():
    leaf, whole = up.full((3000,), -1.0, requires_grad=True), up.full((3000,), -1)
    divisors = up.arange(-2999, 1)
    refused = {
        "leaf": lambda: F.silu(leaf, inplace=True),
        "share one memory location": lambda: whole.expand(2, -1).abs_(),
        "division by zero": lambda: whole.floor_divide_(divisors),
        "cannot hold": whole.exp_,
        "cannot write": lambda: whole.bitwise_and_(up.zeros(2, 1).long()),
    }
    for words, write in refused.items():
        with pytest.raises(up.Error, match=words):
            write()
        assert (leaf == -1).all()
        assert (whole == -1).all()


def test_a_write_is_noticed_by_whatever_saved_the_tensor():
    y = up.ones(3000, requires_grad=True) * 1
    loss = y.sin().sum()
    y.relu_()
    with pytest.raises(up.Error, match="changed in place"):
        loss.backward()


@pytest.mark.parametrize("call", [F.relu6, lambda y: F.mse_loss(y, up.zeros(3), reduction="none")])
def test_an_input_that_was_never_needed_may_still_be_changed(call):
    x = up.full((3,), 0.5, requires_grad=True)
    y = x * 1
    loss = call(y).sum()
    y += 9
    assert up.autograd.grad(loss, x)[0].tolist() == [1, 1, 1]
