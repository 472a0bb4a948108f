"""Functions as users write them, in plain operators. `library` is upslope or torch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Written = Callable[..., Any]


def mish(library: Any) -> Written:
    class Mish(library.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            ctx.save_for_backward(x)
            return x * library.tanh(library.log1p(library.exp(x)))

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            (x,) = ctx.saved_tensors
            gate = library.tanh(library.log1p(library.exp(x)))
            return gradient * (gate + x * library.sigmoid(x) * (1 - gate * gate))

    return lambda x: Mish.apply(x)


def rms_norm(library: Any) -> Written:
    class RmsNorm(library.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, x: Any, weight: Any) -> Any:
            scale = library.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)
            ctx.save_for_backward(x, weight, scale)
            return x * scale * weight

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            x, weight, scale = ctx.saved_tensors
            unit, weighted = x * scale, gradient * weight
            along = (weighted * unit).mean(-1, keepdim=True)
            return scale * (weighted - unit * along), (gradient * unit).sum(0)

    return lambda x, weight: RmsNorm.apply(x, weight)


def logsumexp(library: Any) -> Written:
    def function(x: Any) -> Any:
        top = x.amax(-1, keepdim=True)
        return (top + library.log(library.exp(x - top).sum(-1, keepdim=True))).squeeze(-1)

    return function


def layer_norm(library: Any) -> Written:
    def function(x: Any, weight: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, keepdim=True)
        variance = (centred**2).mean(-1, keepdim=True)
        return centred / library.sqrt(variance + 1e-5) * weight + bias

    return function


def soft_cross_entropy(library: Any) -> Written:
    def function(logits: Any, targets: Any) -> Any:
        shifted = logits - logits.amax(-1, keepdim=True).detach()
        log_shares = shifted - library.log(library.exp(shifted).sum(-1, keepdim=True))
        return -(targets * log_shares).sum(-1).mean()

    return function


def focal_loss(library: Any) -> Written:
    def function(logits: Any, targets: Any) -> Any:
        share = library.sigmoid(logits)
        right = share * targets + (1 - share) * (1 - targets)
        return (-((1 - right) ** 2) * library.log(right.clamp(min=1e-8))).mean()

    return function


def huber_loss(library: Any) -> Written:
    def function(x: Any, targets: Any) -> Any:
        gap = (x - targets).abs()
        return library.where(gap < 1, 0.5 * gap * gap, gap - 0.5).mean()

    return function


def bias_gelu(library: Any) -> Written:
    def function(x: Any, bias: Any) -> Any:
        x = x + bias
        return 0.5 * x * (1 + library.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    return function


def swiglu(library: Any) -> Written:
    return lambda gate, value: gate * library.sigmoid(gate) * value


def lstm_gates(library: Any) -> Written:
    def function(gates: Any, cell: Any) -> Any:
        enter, forget, new, leave = gates.chunk(4, -1)
        cell = library.sigmoid(forget) * cell + library.sigmoid(enter) * library.tanh(new)
        return library.sigmoid(leave) * library.tanh(cell), cell

    return function


def rotary(library: Any) -> Written:
    def function(x: Any, cos: Any, sin: Any) -> Any:
        first, second = x.chunk(2, -1)
        return x * cos + library.cat([-second, first], -1) * sin

    return function


def tiny(_library: Any) -> Written:
    return lambda x, y: x * y + x


# For each: the function, the shapes of the inputs that need gradients, and those of the others.
CASES: dict[str, tuple[Callable[[Any], Written], list[list[int]], list[list[int]]]] = {
    "mish": (mish, [[2048, 1024]], []),
    "rms-norm": (rms_norm, [[2048, 1024], [1024]], []),
    "logsumexp": (logsumexp, [[1024, 512]], []),
    "layer-norm": (layer_norm, [[2048, 768], [768], [768]], []),
    "cross-entropy": (soft_cross_entropy, [[1024, 1000]], [[1024, 1000]]),
    "focal-loss": (focal_loss, [[8192, 80]], [[8192, 80]]),
    "huber-loss": (huber_loss, [[1024, 1024]], [[1024, 1024]]),
    "bias-gelu": (bias_gelu, [[512, 3072], [3072]], []),
    "swiglu": (swiglu, [[512, 2048], [512, 2048]], []),
    "lstm-gates": (lstm_gates, [[256, 2048], [256, 512]], []),
    "rotary": (rotary, [[8, 8, 256, 64]], [[256, 64], [256, 64]]),
}


def inputs_of(library: Any, case: str) -> list[Any]:
    """Seeded. Those that need no gradient lie between 0 and 1, as targets do."""
    rng = np.random.default_rng(0)
    _, learned, fixed = CASES[case]
    return [
        *(library.tensor(rng.standard_normal(s, np.float32), requires_grad=True) for s in learned),
        *(library.tensor(rng.random(shape, np.float32)) for shape in fixed),
    ]
