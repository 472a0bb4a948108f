"""Functions that treat many parameters, or their gradients, as one vector."""

import math
from collections.abc import Iterable

from upslope import _core
from upslope._core import Error, Tensor
from upslope._operators import cat, stack, tensor
from upslope.nn._widening import narrowed, widened

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [grad.detach() for each in _listed(parameters) if (grad := each.grad) is not None]


def _wide_norm(tensors: list[Tensor], norm_type: float, error_if_nonfinite: bool) -> Tensor:
    order = float(norm_type)  # it may be "inf"
    total = stack([widened(each).norm(order) for each in tensors]).norm(order)
    if error_if_nonfinite and not math.isfinite(total):
        raise Error(f"the gradients' norm is {total.item()}, so they cannot be clipped")
    return total


def _clip(gradients: list[Tensor], max_norm: float, total: Tensor) -> None:
    if _core._is_jit_tracing():  # which cannot look at the norm
        factor = (float(max_norm) / (total + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factor)
    elif not (scale := float(max_norm) / (total.item() + 1e-6)) >= 1:
        for gradient in gradients:
            gradient.mul_(scale)


def get_total_norm(
    tensors: Tensors,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors, taken as one vector. The arguments are `clip_grad_norm_`'s."""
    if not (listed := [each.detach() for each in _listed(tensors)]):
        return tensor(0.0)
    return narrowed(_wide_norm(listed, norm_type, error_if_nonfinite), *listed)


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_`, for gradients whose joint norm is known to be `total_norm`."""
    _clip(_gradients(parameters), max_norm, widened(total_norm).detach())


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients in place, so that their joint norm is at most `max_norm`.

    Returns the norm that they had, taken as one vector. `norm_type` is its order, which may be
    infinite. With `error_if_nonfinite`, a norm that is NaN or infinite raises `Error`. `foreach`
    has no effect.
    """
    if not (gradients := _gradients(parameters)):
        return tensor(0.0)
    total = _wide_norm(gradients, norm_type, error_if_nonfinite)
    _clip(gradients, max_norm, total)
    return narrowed(total, *gradients)


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamps each element of the gradients, in place, to within `clip_value` of zero."""
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all the parameters in one vector, through which gradients flow."""
    return cat([parameter.flatten() for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """The inverse of `parameters_to_vector`: each parameter's `data` becomes a part of `vec`."""
    listed, start = _listed(parameters), 0
    needed = sum(each.numel() for each in listed)
    if vec.ndim != 1 or len(vec) < needed:
        raise Error(f"these parameters need a vector of {needed}, not {list(vec.shape)}")
    for parameter in listed:
        parameter.data = vec.detach()[start : start + parameter.numel()].view(parameter.shape)
        start += parameter.numel()
