"""Jacobian-vector products, through built-in operators and through Functions."""

import numpy as np
import pytest

import upslope as up
from upslope.autograd import hessian, jacobian, jvp, vjp


def point(*values):
    return up.tensor(values, dtype=up.float64, requires_grad=True)


def function(forward, backward=None, jvp=None):
    """A Function of one tensor, which is saved. Its other methods get that tensor first."""

    def run(ctx, x):
        ctx.save_for_backward(x)
        return forward(x)

    methods = {"forward": run}
    for name, method in (("backward", backward), ("jvp", jvp)):
        if method is not None:
            methods[name] = lambda ctx, v, method=method: method(*ctx.saved_tensors, v)
    return type("Custom", (up.Function,), {k: staticmethod(v) for k, v in methods.items()}).apply


def cube(x):
    return x**3


def slope(x, v):
    return 3 * x**2 * v


def in_numpy(x, v):
    return up.from_numpy(slope(x.detach().numpy(), v.detach().numpy()))


def test_products_and_matrices():
    def f(x, y):
        return x * y.sum(), x.sum() ** 2, y > 0

    x, y = up.tensor([1.0, 2.0]), up.tensor([3.0])
    outputs, tangents = jvp(f, (x, y), (up.tensor([1.0, 0.0]), up.ones(1)))
    assert [t.tolist() for t in tangents] == [[4, 2], 6, [False]]
    assert not any(t.requires_grad for t in (*outputs, *tangents, x))
    assert vjp(cube, x, up.ones(2))[1].tolist() == [3, 12]
    for strategy in ("reverse-mode", "forward-mode"):
        blocks = jacobian(lambda *args: f(*args)[:2], (x, y), strategy=strategy)
        expected = [[[[3, 0], [0, 3]], [[1], [2]]], [[6, 6], [0]]]
        assert [[block.tolist() for block in row] for row in blocks] == expected
        matrix = hessian(lambda x: x[0] ** 2 * x[1], x, strategy=strategy)
        assert matrix.tolist() == [[4, 2], [2, 0]]
        assert jacobian(lambda x: x.sum().expand(2), up.ones(0), strategy=strategy).shape == (2, 0)


def test_inputs_are_distinct_and_unchanged():
    x = point(2.0)
    assert [g.item() for g in vjp(lambda a, b: a * b * b * x, (x, x))[1]] == [8, 16]
    assert jvp(lambda x: x.mul_(3).exp_().log(), x)[1].item() == pytest.approx(3)
    assert (x.item(), x.grad) == (2, None)


def test_hooks_do_not_change_tangents():
    def f(x):
        y = x * 2
        y.register_hook(lambda grad: grad * 100)
        return y * 3

    assert jvp(f, up.ones(1))[1].item() == 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jvp(cube, x), "v can be left out"),
        (lambda x: jvp(cube, x, up.ones(3)), r"shapes \[\(2,\)\], not \[\(3,\)\]"),
        (lambda x: jvp(cube, x.long(), x), "floating input"),
        (lambda x: jacobian(cube, (1.0,)), "not float"),
        (lambda x: jacobian(lambda x: 1.0, x), "must return tensors"),
        (lambda x: jacobian(lambda a, b: a * 2, (x, x), strict=True), "does not depend"),
        (lambda x: hessian(cube, x), "one number"),
        (lambda x: jvp(up.jit(cube), x, x), "without jit"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(up.Error, match=message):
        call(up.ones(2))


FUNCTIONS = {
    "built in": cube,
    "both methods": function(cube, slope, slope),
    "backward alone": function(cube, slope),
    "checkpointed": lambda x: up.checkpoint(function(cube, slope, slope), x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_nest_in_any_order(name):
    def forward(f):
        return lambda x: jvp(f, x, up.ones_like(x), create_graph=True)[1]

    def reverse(f):
        return lambda x: vjp(f, x, up.ones_like(x), create_graph=True)[1]

    def f(x):
        return FUNCTIONS[name](x * x)

    for outer in (forward, reverse):
        for inner in (forward, reverse):
            assert outer(inner(f))(point(2.0)).item() == 30 * 2**4
            assert inner(outer(inner(f)))(point(2.0)).item() == 120 * 2**3
    assert up.gradcheck(
        lambda x, v: jvp(f, x, v, create_graph=True)[1], (point(0.5, 1.1), point(2.0, -1.0))
    )


@pytest.mark.parametrize("backward", [None, in_numpy])
@pytest.mark.parametrize("method", [slope, in_numpy])
def test_jvp_needs_no_differentiable_backward(backward, method):
    f = function(cube, backward, method)
    assert up.gradcheck(f, point(1.0, 2.0), check_forward_ad=True, check_backward_ad=False)


def test_gradcheck_finds_a_wrong_jvp():
    f = function(cube, slope, lambda x, v: 2 * x * v)
    assert up.gradcheck(f, point(1.0, 2.0))
    with pytest.raises(up.Error, match="jvp gives 2 but finite differences give 3"):
        up.gradcheck(f, point(1.0, 2.0), check_forward_ad=True)


class Once(up.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(up.once_differentiable(lambda ctx, grad: grad * 2))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (function(cube, in_numpy), "needs a jvp method, since its backward is not recorded"),
        (function(cube, lambda x, v: slope(x, v.detach())), "not all recorded"),
        (function(cube, lambda x, v: v + slope(x, v).detach()), "not all recorded"),
        (function(cube, lambda x, v: v.clamp(-0.01, 0.01)), "not linear"),
        (Once.apply, "needs a jvp method, since its backward is marked"),
        (function(cube, jvp=lambda x, v: (v, v)), "2 tangent"),
        (function(cube, jvp=lambda x, v: v[:1]), r"tangent of shape \[1\]"),
        (function(cube, jvp=lambda x, v: v.numpy()), "returned ndarray"),
    ],
)
def test_a_tangent_is_never_silently_wrong(f, message):
    with pytest.raises(up.Error, match=message):
        jvp(f, point(1.0, 2.0), up.ones(2))


@pytest.mark.parametrize("dtype", [up.bfloat16, up.float32])
def test_a_sound_backward_is_accepted(dtype):
    def softmax_backward(x, v):
        y = x.softmax(-1)
        return y * (v - (v * y).sum(-1, keepdim=True))

    for scale in (1, 50):
        x, v = (up.randn(40, 5, dtype=dtype) * scale for _ in range(2))
        found = jvp(function(up.softmax, softmax_backward), x, v)[1]
        np.testing.assert_allclose(found.numpy(), jvp(up.softmax, x, v)[1].numpy(), atol=scale / 20)
    assert not jvp(function(up.floor, lambda x, v: up.zeros_like(v)), x, v)[1].any()


def test_what_jvp_is_given():
    seen = []

    class Several(up.Function):
        @staticmethod
        def forward(ctx, x, constant, indices, scale, more):
            ctx.save_for_backward(x)
            ctx.save_for_forward(constant)
            ctx.set_materialize_grads(scale == 2)
            ctx.scale = scale
            return x * constant * scale + more[0], "text", indices + 1

        @staticmethod
        def jvp(ctx, *tangents):
            seen.append([t if t is None or isinstance(t, list) else t.item() for t in tangents])
            (constant,), scale = ctx.saved_tensors, ctx.scale
            del ctx.scale
            return tangents[0].mul_(constant * scale) + tangents[4][0], None, None

    def f(x, scale):
        return Several.apply(x, up.tensor([5.0]), up.tensor([1]), scale, [x, 0])[0]

    v = up.ones(1)
    assert [jvp(lambda x, k=k: f(x, k), up.ones(1), v)[1].item() for k in (2, 3)] == [11, 16]
    assert [each[:4] for each in seen] == [[1, 0, None, None], [1, None, None, None]]
    assert v.item() == 1
    blocks = jacobian(lambda x: f(x.sum(0, True), 2), up.ones(2), strategy="forward-mode")
    assert blocks.tolist() == [[11, 11]]


def test_a_derivative_through_an_unrecorded_value_is_refused():
    class Sine(up.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.cos())
            return x.sin()

        backward = staticmethod(lambda ctx, v: v * ctx.saved_tensors[0])

    class WithJvp(Sine):
        jvp = Sine.backward

    for kind in (Sine, WithJvp):
        x = point(0.0)
        tangent = jvp(lambda x, kind=kind: kind.apply(x) * x.exp(), x, create_graph=True)[1]
        assert tangent.item() == 1
        with pytest.raises(up.Error, match="second derivative is unknown"):
            tangent.backward()


def test_a_derivative_of_an_unrecorded_jvp_is_refused():
    x = point(2.0)
    tangent = jvp(lambda x: function(cube, slope, in_numpy)(x) + x**2, x, create_graph=True)[1]
    assert tangent.item() == 16
    with pytest.raises(up.Error, match="its jvp is not recorded"):
        tangent.backward()


def test_a_function_that_writes_in_place():
    class Double(up.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        jvp = staticmethod(lambda ctx, tangent: tangent.mul_(2))

    def f(x):
        Double.apply(x[1:])
        return x * x

    assert jvp(f, up.ones(2), up.ones(2))[1].tolist() == [2, 8]


def test_jit_compiles_a_jvp():
    def f(x, v):
        return jvp(lambda x: FUNCTIONS["both methods"](x.sin()).softmax(0), x, v)[1]

    fast = up.jit(f)
    for _ in range(2):
        x, v = up.randn(4), up.randn(4)
        np.testing.assert_allclose(fast(x, v).numpy(), f(x, v).numpy(), atol=1e-6)
