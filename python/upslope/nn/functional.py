"""The layers as functions, under the names of torch.nn.functional."""

# Most are operators of the bindings. Those below add PyTorch's further arguments to an operator of
# `upslope`, and call it by name, so that a user's override of it applies to them too.

import warnings as _warnings
from collections.abc import Callable as _Callable
from typing import TypeVar as _TypeVar

from upslope import _operators as _ops
from upslope._core import DType, Tensor, _activate_in_place
from upslope._core import Error as Error
from upslope._functional import *  # noqa: F403
from upslope._operators import sigmoid as sigmoid
from upslope._operators import tanh as tanh
from upslope.nn._composite import composite as _composite
from upslope.nn._widening import widened as _widened

_Function = _TypeVar("_Function", bound=_Callable[..., Tensor])


def _described(function: _Function) -> _Function:
    """Puts the description of the operator of the same name before the function's own."""
    function.__doc__ = f"{getattr(_ops, function.__name__).__doc__}\n\n{function.__doc__ or ''}"
    return function


def _in_place(activation: _Callable[..., Tensor], input: Tensor, *args: float) -> Tensor:
    _activate_in_place(activation, input, *args)
    return input


@_described
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """This is `upslope.relu`. With `inplace`, the result is written into the input."""
    return input.relu_() if inplace else _ops.relu(input)


@_described
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """This is `upslope.leaky_relu`. With `inplace`, the result is written into the input."""
    if inplace:
        return _in_place(_ops.leaky_relu, input, negative_slope)
    return _ops.leaky_relu(input, negative_slope)


@_described
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """This is `upslope.elu`. With `inplace`, the result is written into the input."""
    return _in_place(_ops.elu, input, alpha) if inplace else _ops.elu(input, alpha)


@_described
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """This is `upslope.silu`. With `inplace`, the result is written into the input."""
    return _in_place(_ops.silu, input) if inplace else _ops.silu(input)


@_described
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """This is `upslope.hardsigmoid`. With `inplace`, the result is written into the input."""
    return _in_place(_ops.hardsigmoid, input) if inplace else _ops.hardsigmoid(input)


@_described
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """This is `upslope.hardswish`. With `inplace`, the result is written into the input."""
    return _in_place(_ops.hardswish, input) if inplace else _ops.hardswish(input)


@_described
@_composite
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """This is `upslope.softplus(input * beta) / beta`: a larger `beta` is closer to `relu`.

    Where `input * beta` is above `threshold`, the result is the input. From 20 on that changes
    nothing in float32, and float64 keeps its exact value, which is within 3e-9 of the input.
    """
    if beta == 1:
        result = _ops.softplus(input)
    else:
        result = (_ops.softplus(_widened(input) * beta) / beta).to(input.dtype)
    if threshold >= 20:
        return result
    return _ops.where(input * beta > threshold, input, result)


def _softmax_axis(input: Tensor, dim: int | None, axis: int | None) -> int:
    if dim is not None and axis is not None:
        raise TypeError("axis is another name for dim; give only one")
    if (given := axis if dim is None else dim) is not None:
        return given
    implied = 0 if input.ndim in (0, 1, 3) else 1
    if input.ndim > 2:
        _warnings.warn(
            f"with no dim, a softmax of {input.ndim} axes is along axis {implied}, as in PyTorch; "
            "pass dim=-1 for the last",
            stacklevel=3,
        )
    return implied


@_described
def softmax(
    input: Tensor, dim: int | None = None, dtype: DType | None = None, *, axis: int | None = None
) -> Tensor:
    """This is `upslope.softmax`, but by default `dim` is 0 for one or three axes, else 1."""
    return _ops.softmax(input, _softmax_axis(input, dim, axis), dtype)


@_described
def log_softmax(
    input: Tensor, dim: int | None = None, dtype: DType | None = None, *, axis: int | None = None
) -> Tensor:
    """This is `upslope.log_softmax`, but by default `dim` is 0 for one or three axes, else 1."""
    return _ops.log_softmax(input, _softmax_axis(input, dim, axis), dtype)
