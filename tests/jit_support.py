"""Runs a function eagerly and under jit, and compares all that the two calls give."""

import numpy as np

import upslope as up
from differential_functions import make_functions

FUNCTIONS = make_functions(up, lambda gradient: gradient)


def tensors_in(value):
    if isinstance(value, up.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [t for item in items for t in tensors_in(item)] if hasattr(items, "__iter__") else []


def assert_close(actual, expected, tolerance=None):
    assert len(actual) == len(expected)
    for a, b in zip(actual, expected, strict=True):
        assert (a is None) == (b is None)
        if a is not None:
            assert (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
            assert a.requires_grad == b.requires_grad
            limit = tolerance or (1e-10 if a.dtype == up.float64 else 3e-5)
            np.testing.assert_allclose(a.tolist(), b.tolist(), rtol=limit, atol=limit)


def evaluate(function, arrays, dtype=up.float64, device="cpu"):
    """The results, the inputs after the call, and the gradients of a weighted sum."""
    leaves = [up.tensor(array, dtype, device, requires_grad=True) for array in arrays]
    inputs = [leaf * 1 for leaf in leaves]
    results = [*tensors_in(function(*inputs)), *inputs]
    rng = np.random.default_rng(0)
    graded = [result for result in results if result.requires_grad]
    weights = [up.tensor(rng.uniform(0.5, 1.5, y.shape), y.dtype, y.device) for y in graded]
    return [*results, *up.autograd.grad(graded, leaves, weights)]


def check_jit(function, arrays, **options):
    """Compares the call that traces, and then a cached one on other values."""
    fast = up.jit(function)
    for scale in (1, 0.9):
        scaled = [np.asarray(array * scale) for array in arrays]
        assert_close(evaluate(fast, scaled, **options), evaluate(function, scaled, **options))
    assert trace_count(fast) == 1


def trace_count(jitted):
    return jitted.explain().count("Trace ")


class Relu(up.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return up.ops.maximum(x, 0)

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0] > 0)


class MatMul(up.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return up.ops.matmul(a, b)

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        return grad @ b.mT, a.mT @ grad


class AddInPlace(up.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_variable("before", a.clone())
        return a.add_(b)

    @staticmethod
    def backward(ctx, grad):
        return grad, grad


class Split(up.Function):
    @staticmethod
    def forward(ctx, x, lengths):
        return up.ops.split(x, lengths)

    @staticmethod
    def backward(ctx, *grads):
        return up.ops.cat(grads, dim=0), None


class Scale(up.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_variable("factor", factor)
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_variables["factor"], None


class StraightThrough(up.Function):
    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mask = inputs[0].abs() < 1.5

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.mask


def _of_first(name):
    return lambda x, y: FUNCTIONS[name].apply(x)


# Each takes two [3, 3] tensors.
FUNCTION_CASES = {
    "relu": lambda x, y: Relu.apply(x + y),
    "matmul": MatMul.apply,
    "add in place": AddInPlace.apply,
    "add in place inside": lambda x, y: AddInPlace.apply(x * y, y).sin(),
    "split": lambda x, y: Split.apply(x, [1, 2]),
    "one part of a split": lambda x, y: Split.apply(x * y, [1, 2])[1] * 2,
    "scale": lambda x, y: Scale.apply(x, 2.5),
    "straight through": lambda x, y: StraightThrough.apply(x * y) * x,
    **{name: _of_first(name) for name in FUNCTIONS if name not in ("FilledByNumpy", "Scratch")},
}
