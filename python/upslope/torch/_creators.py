"""The rarer ways to make a tensor."""

from typing import Any

import numpy as np

import upslope as up
from upslope._core import DType, Error, Tensor

__all__ = ["asarray", "empty_strided", "frombuffer", "logspace", "scalar_tensor"]


def scalar_tensor(s: float, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """A 0-d tensor, by default of the default floating type."""
    return up.full((), s, dtype=dtype or up.get_default_dtype(), **options)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    powers = base ** up.linspace(start, end, steps, dtype=up.float64, device="cpu")
    return up.tensor(powers, dtype or up.get_default_dtype(), device, requires_grad)


def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """As `as_tensor`. `copy` demands a copy, or with False forbids one."""
    result = up.as_tensor(obj, dtype, device)
    if copy is False and result.data_ptr() != up.as_tensor(obj).data_ptr():
        raise ValueError("asarray: this type or device needs a copy; leave out copy=False")
    result = result.clone() if copy else result
    return result if requires_grad is None else result.requires_grad_(requires_grad)


def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A tensor with one axis over a buffer's memory."""
    words = np.frombuffer(buffer, np.int16 if dtype == up.bfloat16 else dtype.name, count, offset)
    result = up.from_numpy(words)
    return (result.view(dtype) if dtype == up.bfloat16 else result).requires_grad_(requires_grad)  # type: ignore[call-overload,unused-ignore]


def empty_strided(size: Any, stride: Any, *, requires_grad: bool = False, **options: Any) -> Tensor:
    """As `empty`, with the axes in the order of the strides, which must leave no gaps."""
    order = sorted(range(len(size)), key=lambda axis: -stride[axis])
    result = up.empty([size[axis] for axis in order], **options).permute(np.argsort(order).tolist())
    if result.numel() and any(
        n > 1 and a != b for n, a, b in zip(size, stride, result.stride(), strict=True)
    ):
        raise Error(f"empty_strided: the strides {stride} leave gaps or overlap; slice or expand")
    return result.detach().requires_grad_(requires_grad)
