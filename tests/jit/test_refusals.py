"""What jit cannot trace is an error that names the line, or else runs eagerly."""

import concurrent.futures
import itertools
import random
import warnings

import numpy as np
import pytest

import upslope as up
from function_support import function
from jit_support import FUNCTIONS, assert_close, evaluate
from upslope import nn
from upslope.nn import functional as F

SCALE = 2.0


def branch(x):
    y = x * 2
    return y if y.sum() > 0 else -y


def in_numpy(x):
    return x * up.tensor(np.tanh(x.detach().numpy()))


def count_in_python(x):
    return x * len(x[x > 0])


def seeded(x):
    up.manual_seed(1)
    return x * up.rand(3).double()


def numpy_in_backward(x):
    def backward(ctx, grad):
        return up.tensor(grad.numpy() * 2)

    return function(lambda ctx, x: x * 2, backward)(x)


def on_another_thread(x):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return x * pool.submit(lambda: x.detach() * 2).result()


def swallowing(x):
    try:
        return x * x[0].item()
    except up.Error:
        return x


UNTRACEABLE = {
    branch: r"test_refusals.py:\d+: jit cannot trace `return y if y.sum\(\) > 0 else -y`: it reads",
    in_numpy: r"`return x \* up.tensor\(np.tanh.*it reads a tensor's values",
    count_in_python: r"len\(x\[x > 0\]\)`: it needs, as a number, a size that depends on data",
    seeded: "manual_seed.*seeds the random numbers",
    numpy_in_backward: r"grad.numpy\(\) \* 2\)`: it reads",
    on_another_thread: "another thread",
    swallowing: r"x\[0\].item\(\)`: it reads",
    FUNCTIONS["FilledByNumpy"].apply: "slope.numpy",
}


@pytest.mark.parametrize("eager", UNTRACEABLE)
def test_an_error_names_the_line(eager):
    with pytest.raises(up.Error, match=UNTRACEABLE[eager]):
        evaluate(up.jit(eager), [np.array([1.0, -2.0, 3.0])])


@pytest.mark.parametrize("eager", UNTRACEABLE)
def test_a_fallback_warns_once(eager):
    fast = up.jit(eager, fallback=True)
    with pytest.warns(UserWarning, match=UNTRACEABLE[eager]) as caught:
        results = [evaluate(fast, [np.array([1.0, -2.0, last])]) for last in (3, -3, 5)]
    assert len(caught) == 1
    assert "runs eagerly" in fast.explain()
    for actual, last in zip(results, (3, -3, 5), strict=True):
        assert_close(actual, evaluate(eager, [np.array([1.0, -2.0, last])]))


def scaled(x):
    return x * SCALE


def test_a_changed_global(monkeypatch):
    strict, lenient = up.jit(lambda x: scaled(x)), up.jit(scaled, fallback=True)
    x = up.ones(1)
    assert strict(x).item() == lenient(x).item() == 2
    monkeypatch.setitem(globals(), "SCALE", float("2"))
    assert strict(x).item() == 2
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    with pytest.raises(
        up.Error, match=r"py:\d+: jit cannot trace `return x \* SCALE`: `SCALE` has"
    ):
        strict(x)
    with pytest.warns(UserWarning, match="`SCALE` has changed"):
        assert lenient(x).item() == 3


def test_a_variable_that_is_added_is_no_tally():
    shift, table = 1.0, [1.0]

    @up.jit
    def shifted(x):
        x += shift
        x += table[0]
        return x

    shifted(up.zeros(1))
    table[0] = 2.0
    assert shifted(up.zeros(1)).item() == 3
    shift = 2.0
    with pytest.raises(up.Error, match="`shift` has changed"):
        shifted(up.zeros(1))


def test_too_much_python_state_is_refused():
    numbers = [1.0] * 100_001
    with pytest.raises(up.Error, match="over 100000 Python values, such as those in `numbers`"):
        up.jit(lambda x: x * numbers[0])(up.ones(1))


def test_a_changed_variable_that_backward_uses():
    slope = 1.0
    fast = up.jit(function(lambda ctx, x: x * 1, lambda ctx, grad: grad * slope))
    fast(up.ones(1, requires_grad=True))
    slope = 2.0
    with pytest.raises(up.Error, match="`slope` has changed"):
        fast(up.ones(1, requires_grad=True))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.state = up.zeros(1)

    def forward(self, x):
        self.state = self.state + x
        return self.state


def counting():
    steps = 0

    def count(x):
        nonlocal steps
        steps += 1
        return x * steps

    return count


def drawing(kind):
    source = kind(0)
    return lambda x: x * source.random()


def logging_hook():
    model, seen = nn.Identity(), []
    model.register_forward_hook(lambda *_: seen.append(1))
    return lambda x: model(x), seen


@pytest.mark.parametrize(
    "make",
    [Recurrent, counting, lambda: drawing(random.Random), lambda: drawing(np.random.default_rng)],
)
def test_state_that_never_settles_is_right_until_it_is_refused(make):
    fast, eager, x = up.jit(make()), make(), up.ones(1)
    for _ in range(8):
        assert fast(x).item() == eager(x).item()
    with pytest.raises(up.Error, match=r"it changes .*on every call"):
        fast(x)


def test_a_forward_hook_is_never_skipped():
    eager, seen = logging_hook()
    fast = up.jit(eager, fallback=True)
    with pytest.warns(UserWarning, match="it changes"):
        results = [fast(up.ones(1)) for _ in range(12)]
    assert len(seen) == len(results)


def test_a_kept_tensor_has_its_values_and_history():
    kept, x = [], up.ones(2, requires_grad=True)
    fast = up.jit(lambda x: (kept.append(y := x * 3), y.square())[1])
    for _ in range(2):
        total = fast(x).sum() + kept[-1].sum()
        assert (kept[-1].tolist(), up.autograd.grad(total, x)[0].tolist()) == ([3, 3], [21, 21])
    assert len(kept) == 2


def test_numpys_own_random_numbers_are_not_frozen():
    fast = up.jit(lambda x: x * np.random.rand())
    assert len({fast(up.ones(1)).item() for _ in range(3)}) == 3


def test_an_iterator_is_refused():
    numbers = itertools.count()
    with pytest.raises(up.Error, match="iterator `numbers`"):
        up.jit(lambda x: x * next(numbers))(up.ones(1))


def test_a_changed_argument_list_is_not_dropped():
    fast = up.jit(lambda items: items.append(items[-1] * 2))
    for _ in range(2):
        items = [up.ones(1)]
        fast(items)
        assert [item.item() for item in items] == [1, 2]


def test_an_error_leaves_what_eager_code_would():
    total = up.zeros(2)

    @up.jit
    def failing(x):
        total.add_(x)
        return x @ up.ones(3)

    with pytest.raises(up.Error, match="inner sizes differ"):
        failing(up.ones(2))
    assert total.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("eager", "good", "bad", "words"),
    [
        (lambda i: F.embedding(i, up.ones(3, 2)), [0], [-1], "index -1 is negative"),
        (lambda i: up.ones(3)[i], [0], [5], "out of range"),
        (
            lambda p: F.binary_cross_entropy(p, p),
            [0.5],
            [1.5],
            "must be from 0 to 1, but holds 1.5",
        ),
        (up.bernoulli, [0.5], [-1.0], "must be from 0 to 1"),
    ],
)
def test_values_are_checked_on_every_call(eager, good, bad, words):
    fast = up.jit(eager)
    fast(up.tensor(good))
    with pytest.raises(up.Error, match=words):
        fast(up.tensor(bad))


def test_overlapping_inputs_are_refused_if_one_is_written():
    fast, whole = up.jit(lambda x, y: x.add_(1) * y), up.ones(4)
    assert fast(whole[:2], whole[2:]).tolist() == [2, 2]
    with pytest.raises(up.Error, match="argument 0, whose memory argument 1 shares"):
        fast(whole[:2], whole[1:3])
    assert whole.tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize("warm", [False, True])
def test_saved_tensors_are_checked_as_in_eager_code(warm):
    def after_write(eager, to_result):
        fast, leaf = up.jit(eager), up.ones(2, requires_grad=True)
        for _ in range(1 + warm):
            x = leaf * 1
            y = fast(x)
        total = y.sum()
        (y if to_result else x).mul_(5)
        return up.autograd.grad(total, leaf)[0].tolist()

    for eager, to_result in [(lambda x: x * x, False), (up.exp, True)]:
        with pytest.raises(up.Error, match="changed in place"):
            after_write(eager, to_result)
    # Eager code saves neither of these, though the compiled backward may.
    assert after_write(lambda x: (x + 1).square(), False) == [4, 4]
    assert after_write(lambda x: (x * 0).exp() * x.clone(), True) == [1, 1]


def test_a_graph_runs_twice_only_if_it_is_retained():
    x = up.ones(2, requires_grad=True)
    y = up.jit(lambda x: (x * x).sum())(x)
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.tolist() == [4, 4]
    with pytest.raises(up.Error, match="freed by an earlier backward pass"):
        y.backward()


def test_a_second_derivative_through_the_call_is_refused():
    x = up.ones(2, requires_grad=True)
    (slope,) = up.autograd.grad(up.jit(lambda x: (x**3).sum())(x), x, create_graph=True)
    assert slope.tolist() == [3, 3]
    with pytest.raises(up.Error, match="no second derivative"):
        slope.sum().backward()


def test_hooks_outside_run_once_in_each_pass():
    x, seen = up.ones(2, requires_grad=True), []
    x.register_hook(lambda grad: seen.append(grad.tolist()))
    fast = up.jit(lambda x: x * 3)
    for _ in range(2):
        y = fast(x)
        y.register_hook(lambda grad: grad * 2)
        y.sum().backward()
    assert seen == [[6, 6]] * 2


def test_hooks_inside_are_traced_or_refused():
    def hooked(hook):
        def eager(x):
            y = x * 3
            y.register_hook(hook)
            return y.square()

        return eager

    pure, arrays, seen = hooked(lambda grad: grad.clamp(-1, 1)), [np.array([0.1, 2.0])], []
    assert_close(evaluate(up.jit(pure), arrays), evaluate(pure, arrays))
    with pytest.raises(up.Error, match="keeps a gradient"):
        evaluate(up.jit(hooked(lambda grad: seen.append(grad))), arrays)
    seen.clear()
    with warnings.catch_warnings(record=True):
        evaluate(up.jit(hooked(seen.append), fallback=True), arrays)
    assert len(seen) == 1


def test_a_backward_pass_inside_stays_inside():
    w = up.ones(2, requires_grad=True)
    step = up.jit(lambda x: (x * w).sum().backward())
    step(up.ones(2))
    with pytest.raises(up.Error, match="goes on into the history of argument 0"):
        step(up.ones(2, requires_grad=True) * 2)
    w.register_hook(lambda grad: grad * 2)
    with pytest.raises(up.Error, match="would run a hook on w"):
        step(up.ones(2))


def test_a_failing_backward_fails_when_it_runs():
    y = up.jit(function(lambda ctx, x: x * 2, lambda ctx, grad: 1 / 0))(
        up.ones(1, requires_grad=True)
    )
    assert y.item() == 2
    with pytest.raises(ZeroDivisionError):
        y.backward()


@pytest.mark.parametrize(
    ("given", "words"), [(FUNCTIONS["Cube"], "Cube.apply"), (nn.ReLU, "instance"), (3, "not 3")]
)
def test_what_is_no_function_is_refused(given, words):
    with pytest.raises(up.Error, match=words):
        up.jit(given)


@pytest.mark.parametrize(
    "observe",
    [
        lambda hidden, loss: up.autograd.grad(loss, hidden),
        lambda hidden, loss: (hidden.retain_grad(), loss.backward()),
        lambda hidden, loss: (hidden.register_hook(print), loss.backward()),
    ],
)
def test_the_gradient_of_a_result_that_feeds_another_is_not_half_shown(observe):
    def both(x):
        hidden = x.tanh()
        return hidden, hidden.square().sum()

    with pytest.raises(up.Error, match="jit"):
        observe(*up.jit(both)(up.ones(3, requires_grad=True)))


def test_an_attribute_on_a_result_is_not_dropped():
    def tagged(x):
        y = x * 2
        y.tag = 3
        return y

    with pytest.raises(up.Error, match="gives an attribute to a tensor that it returns"):
        up.jit(tagged)(up.ones(2))


@pytest.mark.parametrize("wrap", [lambda method: method, staticmethod])
def test_a_computed_name_leads_only_to_the_methods_that_run(monkeypatch, wrap):
    monkeypatch.setattr("upslope._watches._MAX_WATCHES", 500)
    table, factors = list(range(500)), [2]

    class Library:
        unused = wrap(lambda *_: table)
        scale_up = wrap(lambda *args: args[-1] * factors[0])

    library, names = Library(), ["up"]
    function, x = up.jit(lambda x: getattr(library, f"scale_{names[0]}")(x)), up.ones(())
    assert [function(x).item() for _ in range(3)] == [2, 2, 2]
    assert function.explain().count("Trace ") == 2
    factors[0] = 3
    assert function(x).item() == 3
