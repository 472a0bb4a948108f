"""However a result lies in memory, its views behave as those of a row-major one."""

import threading

import numpy as np
import pytest

import upslope as up
from function_support import function
from upslope import nn
from upslope.nn import functional as F


def conv(x):
    return F.conv2d(x, up.linspace(-1, 1, 36, dtype=x.dtype).view(3, 3, 2, 2), padding=1)


def image(**options):
    return up.tensor(np.random.default_rng(0).standard_normal((2, 3, 3, 3)), **options)


def gradient_of(x, how):
    x = x.detach().requires_grad_()
    y = x * 1
    y.retain_grad()
    loss = conv(y).sin().sum()
    if how == "grad":
        return up.autograd.grad(loss, x)[0]
    loss.backward()
    return {"leaf": x, "retained": y}[how].grad


RESULTS = {
    "conv": conv,
    "conv1d": lambda x: F.conv1d(x[0], x[1]),
    "unbatched": lambda x: conv(x[0]),
    "transposed": lambda x: F.conv_transpose2d(x, x.transpose(0, 1), stride=2, padding=1),
    "max_pool": lambda x: F.max_pool2d(x, 2, 1),
    "avg_pool": lambda x: F.adaptive_avg_pool2d(x, 2),
    "interpolate": lambda x: F.interpolate(x, scale_factor=2.0),
    "elementwise": lambda x: (conv(x) * 2 + 1).sin().float(),
    "comparison": lambda x: (conv(x) > 0).long(),
    "norm": lambda x: F.group_norm(F.batch_norm(conv(x), None, None, training=True), 3),
    "cat": lambda x: up.cat([conv(x), conv(x)], 1),
    "pad": lambda x: F.pad(conv(x), (1, 1)),
    "subscript": lambda x: conv(x)[:, [2, 0]],
    "cumsum": lambda x: x.cumsum(1),
    "softmax": lambda x: x.transpose(1, 3).softmax(1),
    "einsum": lambda x: up.einsum("abcd,abed->aceb", x, x),
    "parameter": lambda x: nn.Parameter(conv(x), requires_grad=False),
    **{how: lambda x, how=how: gradient_of(x, how) for how in ("grad", "leaf", "retained")},
}


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.parametrize(
    "flatten",
    [
        up.flatten,
        lambda y: y.view(-1),
        lambda y: y.contiguous().reshape(-1),
        lambda y: y.data.flatten(1).flatten(),
        lambda y: y.numpy().reshape(-1),
        lambda y: np.from_dlpack(y).reshape(-1),
    ],
)
def test_a_flat_view_shares_the_results_elements(name, flatten):
    y = RESULTS[name](image())
    expected = np.array(y.tolist())
    assert y.is_contiguous()
    assert list(y.stride()) == [stride // 8 for stride in expected.strides]
    earlier, flat = y[:, 1:], flatten(y)
    flat[::3] = expected.reshape(-1)[::3] = 7
    earlier += 1
    expected[:, 1:] += 1
    np.testing.assert_allclose(y.tolist(), expected, rtol=1e-6)
    np.testing.assert_allclose(flat.tolist(), expected.reshape(-1), rtol=1e-6)


def random_program(seed, y):
    """Views, reshapes and writes. NumPy's reshape copies in the same cases as PyTorch's."""
    rng, is_array = np.random.default_rng(seed), isinstance(y, np.ndarray)
    pool = [y]
    for _ in range(12):
        x, action = pool[rng.integers(len(pool))], rng.integers(8)
        axis = int(rng.integers(x.ndim))
        if action == 0:
            pool.append(x.swapaxes(axis, int(rng.integers(x.ndim))))
        elif action == 1:
            step = int(rng.choice([1, 2, -1]))
            pool.append(x[(slice(None),) * axis + (slice(x.shape[axis] // 3, None, step),)])
        elif action == 2:
            pool.append(x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :]))
        elif action == 3:
            pool.append(x.reshape(x.shape[::-1]))
        elif action == 4:
            pool.append(np.ascontiguousarray(x) if is_array else x.contiguous())
        elif action == 5:
            pool.append(x * 0.5)
        else:
            x[..., :2] *= 1.5
    return sum((x * x * (index + 1)).sum() for index, x in enumerate(pool))


@pytest.mark.parametrize("seed", range(200))
def test_random_programs(seed):
    x = image(requires_grad=True)

    def in_numpy(values):
        return random_program(seed, np.array(conv(up.tensor(values)).tolist()))

    result = random_program(seed, conv(x))
    assert result.item() == pytest.approx(in_numpy(x.detach().numpy()), 1e-12)
    # The program is quadratic, so a central difference is exact.
    values, direction = np.array(x.tolist()), np.random.default_rng(seed).standard_normal(x.shape)
    slope = (in_numpy(values + direction) - in_numpy(values - direction)) / 2
    assert np.vdot(up.autograd.grad(result, x)[0], direction) == pytest.approx(slope, 1e-9)


@pytest.mark.parametrize("take", [up.flatten, up.Tensor.contiguous])
def test_what_is_a_copy_for_a_row_major_result_stays_one(take):
    y = conv(image())
    expected = y.tolist()
    take(y.permute(0, 2, 3, 1)).zero_()
    assert y.tolist() == expected


def test_a_channels_last_input_gives_a_channels_last_result():
    y = conv(image().permute(0, 3, 1, 2))
    assert not y.is_contiguous()
    y.permute(0, 2, 3, 1).view(-1).zero_()
    assert not y.any()


@pytest.mark.parametrize(
    "view",
    [
        lambda: conv(image()).permute(0, 2, 3, 1),
        lambda: conv(image().permute(0, 3, 1, 2)),
    ],
)
def test_views_that_pytorch_refuses_but_a_release_allowed(view):
    y = view()
    expected = np.array(y.tolist()).reshape(-1)
    flat = y.view(-1)
    assert flat.tolist() == expected.tolist()
    flat.zero_()
    assert not y.any()


@pytest.mark.parametrize("where", ["hook", "function"])
def test_a_gradient_that_is_handed_over_can_be_written_through_a_view(where):
    def mask(*arguments):
        arguments[-1].view(2, -1)[:, ::2] = 0
        return arguments[-1]

    x = image(requires_grad=True)
    y = x * 1 if where == "hook" else function(lambda ctx, a: a * 1, mask)(x)
    if where == "hook":
        y.register_hook(mask)
    conv(y).sin().sum().backward()
    expected = np.array(gradient_of(x, "grad").tolist())
    expected.reshape(2, -1)[:, ::2] = 0
    np.testing.assert_array_equal(x.grad, expected)


def test_a_function_may_flatten_its_input_and_its_scratch():
    def forward(ctx, a):
        ctx.scratch = a * 0
        ctx.mark_dirty(a)
        a.view(-1)[::2] *= 3
        return a

    def backward(ctx, g):
        ctx.scratch.view(-1).fill_(1)[::2] = 3
        return g * ctx.scratch

    assert up.gradcheck(lambda x: function(forward, backward)(conv(x)), image(requires_grad=True))


def test_an_export_sees_the_same_views(tmp_path):
    def program(x):
        y = conv(x).relu()
        y.flatten(1)[:, :5] = -1
        y.permute(0, 2, 3, 1).contiguous().add_(1)
        return y

    x = image(dtype=up.float32)
    expected = np.maximum(np.array(conv(x).tolist()), 0)
    expected.reshape(2, -1)[:, :5] = -1
    up.export(program, x, tmp_path / "m.om")
    (actual,) = up.Model(tmp_path / "m.om").run({"x": x.numpy()})
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_threads_may_read_a_result_while_one_flattens_it():
    x = up.randn(4, 3, 96, 96)
    expected, results = conv(x).sin().flatten(), []
    readers = [lambda y: y.sin().flatten(), lambda y: y.flatten().sin()] * 2
    for _ in range(10):
        y = conv(x)
        threads = [
            threading.Thread(target=lambda read=read, y=y: results.append(read(y)))
            for read in readers
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [up.equal(result, expected) for result in results] == [True] * 40


def test_flattening_one_axis_gives_the_tensor_itself():
    x = up.ones(2, 3, requires_grad=True)
    assert x.flatten(1) is x
    assert up.tensor(2.0).transpose(0, -1).flip(0).flatten().tolist() == [2]


def test_a_result_that_is_copied_from_an_inner_graph_stays_row_major():
    def forward(ctx, a):
        with up.enable_grad():
            ctx.y = conv(a.detach().requires_grad_())
        return ctx.y.detach()

    y = function(forward, None)(image(requires_grad=True))
    y.flatten().zero_()
    assert not y.any()


def test_a_function_notices_a_write_through_a_flat_view():
    scale = function(
        lambda ctx, a, b: ctx.save_for_backward(b) or a * b,
        lambda ctx, g: (g * ctx.saved_tensors[0], None),
    )
    factor = conv(image())
    result = scale(up.ones_like(factor, requires_grad=True), factor).sum()
    factor.view(-1)
    result.backward(retain_graph=True)
    factor.view(-1).zero_()
    with pytest.raises(up.Error, match="changed in place"):
        result.backward()
