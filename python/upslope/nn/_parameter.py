"""The tensors that a module registers when they are assigned to it."""

from typing import Any

from upslope._core import Tensor
from upslope._operators import empty


def _rebuild(kind: type[Tensor], data: Tensor, requires_grad: bool) -> Tensor:
    """Passes by the constructor of a subclass, which may take any arguments."""
    tensor = Tensor.__new__(kind)
    Tensor.__init__(tensor, data, requires_grad=requires_grad)
    return tensor


def _reduce(tensor: Tensor) -> tuple[Any, ...]:
    return _rebuild, (type(tensor), tensor.detach(), tensor.requires_grad), vars(tensor)


class Parameter(Tensor):
    """A tensor that becomes one of a `Module`'s parameters when it is assigned as an attribute.

    It shares the memory of `data`, and has no history. With no `data` it is empty.
    """

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        super().__init__(empty(0) if data is None else data, requires_grad=requires_grad)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce(self)

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class Buffer(Tensor):
    """A tensor that becomes one of a `Module`'s buffers when it is assigned as an attribute.

    It shares the memory of `data`. It is in `state_dict` only if it is `persistent`.
    """

    # Only the exceptions have an attribute, since jit watches a tensor with any more closely.
    persistent = True

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        data = empty(0) if data is None else data
        super().__init__(data, requires_grad=data.requires_grad)
        if not persistent:
            self.persistent = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce(self)
