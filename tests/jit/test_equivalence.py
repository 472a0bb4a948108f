"""Jitted code gives eager's values and gradients."""

import numpy as np
import pytest

import upslope as up
from jit_support import FUNCTION_CASES, assert_close, check_jit, evaluate, trace_count
from operator_cases import CASES, inputs_of
from upslope.nn import functional as F
from write_programs import run_program


def uniform(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-2, 2, shape) for shape in shapes]


@pytest.mark.parametrize("dtype", [up.float64, up.float32])
@pytest.mark.parametrize("name", CASES)
def test_operators(name, dtype):
    check_jit(CASES[name][1], inputs_of(name), dtype=dtype)


@pytest.mark.parametrize("dtype", [up.float16, up.bfloat16])
@pytest.mark.parametrize("name", CASES)
def test_operators_keep_narrow_types(name, dtype):
    function, arrays = CASES[name][1], inputs_of(name)
    actual, expected = (evaluate(f, arrays, dtype) for f in (up.jit(function), function))
    assert_close(actual, expected, tolerance=0.02 if dtype == up.float16 else 0.15)


@pytest.mark.parametrize("name", CASES)
def test_operators_with_symbolic_sizes(name):
    """An earlier call with other sizes, which ignores its inputs, makes every size symbolic."""

    def function(*inputs):
        return inputs[0] * 1 if inputs[0].shape[:1] == (40,) else CASES[name][1](*inputs)

    fast, arrays = up.jit(function), inputs_of(name)
    if arrays[0].ndim:
        evaluate(fast, [np.ones([40] + [8] * (a.ndim - 1) if a.ndim else []) for a in arrays])
    assert_close(evaluate(fast, arrays), evaluate(function, arrays))
    # The trace either serves other sizes rightly, or is made again.
    grown = [np.resize(a, [size + 2 * (size > 1) for size in a.shape]) for a in arrays]
    try:
        expected = evaluate(function, grown)
    except (up.Error, IndexError):
        with pytest.raises((up.Error, IndexError)):
            evaluate(fast, grown)
    else:
        assert_close(evaluate(fast, grown), expected)


@pytest.mark.parametrize("name", CASES)
def test_second_derivatives_inside(name):
    def function(*inputs):
        slopes = up.autograd.grad(CASES[name][1](*inputs).sin().sum(), inputs, create_graph=True)
        return [(slope * x).sum() for slope, x in zip(slopes, inputs, strict=True)]

    check_jit(function, inputs_of(name))


@pytest.mark.parametrize("name", FUNCTION_CASES)
def test_functions(name):
    check_jit(FUNCTION_CASES[name], uniform((3, 3), (3, 3)))


@pytest.mark.parametrize("seed", range(300))
def test_random_programs(seed):
    check_jit(lambda *inputs: run_program(seed, *inputs), uniform((3, 2), (2,), seed=seed))


ALIASING = {
    "an input": lambda x, y: x,
    "views of an input": lambda x, y: (x.t(), x[1], y[::2]),
    "a result twice": lambda x, y: [x * y] * 2,
    "a result and its views": lambda x, y: [z := x * y, z[0], z.t()[1:], z.detach()],
    "two views": lambda x, y: (x * y).chunk(2),
    "an expanded result": lambda x, y: (x * y).sum(0).expand(4, 3),
    "a write": lambda x, y: x.mul_(y).sum(),
    "a write to a part": lambda x, y: x[1:, 0].sub_(y[:2]).exp(),
    "a write by indices": lambda x, y: x.__setitem__([0, 2], y),
    "a write after a read": lambda x, y: (x.sin() * 1 + y, y.mul_(2)),
    "a swap": lambda x, y: (z := x[0].clone(), x[0].copy_(y), y.copy_(z)),
    "an unrecorded write": lambda x, y: (x * 2, y.detach().add_(1)),
    "a constant": lambda x, y: (up.ones(2), up.arange(3.0).double() * x),
    "a filled constant": lambda x, y: up.zeros(3, 3, dtype=x.dtype).index_add_(
        0, up.tensor([1]), y[None]
    ),
    "a reshaped convolution": lambda x, y: (
        F.conv2d(x.expand(2, 16, 3, 3), x.expand(16, 16, 3, 3) * y, padding=1)
        .flatten(1)[:, ::7]
        .mul_(2)
    ),
}


@pytest.mark.parametrize("name", ALIASING)
def test_aliases_and_writes(name):
    check_jit(ALIASING[name], uniform((3, 3), (3,)))


def test_results_share_memory_as_in_eager_code():
    fast = up.jit(lambda x: (x.t(), (y := x * 2), y[0]))
    for _ in range(2):
        x = up.ones(2, 2)
        view, whole, row = fast(x)
        view[0, 1] = 5
        row.add_(1)
        assert (x.tolist(), whole.tolist()) == ([[1, 1], [5, 1]], [[3, 3], [2, 2]])


@pytest.mark.parametrize(
    "arrange",
    [lambda x: x.t(), lambda x: x[::2, 1:], lambda x: x.flip(0), lambda x: x[:1].expand(3, 5)],
)
def test_strided_inputs(arrange):
    fast = up.jit(lambda x: (x * x).exp())
    for rows in (5, 7, 9):
        x = arrange(up.randn(rows, 5))
        assert_close([fast(x)], [(x * x).exp()])
        assert fast(x).stride() == (x * x).exp().stride()


def test_a_write_to_a_strided_input_leaves_the_rest():
    fast = up.jit(lambda x: x.mul_(2).sum())
    for _ in range(2):
        whole = up.ones(3, 4)
        assert fast(whole[:, ::2]).item() == 12
        assert whole.tolist() == [[2, 1, 2, 1]] * 3


FROM_DATA = {
    "a mask": lambda x: x[x > 0].square().sum(),
    "a masked result": lambda x: x[x[:, 0] > 0].sin(),
    "a masked write": lambda x: (y := x * 1, y.__setitem__(y < 0, y[y < 0] * 3))[0],
    "a mean": lambda x: x[x > -1].mean() * (x > 0).nonzero().sum(),
}


@pytest.mark.parametrize("name", FROM_DATA)
def test_sizes_that_depend_on_data(name):
    fast = up.jit(FROM_DATA[name])
    for seed in range(6):
        arrays = uniform((3, 2), seed=seed)
        assert_close(evaluate(fast, arrays), evaluate(FROM_DATA[name], arrays))
    assert trace_count(fast) == 1


DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.3) * F.dropout(x.t(), 0.6).t(),
    "an unused draw": lambda x: (up.rand(7), x * up.randn_like(x))[1],
    "integers": lambda x: x[up.randperm(3)] * up.randint(0, 9, (3, 1)) + up.bernoulli(x.sigmoid()),
    "in place": lambda x: x * up.empty_like(x).uniform_(-1, 1),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_random_numbers_are_eagers(name):
    def run(function):
        up.manual_seed(3)
        calls = [evaluate(function, uniform((3, width))) for width in (5, 5, 6, 9)]
        return [*(tensor for call in calls for tensor in call), up.rand(2)]

    assert_close(run(up.jit(DRAWS[name])), run(DRAWS[name]))


def test_an_unused_result_sends_no_gradient():
    fast = up.jit(lambda x, y: (x * 2, x.sqrt() * y))
    x, y = up.zeros(2, requires_grad=True), up.ones(2, requires_grad=True)
    fast(x, y)[0].sum().backward()
    assert (x.grad.tolist(), y.grad) == ([2, 2], None)


@pytest.mark.parametrize("name", ["logsumexp", "log_softmax", "softmax"])
@pytest.mark.parametrize("axis", [0, 1])
def test_infinities(name, axis):
    rows = [[-np.inf, -np.inf, -np.inf], [0, np.inf, np.inf], [-np.inf, 30, 1], [np.nan, 1, 2]]
    function, x = lambda x: getattr(x, name)(axis), np.array(rows)
    check_jit(function, [x if axis else x.T])


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a.sum(), (b * a.sum()).copy_(a[0])),
        lambda a, b: (a.sum(), (a * b).zero_()),
    ],
)
def test_a_result_that_is_overwritten(function):
    check_jit(function, list(np.random.default_rng(0).normal(size=(2, 3, 3))))


def test_independent_results_each_have_their_own_backward_pass():
    fast = up.jit(lambda a, b: (a.sin().sum(), b.exp().sum()))
    for _ in range(2):
        a, b = up.zeros(2, requires_grad=True), up.ones(2, requires_grad=True)
        first, second = fast(a, b)
        first.backward()
        assert b.grad is None
        second.backward()
        np.testing.assert_allclose([a.grad.tolist(), b.grad.tolist()], [[1, 1], [np.e] * 2], 1e-6)


def test_a_buffer_that_the_next_call_overwrites_is_saved_as_it_was():
    weight, buffer = up.ones(3, requires_grad=True), up.zeros(3)
    fast = up.jit(lambda x: buffer.copy_(x * 2).clone() * weight)
    (fast(up.ones(3)) + fast(up.full((3,), 5.0))).sum().backward()
    assert weight.grad.tolist() == [12] * 3
