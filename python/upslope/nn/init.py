"""Initialisers for weights. Each fills a tensor in place, unrecorded, and returns it.

A weight's *fan-in* is the size of its axis 1, and its *fan-out* that of axis 0, each times the
sizes of any further axes. Initialisers that use them refuse a tensor with fewer than two axes.
"""

import math

from upslope import _operators as ops
from upslope._core import Error, Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor by which to scale weights that are followed by `nonlinearity`.

    It is 1 for "linear", "sigmoid" and any "conv...", 5/3 for "tanh", 3/4 for "selu", and `sqrt(2)`
    for "relu". For "leaky_relu" it is `sqrt(2 / (1 + param**2))`, where `param` is the negative
    slope, 0.01 by default. Other names raise `Error`.
    """
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    gains = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
    if nonlinearity not in gains and not nonlinearity.startswith("conv"):
        raise Error(f"there is no gain for '{nonlinearity}'; use one of {', '.join(gains)}")
    return gains.get(nonlinearity, 1)


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise Error(f"this initialiser needs at least two axes, not {list(tensor.shape)}")
    window = math.prod(tensor.shape[2:])
    return {"fan_in": max(tensor.shape[1] * window, 1), "fan_out": max(tensor.shape[0] * window, 1)}


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Sets every element to `val`."""
    tensor.detach().fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Sets every element to 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Sets every element to 1."""
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Draws each element uniformly from `a` up to `b`."""
    tensor.detach().uniform_(a, b)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Draws each element from the normal distribution with this mean and standard deviation."""
    tensor.detach().normal_(mean, std)
    return tensor


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Draws each element from a normal distribution, again and again until it is from `a` to `b`.

    The bounds are values, not multiples of `std`. It raises `Error` if 1% of the distribution or
    less lies between them.
    """
    low, high = (math.erf((bound - mean) / std / math.sqrt(2)) for bound in (a, b))
    if not high - low > 0.02:
        raise Error(f"trunc_normal_: almost none of the distribution lies between {a} and {b}")
    values = ops.randn(tensor.shape) * std + mean
    while (outside := (values < a) | (values > b)).any():
        values = ops.where(outside, ops.randn(tensor.shape) * std + mean, values)
    tensor.detach().copy_(values)
    return tensor


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot's initialiser: normal, with the deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0, gain * math.sqrt(2 / sum(_fans(tensor).values())))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot's initialiser: uniform, within `gain * sqrt(6 / (fan_in + fan_out))` of zero."""
    bound = gain * math.sqrt(6 / sum(_fans(tensor).values()))
    return uniform_(tensor, -bound, bound)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise Error(f"the mode '{mode}' is not 'fan_in' or 'fan_out'")
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode])


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He's initialiser: normal, with the deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`.

    `mode` chooses the fan. "fan_in" keeps the variance of activations from layer to layer, and
    "fan_out" that of gradients.
    """
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He's initialiser: uniform, with the same deviation and arguments as `kaiming_normal_`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)
