"""Gradient clipping."""

import math
from collections.abc import Iterable

from upslope import _core
from upslope._core import Error, Tensor
from upslope._operators import stack, tensor
from upslope.nn._widening import narrowed, widened

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [parameter.grad.detach() for parameter in listed if parameter.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scales the gradients in place, so that their joint norm is at most `max_norm`.

    Returns the norm that they had, taken as one vector. `norm_type` is its order, which may be
    infinite. With `error_if_nonfinite`, a norm that is NaN or infinite raises `Error`.
    """
    gradients = _gradients(parameters)
    if not gradients:
        return tensor(0.0)
    order = float(norm_type)  # it may be "inf"
    total = stack([widened(gradient).norm(order) for gradient in gradients]).norm(order)
    if error_if_nonfinite and not math.isfinite(total):
        raise Error(f"the gradients' norm is {total.item()}, so they cannot be clipped")
    if _core._is_jit_tracing():  # which cannot look at the norm
        factor = (float(max_norm) / (total + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factor)
    elif not (scale := float(max_norm) / (total.item() + 1e-6)) >= 1:
        for gradient in gradients:
            gradient.mul_(scale)
    return narrowed(total, *gradients)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clamps each element of the gradients, in place, to within `clip_value` of zero."""
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)
