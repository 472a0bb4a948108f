"""Initialisers for weights. Each fills a tensor in place, unrecorded, and returns it.

A weight's *fan-in* is the size of its axis 1, and its *fan-out* that of axis 0, each times the
sizes of any further axes. Initialisers that use them refuse a tensor with fewer than two axes.
Those that draw random numbers take them from `generator`, if it is given.
"""

import math

from upslope import _operators as ops
from upslope import linalg
from upslope._core import Error, Generator, Tensor, _dtype_named
from upslope.nn._widening import widened

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]
_FLOAT32 = _dtype_named("float32")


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


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _check_axes("this initialiser", tensor, 2, math.inf)
    window = math.prod(tensor.shape[2:])
    return tensor.shape[1] * window, tensor.shape[0] * window


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise Error(f"the mode '{mode}' is not 'fan_in' or 'fan_out'")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _check_axes(name: str, tensor: Tensor, least: int, most: float) -> None:
    if not least <= tensor.ndim <= most:
        needed = least if least == most else f"at least {least}"
        raise Error(f"{name} needs {needed} axes, not {list(tensor.shape)}")


def _scratch(like: Tensor, *shape: int) -> Tensor:
    """Memory to draw into, with no less precision than float32."""
    return widened(like.new_zeros(())).new_zeros(shape)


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


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws each element uniformly from `a` up to `b`."""
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws each element from the normal distribution with this mean and standard deviation."""
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draws each element from the part of a normal distribution that lies from `a` to `b`.

    The bounds are values, not multiples of `std`.
    """
    scale = std * math.sqrt(2)
    low, high = (math.erf((bound - mean) / scale) if std > 0 else 0 for bound in (a, b))
    if not high - low > 1e-9:
        raise Error(f"trunc_normal_: almost none of the distribution lies between {a} and {b}")

    def draw() -> Tensor:
        normal = ops.randn(tensor.shape, generator=generator, dtype=_FLOAT32, device=tensor.device)
        return normal * std + mean

    if high - low > 0.02 and tensor.device != "meta":
        values = draw()
        while (outside := (values < a) | (values > b)).any():
            values = ops.where(outside, draw(), values)
    else:  # drawing again would take too long, or there are no values to look at
        levels = uniform_(_scratch(tensor, *tensor.shape).double(), low, high, generator)
        values = (levels.erfinv() * scale + mean).clamp(a, b)
    tensor.detach().copy_(values)
    return tensor


def _sum_of_fans(tensor: Tensor) -> int:
    return max(sum(_calculate_fan_in_and_fan_out(tensor)), 1)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Glorot's initialiser: normal, with the deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0, gain * math.sqrt(2 / _sum_of_fans(tensor)), generator)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Glorot's initialiser: uniform, within `gain * sqrt(6 / (fan_in + fan_out))` of zero."""
    bound = gain * math.sqrt(6 / _sum_of_fans(tensor))
    return uniform_(tensor, -bound, bound, generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """He's initialiser: normal, with the deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`.

    `mode` chooses the fan. "fan_in" keeps the variance of activations from layer to layer, and
    "fan_out" that of gradients.
    """
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """He's initialiser: uniform, with the same deviation and arguments as `kaiming_normal_`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draws `gain` times a matrix with orthonormal rows, or columns if it has fewer of those.

    The axes after the first count as one.
    """
    _check_axes("orthogonal_", tensor, 2, math.inf)
    if tensor.numel() > 0:
        rows, columns = len(tensor), tensor.numel() // len(tensor)
        drawn = normal_(_scratch(tensor, rows, columns), generator=generator)
        q, r = linalg.qr(drawn.T if rows < columns else drawn)
        q = ops.where(r.diagonal() < 0, -gain * q, gain * q)  # so that all are equally likely
        tensor.detach().copy_((q.T if rows < columns else q).reshape(tensor.shape))
    return tensor


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Draws a matrix from a normal distribution, and zeroes that fraction of each column."""
    _check_axes("sparse_", tensor, 2, 2)
    for column in normal_(tensor, 0, std, generator).detach().unbind(1):
        rows = ops.randperm(len(tensor), generator=generator)
        column[rows[: math.ceil(sparsity * len(tensor))]] = 0
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    """Makes a matrix the identity, so that a linear layer passes on as many inputs as it can."""
    _check_axes("eye_", tensor, 2, 2)
    tensor.detach().copy_(ops.eye(*tensor.shape))
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Makes a convolution's weight pass on as many channels as it can, in each of its `groups`."""
    _check_axes("dirac_", tensor, 3, math.inf)
    if groups < 1 or len(tensor) % groups:
        raise Error(f"dirac_: {len(tensor)} output channels cannot be split into {groups} groups")
    centre = zeros_(tensor).detach()[(..., *(size // 2 for size in tensor.shape[2:]))]
    centre.copy_(ops.eye(len(tensor) // groups, tensor.shape[1]).repeat(groups, 1))
    return tensor
