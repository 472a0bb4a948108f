import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import upslope as up
from upslope.autograd import grad


@pytest.fixture
def x():
    return up.tensor([1.0, 2.0], requires_grad=True)


def test_gradients_accumulate_and_do_not_alias(x):
    y = up.zeros(2, requires_grad=True)
    start = up.ones(2)
    (x + y).backward(start)
    first = x.grad
    (x * 2).backward(start)
    assert (x.grad.tolist(), y.grad.tolist(), start.tolist()) == ([3, 3], [1, 1], [1, 1])
    assert x.grad is first


def test_only_a_retained_graph_runs_twice(x):
    y = (x * x).sum()
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.tolist() == [4, 8]
    with pytest.raises(up.Error, match=r"MulFunction: .*retain_graph=True"):
        y.backward()


def test_third_derivative(x):
    y = x**5
    for _ in range(3):
        (y,) = grad(y.sum(), x, create_graph=True)
    assert y.tolist() == [60, 240]
    assert x.grad is None


def test_grad_of_intermediates_and_unused_inputs(x):
    y, unused = x * 3, up.ones(1, requires_grad=True)
    z = (y * y).sum()
    with pytest.raises(up.Error, match="do not depend on input 1"):
        grad(z, [y, unused], retain_graph=True)
    by_y, by_unused, by_x = grad(z, [y, unused, x], allow_unused=True)
    assert (by_y.tolist(), by_unused, by_x.tolist()) == ([6, 12], None, [18, 36])


def test_backward_into_chosen_inputs(x):
    w = up.ones(2, requires_grad=True)
    (x * w).sum().backward(inputs=[w])
    assert (x.grad, w.grad.tolist()) == (None, [1, 2])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda x: (x * 2).backward(), r"shape \[2\], so it needs a gradient"),
        (lambda x: (x * 2).backward(up.ones(3)), r"its gradient has \[3\]"),
        (lambda x: x.detach().sum().backward(), "does not require a gradient"),
        (lambda x: (x * 2).requires_grad_(False), "use detach"),
        (lambda x: setattr(x, "grad", up.ones(3)), r"the gradient is float32 \[3\]"),
    ],
)
def test_refusals(x, action, message):
    with pytest.raises(up.Error, match=message):
        action(x)


def test_grad_modes(x):
    @up.no_grad()
    def steps():
        yield x * 2

    with up.no_grad():
        assert not (x * 2).requires_grad
        with up.enable_grad():
            assert (x * 2).requires_grad
        assert ThreadPoolExecutor(1).submit(up.is_grad_enabled).result()
    with up.set_grad_enabled(False):
        assert not up.is_grad_enabled()
    assert [(y.requires_grad, up.is_grad_enabled()) for y in steps()] == [(False, True)]
    assert not up.no_grad(lambda: x * 2)().requires_grad


def test_hooks_run_in_order_and_touch_only_their_own_gradient(x):
    y, seen = x * 1, []
    y.retain_grad()
    y.register_hook(lambda g: g.add_(1))
    y.register_hook(lambda g: g * 10)
    y.register_hook(lambda g: g * 0).remove()
    x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.tolist()))
    (y + x).sum().backward()
    assert (y.grad.tolist(), seen) == ([20, 20], [[21, 21]])


@pytest.mark.parametrize("shares", [False, True])
def test_a_gradient_that_a_hook_keeps(x, shares, request):
    up._core._share_gradient_among_hooks(shares)
    request.addfinalizer(lambda: up._core._share_gradient_among_hooks(False))
    y, seen = x * 1, []
    y.register_hook(seen.append)
    y.register_hook(lambda g: seen.append(g.mul_(3)))
    (y + x).sum().backward()
    assert (seen[0] is seen[1], seen[0][0].item()) == (shares, 3 if shares else 1)
    assert (seen[1].tolist(), x.grad.tolist()) == ([3, 3], [4, 4])


def test_a_leafs_node_gives_the_leaf(x):
    assert (x * 2).grad_fn.next_functions[0][0].variable is x


def test_the_engine_survives_an_exception(x):
    with x.register_hook(lambda g: 1 / 0), pytest.raises(ZeroDivisionError):
        x.sum().backward()
    x.sum().backward()
    assert up.is_grad_enabled()
    assert x.grad.tolist() == [1, 1]


def test_anomaly_mode_points_at_the_forward_line(x):
    with up.autograd.detect_anomaly():
        culprit = (x - 1).sqrt()
        with pytest.raises(up.Error, match=r"(?s)SqrtFunction: .* NaN.*culprit = \(x - 1\)"):
            (culprit * 0).sum().backward()


def test_the_drawing_has_each_node_once(x):
    text = up.autograd.to_dot((x * x).relu() @ x, {'the "x"': x})
    for words, count in [("MulFunction", 2), ("ReluFunction", 1), (r"the \"x\"", 1)]:
        assert text.count(words) == count
    assert text.startswith("digraph {")


def is_saved(tensor):
    return not tensor.numpy().flags.writeable


def test_saved_tensors_are_freed_as_backward_passes(x):
    early = x * 1
    late = early.sin()
    seen = []
    late.register_hook(lambda g: seen.append((is_saved(early), is_saved(late))))
    late.cos().sum().backward()
    assert seen == [(True, False)]


@pytest.mark.parametrize(
    "build",
    [
        lambda y: y.exp(),
        lambda y: y.add_(y * y),
        lambda y: y[:1].mul_(y[1:].exp()),
        lambda y: (y * y).sum().backward(create_graph=True),
    ],
)
def test_a_dropped_graph_is_freed_without_the_collector(build):
    def witness(gradient):
        pass

    x = up.ones(2, requires_grad=True)
    x.register_hook(witness)
    gone = weakref.ref(witness)
    gc.disable()
    try:
        build(x * 1)
        del x, witness
        assert gone() is None
    finally:
        gc.enable()


def test_the_collector_frees_a_cycle_through_a_hook(x):
    def build():
        y = x * x
        z = y * y + y
        y.register_hook(lambda g: g * z)
        return weakref.ref(z)

    gone = build()
    gc.collect()
    assert gone() is None
    assert not is_saved(x)


class Passing(up.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.kept = [x]
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def write_one(y):
    y[0] = y[0]
    return y


@pytest.mark.parametrize(
    ("step", "count"),
    [
        (lambda y: y * 1, 1_000_000),
        (lambda y: y[:], 200_000),
        (write_one, 100_000),
        (Passing.apply, 100_000),
    ],
)
def test_deep_graphs_run_and_are_freed(x, step, count):
    for runs_backward in (True, False):
        y = x * 1
        for _ in range(count):
            y = step(y)
        if runs_backward:
            y.sum().backward()
        del y
    assert x.grad.tolist() == [1, 1]


def test_threads_differentiate_at_once():
    w = up.ones(40_000, requires_grad=True)
    shared = w * w

    def work(_):
        for _ in range(25):
            Passing.apply(shared * 2).sum().backward(retain_graph=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert w.grad.equal(up.full_like(w, 400))


def test_checkpoint_keeps_nothing_and_repeats_random_numbers(x):
    w, inner = up.tensor([0.5, 3.0], requires_grad=True), []

    def block(y, *, scale):
        inner.append(y * w * up.rand(2))
        return {"out": up.checkpoint(up.tanh, inner[-1].sin()) * scale}

    gradients = []
    for call in (block, lambda y, scale: up.checkpoint(block, y, scale=scale)):
        up.manual_seed(1)
        y = call(x, scale=2)["out"]
        gradients.append((is_saved(inner[-1]), [g.tolist() for g in grad(y.sum(), [x, w])]))
    assert gradients[0] == (True, gradients[1][1])
    assert not gradients[1][0]
    assert up.gradgradcheck(lambda y: up.checkpoint(block, y, scale=2)["out"], x)


def test_checkpoint_notices_a_changed_closure(x):
    bias = up.zeros(2)
    y = up.checkpoint(lambda y: (y + bias).sin(), x)
    bias += 1
    with pytest.raises(up.Error, match=r"checkpoint: .*other values"):
        y.sum().backward()
