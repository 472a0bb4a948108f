from concurrent.futures import ThreadPoolExecutor

import pytest

import upslope as up
from upslope import ops
from upslope.ops import add


class LoudAdd(up.Function):
    @staticmethod
    def forward(ctx, a, b):
        return ops.add(a, b) * 10

    @staticmethod
    def backward(ctx, gradient):
        return gradient + gradient, gradient


def test_each_spelling_reaches_the_override_until_it_is_removed():
    x = up.tensor(1.0, requires_grad=True)
    with ops.register_function("add", LoudAdd.apply):
        results = [x + x, x + 1, 1 + x, x.add(x), up.add(x, x), add(x, x), LoudAdd.apply(x, x)]
        assert [y.item() for y in results] == [20] * 7
        assert [up.autograd.grad(y, x)[0].item() for y in results] == [3, 2, 1, 3, 3, 3, 3]
    assert (x + x).grad_fn.name() == "AddFunction"


def test_an_override_is_suspended_only_for_its_own_thread():
    def override(a, b):
        return ThreadPoolExecutor(1).submit(lambda: a + 0).result() if b == 1 else a + 100

    ops.register_function("add", override)
    try:
        assert (up.tensor(1) + 1).item() == 101
    finally:
        ops.unregister_function("add")
    assert (up.tensor(1) + 1).item() == 2


def test_a_new_operation():
    ops.register_operation("twice", lambda x: x * 2)
    assert up.twice(up.ones(1)).item() == ops.twice(up.ones(1)).item() == 2
    ops.unregister_operation("twice")
    assert not hasattr(up, "twice")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: ops.register_function("nothing", abs), "register_operation"),
        (lambda: ops.register_function("add", LoudAdd), r"LoudAdd\.apply"),
        (lambda: ops.register_operation("add", abs), "register_function"),
        (lambda: ops.register_operation("a b", abs), "cannot be the name"),
        (lambda: ops.unregister_function("add"), "no function is registered"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(up.Error, match=message):
        action()
