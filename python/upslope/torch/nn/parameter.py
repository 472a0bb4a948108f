"""`torch.nn.parameter`."""

import functools
from typing import Any

from upslope._core import DType, Tensor
from upslope._operators import empty
from upslope.nn import Buffer, Parameter
from upslope.torch._extend import extends

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]
_construct = Parameter.__init__


# PyTorch makes a parameter in `__new__`, so that is what its subclasses override.
def _new(cls: Any, *args: Any, **kwargs: Any) -> Any:
    parameter = Tensor.__new__(cls)
    if cls.__new__ is not _new:
        _construct(parameter, *args, **kwargs)
    return parameter


@functools.wraps(_construct)
def _init(self: Any, *args: Any, **kwargs: Any) -> None:
    if self.__new__ is _new:
        _construct(self, *args, **kwargs)


@extends(Parameter)
class _Parameter:
    __new__, __init__ = staticmethod(_new), _init


class UninitializedTensorMixin:
    """A tensor of a lazy module. It is empty until `materialize` gives it a shape."""

    cls_to_become: type

    def __init__(
        self,
        requires_grad: bool | None = None,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        construct: Any = super().__init__
        construct(empty(0, device=device, dtype=dtype))
        if requires_grad is not None:
            self.requires_grad = requires_grad

    def materialize(
        self: Any, shape: Any, device: str | None = None, dtype: DType | None = None
    ) -> None:
        """Makes it an ordinary parameter or buffer of that shape, as the same object."""
        self.data = self.new_zeros(shape, device=device, dtype=dtype)
        self.__class__ = self.cls_to_become


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A `Parameter` whose shape is not yet known."""

    cls_to_become = Parameter


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A `Buffer` whose shape is not yet known."""

    cls_to_become = Buffer


def is_lazy(param: object) -> bool:
    """Whether it is a parameter or buffer whose shape is not yet known."""
    return isinstance(param, UninitializedTensorMixin)
