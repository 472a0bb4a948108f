"""A Context gives back what was put in, as it was when forward returned."""

import gc
import weakref

import numpy as np
import pytest

import upslope as up
from function_support import KEEPERS, function, refused
from upslope import nn


@pytest.fixture
def x():
    return up.tensor([0.5, 1.0], dtype=up.float64, requires_grad=True)


def assert_gradient(y, x, expected):
    (gradient,) = up.autograd.grad(y.sum(), x, retain_graph=True)
    np.testing.assert_allclose(gradient.numpy(), expected, rtol=1e-12)


def by_backward(leaf, result, g):
    leaf.grad = None
    result.backward(g, retain_graph=True)
    return leaf.grad


def by_grad(leaf, result, g):
    return up.autograd.grad(result, leaf, g, retain_graph=True)


@pytest.mark.parametrize("means", KEEPERS)
class TestEachWayOfKeeping:
    @pytest.mark.parametrize("differentiate", [by_backward, by_grad])
    @pytest.mark.parametrize("deliver", [lambda y: y, up.detach, lambda y: y.detach().clone()])
    @pytest.mark.parametrize("start", [up.detach, lambda a: a.detach().clone()])
    @pytest.mark.parametrize("call", [lambda f, a: f(a), up.checkpoint])
    def test_an_inner_graph_stays_whole(self, x, means, differentiate, deliver, start, call):
        keep, read = KEEPERS[means]

        def forward(ctx, a):
            with up.enable_grad():
                ctx.leaf = start(a).requires_grad_()
                result = ctx.leaf.exp()
            keep(ctx, result)
            return deliver(result)

        y = call(function(forward, lambda ctx, g: differentiate(ctx.leaf, read(ctx), g)), x)
        y *= 2
        for _ in range(2):
            assert_gradient(y + x, x, 2 * np.exp([0.5, 1]) + 1)

    def test_an_inner_leaf_over_numpys_memory_gets_its_gradient(self, means):
        keep, read = KEEPERS[means]

        def forward(ctx, a):
            with up.enable_grad():
                leaf = a.detach().requires_grad_()
                ctx.result = leaf * leaf
            keep(ctx, leaf)
            return ctx.result.detach()

        x = up.from_numpy(np.array([0.5, 1.0])).requires_grad_()
        y = function(forward, lambda ctx, g: by_backward(read(ctx), ctx.result, g))(x)
        assert_gradient(y, x, [1, 2])

    @pytest.mark.parametrize("pick", [lambda a, y: a, lambda a, y: y])
    def test_detached_stays_detached(self, x, means, pick):
        keep, read = KEEPERS[means]

        def forward(ctx, a):
            y = a * 2
            keep(ctx, pick(a, y).detach())
            return y

        def backward(ctx, g):
            assert not read(ctx).requires_grad
            read(ctx).requires_grad_()
            with up.enable_grad():
                (read(ctx) * 2).backward(g)
            return read(ctx).grad

        assert_gradient(function(forward, backward)(x), x, [2, 2])

    def test_a_detached_constant_input_is_no_obstacle_to_second_derivatives(self, x, means):
        keep, read = KEEPERS[means]
        scale = function(
            lambda ctx, a, b: keep(ctx, b.detach()) or a * b, lambda ctx, g: (g * read(ctx), None)
        )
        data = up.tensor(np.array([2.0, 3.0]))
        assert up.gradgradcheck(lambda x: scale(x * x, data) ** 2, x)

    @pytest.mark.parametrize("is_argument", [False, True])
    @pytest.mark.parametrize(
        "fill", [up.Tensor.copy_, lambda y, v: np.copyto(y.numpy(), v.numpy())]
    )
    def test_a_buffer_may_be_filled_after_it_is_kept(self, x, means, fill, is_argument):
        keep, read = KEEPERS[means]

        def forward(ctx, a, given):
            buffer = given if is_argument else up.empty_like(a)
            keep(ctx, buffer)
            fill(buffer, a.cos())
            return a.sin()

        y = function(forward, lambda ctx, g: (g * read(ctx), None))(x, up.zeros_like(x))
        assert_gradient(y, x, np.cos([0.5, 1]))

    def test_a_dirty_input_is_kept_with_its_new_values(self, x, means):
        keep, read = KEEPERS[means]

        def forward(ctx, a):
            keep(ctx, a)
            ctx.mark_dirty(a)
            return a.exp_()

        assert up.gradgradcheck(lambda x: function(forward, lambda c, g: g * read(c))(x * 1), x)

    def test_an_input_filled_from_another_has_no_second_derivative(self, x, means):
        keep, read = KEEPERS[means]

        def forward(ctx, a, buffer):
            keep(ctx, buffer.copy_(a.cos()))
            return a.sin()

        sine = function(forward, lambda ctx, g: (g * read(ctx), None))
        with refused("second derivative"):
            up.gradgradcheck(lambda x: sine(x, up.zeros_like(x)), x)


@pytest.mark.parametrize("means", [name for name in KEEPERS if name != "save_for_backward"])
@pytest.mark.parametrize("make", [up.zeros_like, lambda a: up.from_numpy(np.zeros(2))])
@pytest.mark.parametrize("add", [up.Tensor.add_, lambda t, g: t.numpy().__iadd__(g.numpy())])
def test_backward_may_write_to_its_own_scratch(x, means, make, add):
    keep, read = KEEPERS[means]

    def backward(ctx, g):
        for _ in range(3):
            add(read(ctx), g)
        return read(ctx)

    y = function(lambda ctx, a: keep(ctx, make(a)) or a * 3, backward)(x)
    assert_gradient(y, x, [3, 3])
    assert_gradient(y, x, [6, 6])


def test_a_write_in_backward_reaches_numpys_memory(x):
    seen = np.zeros(2)

    def forward(ctx, a):
        ctx.seen = up.from_numpy(seen)
        return a * 1

    (function(forward, lambda ctx, g: ctx.seen.copy_(g))(x) * 5).sum().backward()
    assert seen.tolist() == [5, 5]


@pytest.mark.parametrize("means", KEEPERS)
def test_an_output_that_backward_overwrites_is_not_read_by_a_second_pass(x, means):
    keep, read = KEEPERS[means]

    def forward(ctx, a):
        y = a.exp()
        keep(ctx, y.detach())
        return y

    y = function(forward, lambda ctx, g: read(ctx).mul_(g))(x) * 2
    assert_gradient(y, x, 2 * np.exp([0.5, 1]))
    with refused("changed in place"):
        y.sum().backward()


@pytest.mark.parametrize("make", [lambda t: t, lambda t: [t], lambda t: 5])
@pytest.mark.parametrize("replaces_first", [False, True])
def test_attributes_can_be_deleted(x, make, replaces_first):
    def forward(ctx, a):
        ctx.early, ctx.late = make(a), make(a)
        del ctx.early
        return a * 1

    def backward(ctx, g):
        if replaces_first:
            ctx.late = None
        del ctx.late
        assert not hasattr(ctx, "early")
        assert not hasattr(ctx, "late")
        with pytest.raises(AttributeError):
            del ctx.late
        return g

    y = function(forward, backward)(x)
    assert_gradient(y, x, [1, 1])
    assert x.numpy().flags.writeable


def test_an_inner_graph_does_not_leak(x):
    def forward(ctx, a):
        with up.enable_grad():
            ctx.leaf = a.detach().requires_grad_()
            ctx.result = ctx.leaf.exp()
        gone.append(weakref.ref(ctx))
        return ctx.result.detach()

    gone = []
    function(forward, None)(x).relu_()
    gc.collect()
    assert gone[0]() is None


def test_reversible_blocks_with_batch_norm_train_as_plain_ones():
    def couple(block, a):
        first, second = a.chunk(2, 1)
        return up.cat([second, first + block(second)], 1)

    def forward(ctx, a, block):
        y = couple(block, a)
        ctx.y, ctx.block = y.detach(), block
        return y

    def backward(ctx, g):
        second, mixed = ctx.y.chunk(2, 1)
        del ctx.y
        a = up.cat([mixed - ctx.block(second), second], 1).requires_grad_()
        with up.enable_grad():
            couple(ctx.block, a).backward(g)
        return a.grad, None

    up.manual_seed(0)
    block = nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Tanh()).double()
    x = up.randn(3, 4, 3, 3, dtype=up.float64, requires_grad=True)
    gradients = []
    for apply in (function(forward, backward), lambda a, block: couple(block, a)):
        x.grad = None
        block.zero_grad()
        apply(apply(x, block), block).sin().sum().backward()
        gradients.append(up.cat([t.grad.flatten() for t in (x, *block.parameters())]))
    np.testing.assert_allclose(*gradients, atol=1e-9)


def test_an_implicit_layer_differentiates_through_its_fixed_point(x):
    def step(z, a):
        return (z * 0.3 + a).tanh()

    def forward(ctx, a):
        z = up.zeros_like(a)
        for _ in range(40):
            z = step(z, a)
        with up.enable_grad():
            z, a = z.requires_grad_(), a.detach().requires_grad_()
            ctx.save_for_backward(z, a, step(z, a))
        return z.detach()

    def backward(ctx, g):
        z, a, again = ctx.saved_tensors
        total = g
        for _ in range(40):
            total = g + by_grad(z, again, total)[0]
        return by_grad(a, again, total)

    assert up.gradcheck(function(forward, backward), x)


def test_attributes_can_be_replaced_after_set_creator_has_refused(x):
    ctx = up.Context()
    ctx.a = ctx.b = x
    with pytest.raises(up.Error, match="its own input"):
        x.set_creator(ctx, lambda ctx, g: g, [x])
    ctx.a = 3
    del ctx.b
    assert (ctx.a, hasattr(ctx, "b")) == (3, False)


def test_parts_of_one_scratch_may_each_be_written(x):
    def forward(ctx, a):
        ctx.first, ctx.second = (a * 2).chunk(2)
        return a * 1

    backward = lambda ctx, g: g * up.cat([ctx.first.mul_(2), ctx.second.mul_(3)])  # noqa: E731
    assert_gradient(function(forward, backward)(x), x, [2, 6])


def test_a_deleted_attribute_is_free_at_once(x):
    def forward(ctx, a):
        ctx.scratch = a * 2
        return a * 1

    def backward(ctx, g):
        scratch = ctx.scratch
        del ctx.scratch
        scratch.numpy()[...] *= 2
        result, gone = g * scratch, weakref.ref(scratch)
        del scratch
        assert gone() is None
        return result

    assert_gradient(function(forward, backward)(x), x, [2, 4])
