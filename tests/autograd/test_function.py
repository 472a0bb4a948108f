import gc
import weakref

import numpy as np
import pytest
from upslope.autograd.function import once_differentiable

import upslope as up
from function_support import KEEPERS, function, refused


@pytest.fixture
def x():
    return up.tensor([1.0, 2.0], requires_grad=True)


def square(ctx, x):
    ctx.save_for_backward(x)
    return x * x


def square_backward(ctx, g):
    return 2 * g * ctx.saved_tensors[0]


def test_saved_inputs_and_outputs_have_second_derivatives(x):
    def forward(ctx, x):
        ctx.result = (x * x).exp()
        ctx.save_for_backward(None, x)
        return ctx.result

    gaussian = function(forward, lambda ctx, g: 2 * g * ctx.result * ctx.saved_tensors[1])
    assert up.gradcheck(gaussian, x)
    assert up.gradgradcheck(gaussian, x)
    assert gaussian(x).grad_fn.name() == "Mine"


@pytest.mark.parametrize("materializes", [True, False])
def test_several_outputs_and_other_arguments(x, materializes):
    def forward(ctx, scale, a, b):
        assert ctx.needs_input_grad == (False, False, True)
        assert not up.is_grad_enabled()
        ctx.set_materialize_grads(materializes)
        ctx.save_variable("scale", scale)
        flag = a * 1
        ctx.mark_non_differentiable(flag)
        return b * scale, "text", flag, b.argmax(), b + 1

    def backward(ctx, g, text, *unused):
        assert text is None
        assert [u if u is None else u.sum().item() for u in unused] == [
            0 if materializes else None
        ] * 3
        return None, g, g * ctx.saved_variables["scale"], None

    y, text, flag, position, _ = function(forward, backward)(3, up.ones(2), x)
    y.sum().backward()
    assert (x.grad.tolist(), text) == ([3, 3], "text")
    assert not flag.requires_grad
    assert not position.requires_grad


def test_setup_context_gets_keywords_and_defaults(x):
    class Power(up.autograd.Function):
        @staticmethod
        def forward(base, power=3, shift=0):
            return base**power + shift

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.base, ctx.power, _ = inputs

        @staticmethod
        def vjp(ctx, g):
            return g * ctx.power * ctx.base ** (ctx.power - 1), None, None

    assert up.gradgradcheck(lambda x: Power.apply(x, shift=1), x)


def test_a_backward_may_run_another(x):
    def backward(ctx, g):
        with up.enable_grad():
            inner = ctx.saved_tensors[0].detach().requires_grad_()
            (inner * inner).backward(g)
        return inner.grad

    assert up.gradcheck(function(square, backward), x)


def test_once_differentiable(x):
    y = function(square, once_differentiable(square_backward))(x)
    (g,) = up.autograd.grad(y.sum(), x, create_graph=True)
    assert g.tolist() == [2, 4]
    with refused("once_differentiable"):
        (g * x).sum().backward()


def triple(ctx, a, marks):
    if marks:
        ctx.mark_dirty(a)
    return a.mul_(3)


@pytest.mark.parametrize("marks", [True, False])
@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[1:]])
def test_an_input_changed_in_place_takes_the_new_history(x, marks, part):
    def program(x):
        y = x * 1
        earlier, target = y[:], part(y)
        assert function(triple, lambda ctx, g: (g * 3, None))(target, marks) is target
        return y * earlier

    assert up.gradcheck(program, x)
    with refused("leaf"):
        function(triple, None)(part(x), marks)


def test_a_write_through_numpy_counts_when_it_is_marked(x):
    def forward(ctx, a):
        a.numpy()[:] = np.exp(a.numpy())
        ctx.save_for_backward(a)
        ctx.mark_dirty(a)
        return a

    assert up.gradgradcheck(
        lambda x: function(forward, lambda ctx, g: g * ctx.saved_tensors[0])(x * 1), x
    )


def test_a_changed_input_that_is_not_returned_cannot_be_used_again(x):
    y = x * 1
    z = function(lambda ctx, a: a.mul_(3) + 1, lambda ctx, g: g * 3)(y)
    assert up.autograd.grad(z.sum(), x, retain_graph=True)[0].tolist() == [3, 3]
    with refused("did not return it"):
        y.sum().backward()


def test_an_input_returned_as_it_is_becomes_a_guarded_view(x):
    y = x * 1
    reversed_y = function(lambda ctx, a: a, lambda ctx, g: -g)(y)
    (reversed_y * 3 + y).sum().backward(retain_graph=True)
    assert x.grad.tolist() == [-2, -2]
    with pytest.raises(up.Error, match="returned by Mine"):
        reversed_y[0].mul_(2)
    y.mul_(2)
    with pytest.raises(up.Error, match="returned by Mine"):
        reversed_y.sum()


def exponential(means, kept, factor):
    """exp, whose backward is `factor` of the tensor that `kept` makes from the input and output."""
    keep, read = KEEPERS[means]

    def forward(ctx, a):
        result = a.exp()
        keep(ctx, kept(a, result))
        return result

    return function(forward, lambda ctx, g: g * factor(read(ctx)))


@pytest.mark.parametrize("means", KEEPERS)
class TestKeptTensors:
    def test_a_later_change_is_an_error(self, x, means):
        y = x * 1
        z = exponential(means, lambda a, _: a, up.exp)(y)
        y.data.add_(1)
        with refused("changed"):
            z.sum().backward()

    def test_so_is_an_unmarked_change_to_an_input_later_in_forward(self, x, means):
        keep, read = KEEPERS[means]
        z = function(lambda ctx, a: keep(ctx, a) or a.mul_(a), lambda ctx, g: 2 * g * read(ctx))(
            x * 1
        )
        with refused("changed"):
            z.sum().backward()

    def test_a_change_through_numpy_is_harmless_or_an_error(self, means):
        array = np.zeros(2)
        x = up.from_numpy(array).requires_grad_()
        z = exponential(means, lambda a, _: a, up.exp)(x)
        array += 1
        if means in ("nested", "object", "closure"):
            with refused("changed"):
                z.sum().backward()
        else:
            z.sum().backward()
            assert x.grad.tolist() == [1, 1]

    def test_inputs_and_outputs_have_second_derivatives(self, x, means):
        assert up.gradgradcheck(exponential(means, lambda a, _: a, up.exp), x)
        assert up.gradgradcheck(exponential(means, lambda _, y: y, lambda y: y), x)

    def test_an_intermediate_has_none(self, x, means):
        apply = exponential(means, lambda a, _: a * 0.5, lambda half: (half * 2).exp())
        assert up.gradcheck(apply, x)
        with refused("second derivative"):
            up.gradgradcheck(apply, x)

    def test_nor_after_the_input_was_filled_through_data(self, x, means):
        x.data.fill_(1)
        y = exponential(means, lambda a, _: a * 0.5, lambda half: (half * 2).exp())(x)
        (gradient,) = up.autograd.grad(y.sum(), x, create_graph=True)
        with refused("second derivative"):
            (gradient * x).sum().backward()

    def test_nor_has_a_detached_input(self, x, means):
        apply = exponential(means, lambda a, _: a.detach(), up.exp)
        assert up.gradcheck(apply, x)
        with refused("second derivative"):
            up.gradgradcheck(apply, x)

    def test_a_kept_output_does_not_leak(self, x, means):
        y = exponential(means, lambda _, y: y, lambda y: y)(x)
        gone = weakref.ref(y)
        y = y * 2
        del y
        gc.collect()
        assert gone() is None

    def test_backward_frees_it(self, x, means):
        z = exponential(means, lambda a, _: a, up.exp)(x).sum()
        z.backward()
        assert x.numpy().flags.writeable
        with refused("retain_graph"):
            z.backward()


@pytest.mark.parametrize("call", [lambda f, a: f(a), up.checkpoint])
def test_an_input_that_changes_after_it_is_saved_is_refused(x, call):
    def forward(ctx, a):
        ctx.save_for_backward(a)
        return a.mul_(2) + 1

    apply = function(forward, lambda ctx, g: g * ctx.saved_tensors[0])
    with refused("changed"):
        call(lambda a: apply(a * 3), x).sum().backward()


def test_a_kept_mask_is_no_obstacle_to_second_derivatives(x):
    def forward(ctx, a):
        ctx.mask = (a > 1.5).to(a.dtype) * 2
        return a * ctx.mask

    masked = function(forward, lambda ctx, g: g * ctx.mask)
    assert up.gradgradcheck(lambda x: masked(x * x) ** 2, x)


def test_a_backward_may_write_into_its_gradient(x):
    doubled = function(lambda ctx, a: a * 2, lambda ctx, g: g.mul_(2))
    start = up.ones(2)
    (x * 1 + doubled(x)).backward(start)
    doubled(x).sum().backward()
    assert (x.grad.tolist(), start.tolist()) == ([5, 5], [1, 1])
    assert up.gradgradcheck(lambda x: doubled(x * x) ** 2, x)


def test_a_backward_may_reuse_a_buffer(x):
    buffer = up.zeros(2)
    doubled = function(lambda ctx, a: a * 2, lambda ctx, g: buffer.copy_(g * 2))
    (doubled(x) * 10 + doubled(x)).sum().backward()
    assert x.grad.tolist() == [22, 22]


def test_tensors_inside_lists_get_their_gradients(x):
    def forward(ctx, parts):
        return parts[0] * 2 + parts[2]["b"] * 3

    for backward in (
        lambda _, g: [g * 2, None, {"b": g * 3}],
        lambda _, g: ((g * 2, None, {"b": g * 3}),),
    ):
        apply = function(forward, backward)
        assert up.gradcheck(lambda a, b, apply=apply: apply((a, 5, {"b": b})), (x, x * 2))
    for backward in (lambda _, g: None, lambda _, g: [g, None], lambda _, g: [g, None, {}]):
        with refused("same form"):
            function(forward, backward)([x, 5, {"b": x}]).sum().backward()
    with refused("inside a list"):
        function(lambda ctx, a: (a * 1, [a * 2]), None)(x)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda _, g: g, r"returned 1 gradient\(s\), but forward took 2"),
        (lambda _, g: (g, None, g), "returned 3"),
        (lambda _, g: (g[:1], None), r"shape \[1\] for input 0, whose shape is \[2\]"),
        (lambda _, g: (g.sum(), None), r"shape \[\]"),
        (lambda _, g: (None, g), "argument 1, which is not a tensor"),
        (lambda _, g: (g.numpy(), None), "returned ndarray"),
    ],
)
def test_wrong_results_of_backward(x, backward, message):
    with refused(message):
        function(lambda ctx, a, n: a * n, backward)(x, 2).sum().backward()


def test_a_broadcast_gradient_is_summed_down_and_cast(x):
    other = up.ones(3, 2, dtype=up.float64)
    function(lambda ctx, a, b: a + b, lambda ctx, g: (g, g))(x, other).sum().backward()
    assert (x.grad.tolist(), x.grad.dtype) == ([3, 3], up.float32)


def test_set_creator(x):
    def by_hand(*args):
        ctx = up.Context()
        result = args[2] * args[0] - args[1]
        result.set_creator(ctx, lambda ctx, g: (None, g * 10, g * 100))
        return result

    w = up.ones(2, requires_grad=True)
    by_hand(2, x, w).sum().backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([10, 10], [100, 100])

    def from_saved(a):
        ctx = up.Context()
        with up.no_grad():
            result = square(ctx, a)
        result.set_creator(ctx, square_backward)
        return result

    assert up.gradgradcheck(from_saved, x)
    ctx = up.Context()
    with pytest.raises(up.Error, match="inputs="):
        (x.sin() - w).set_creator(ctx, square_backward)
    y = up.zeros(2)
    y.set_creator(ctx, lambda ctx, g: (g, g * 2), inputs=(w, x))
    assert up.autograd.grad(y.sum(), x)[0].tolist() == [2, 2]


def test_a_failed_check_names_the_element_and_both_values():
    wrong = function(square, lambda ctx, g: square_backward(ctx, g) * up.tensor([1, 1, 1.5]))
    x = up.tensor([1.0, 2.0, 3.0])
    assert up.numerical_gradient_check(function(square, square_backward), x)
    with refused(r"input 0, element \[2\], backward gives 9 but finite differences give 6"):
        up.numerical_gradient_check(wrong, x)
    assert not up.gradcheck(wrong, x.requires_grad_(), raise_exception=False)
    constant = function(square, lambda ctx, g: square_backward(ctx, g).detach())
    assert not up.gradgradcheck(constant, x, raise_exception=False)
    assert x.grad is None
