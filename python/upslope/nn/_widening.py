"""Computing on 16-bit floats in float32, for the formulas that are written in Python."""

from upslope import _operators as ops
from upslope._core import Tensor


def widened(x: Tensor) -> Tensor:
    """16-bit floats are computed in float32, and rounded once at the end."""
    x = x if isinstance(x, Tensor) else ops.as_tensor(x)
    return x.float() if x.is_floating_point() and x.element_size() == 2 else x


def narrowed(result: Tensor, *operands: Tensor) -> Tensor:
    """Undoes `widened`, unless an operand with axes was wider to begin with."""
    first, *others = map(ops.as_tensor, operands)
    if not first.is_floating_point() or first.element_size() != 2:
        return result
    is_mixed = any(x.ndim and x.is_floating_point() and x.dtype != first.dtype for x in others)
    return result if is_mixed else result.to(first.dtype)
