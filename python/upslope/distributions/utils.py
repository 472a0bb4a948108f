"""Helpers for writing a distribution."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

from upslope import _core
from upslope import _operators as ops
from upslope._core import Error, Tensor
from upslope._limits import finfo
from upslope._modes import enable_grad

__all__ = ["broadcast_all", "lazy_property"]

limits_of = functools.cache(finfo)


class InvalidValue(Error, ValueError):
    """A parameter or a value that a distribution cannot take."""


class lazy_property:
    """Decorates a method whose result is computed on first use, with gradients, and then kept."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        compute = self.wrapped if _core.is_grad_enabled() else enable_grad()(self.wrapped)
        value = compute(instance)
        setattr(instance, self.wrapped.__name__, value)
        return value


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors and numbers as tensors of one shape. A number takes the first floating type there."""
    like = None
    for value in reversed(values):
        if isinstance(value, Tensor):
            like = value if like is None or value.is_floating_point() else like
        elif not isinstance(value, numbers.Real):
            raise InvalidValue(
                f"a parameter must be a tensor or a number, not {type(value).__name__}"
            )
    dtype = (
        like.dtype if like is not None and like.is_floating_point() else _core.get_default_dtype()
    )
    device = None if like is None else like.device
    tensors = [
        x if isinstance(x, Tensor) else ops.full((), x, dtype=dtype, device=device) for x in values
    ]
    is_uniform = all(tensor.shape == tensors[0].shape for tensor in tensors[1:])
    return tuple(tensors if is_uniform else ops.broadcast_tensors(*tensors))


def broadcast_shapes(*shapes: Any) -> Any:
    return broadcast_all(*(ops.zeros(()).expand(shape) for shape in shapes))[0].shape


def rightmost(value: Tensor, count: int) -> tuple[int, ...]:
    return tuple(range(value.ndim - count, value.ndim))


def sum_rightmost(value: Any, count: int) -> Any:
    return value.sum(rightmost(value, count)) if count > 0 else value


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities one epsilon away from 0 and 1."""
    eps = limits_of(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The logarithms of the clamped probabilities, or with `is_binary` those of their odds."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The softmax along the last axis, or with `is_binary` the sigmoid."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def times_log(weight: Tensor | float, logarithm: Tensor) -> Tensor:
    """Their product, in which 0 times an infinity is 0, and has a gradient of 0."""
    return ops.where(logarithm.isinf() & (weight == 0), 0, logarithm) * weight


def make_like(make: Callable[..., Tensor], size: Any, like: Tensor) -> Tensor:
    return make(size, dtype=like.dtype, device=like.device)


def open_uniform(shape: Any, like: Tensor) -> Tensor:
    """Uniform numbers in (0, 1): a 0 becomes half the step between the others."""
    return make_like(ops.rand, shape, like).clamp_min(limits_of(like.dtype).eps / 4)
