"""What PyTorch's `Tensor` has and Upslope's leaves out, apart from operators."""

import math
from typing import Any, NamedTuple

import numpy as np

import upslope as up
from upslope import _core
from upslope._core import DType, Error, Size, Tensor
from upslope._missing import MissingAttribute
from upslope.torch import _formats, _keywords, _subclassing, _types  # noqa: F401
from upslope.torch._extend import extends, method

__all__ = [
    "adjoint",
    "conj",
    "is_complex",
    "is_nonzero",
    "is_signed",
    "is_storage",
    "is_tensor",
    "isreal",
    "real",
]

_construct, _is_contiguous, _numpy = Tensor.__init__, Tensor.is_contiguous, Tensor.numpy


def is_tensor(obj: object) -> bool:
    """Whether the object is a `Tensor`."""
    return isinstance(obj, Tensor)


@method
def is_complex(input: Tensor) -> bool:
    """False, since there are no complex tensors."""
    return False


@method
def conj(input: Tensor) -> Tensor:
    """The tensor itself, since it is real."""
    return input


def real(input: Tensor) -> Tensor:
    """The tensor itself, since it is real."""
    return input


def _has_sign(dtype: DType) -> bool:
    return not dtype.name.startswith(("uint", "bool"))


@method
def is_signed(input: Tensor) -> bool:
    """Whether its type has negative numbers."""
    return _has_sign(input.dtype)


@method
def isreal(input: Tensor) -> Tensor:
    """True for each element."""
    return up.ones_like(input, dtype=up.bool)


@method
def adjoint(input: Tensor) -> Tensor:
    """A view with the last two axes swapped."""
    return input.mT


@method
def is_nonzero(input: Tensor) -> bool:
    """Whether its only element is not 0."""
    return bool(input)


class StorageInfo(NamedTuple):
    """What libraries ask of a storage, to find the tensors that share memory."""

    address: int
    bytes: int
    item_size: int
    device: str

    def data_ptr(self) -> int:
        return 0 if self.device == "meta" else self.address

    def nbytes(self) -> int:
        return self.bytes

    def __sizeof__(self) -> int:
        return self.bytes

    def size(self) -> int:
        return self.bytes // self.item_size


def is_storage(obj: object) -> bool:
    """Whether it is what a tensor's `storage` gives."""
    return isinstance(obj, StorageInfo)


def _is_on(kind: str) -> property:
    return property(lambda self: self.device.type == kind)


@extends(Tensor)
class _Additions:
    is_cpu, is_cuda, is_meta, is_mps, is_xpu = map(_is_on, ["cpu", "cuda", "meta", "mps", "xpu"])
    is_sparse = is_sparse_csr = is_nested = is_quantized = is_mkldnn = is_xla = False
    layout = _formats.strided
    real = property(conj)
    H, mH = property(Tensor.t), Tensor.mT
    itemsize = property(Tensor.element_size)
    nbytes = property(lambda self: self.numel() * self.element_size())
    _base = property(_core._base_of)
    nelement, ndimension = Tensor.numel, Tensor.dim
    pin_memory = resolve_conj = resolve_neg = to_dense = conj
    is_pinned = is_shared = is_conj = is_neg = is_inference = is_complex

    def __init__(self: Any, *args: Any, **options: Any) -> None:
        is_legacy = not args or isinstance(args[0], int | np.integer | Size)
        if is_legacy and "data" not in options:
            args = (_types.from_sizes_or_data(args, up.get_default_dtype(), options.get("device")),)
        _construct(self, *args, **options)

    def __getattr__(self: Any, name: str) -> Any:
        raise MissingAttribute("Tensor", name, lambda: dir(Tensor))

    def __contains__(self: Any, element: Any) -> bool:
        return bool((self == element).any())

    def __reversed__(self: Any) -> Any:
        return self.flip(0)

    def new(self: Any, *args: Any, device: str | None = None) -> Tensor:
        return _types.from_sizes_or_data(args, self.dtype, device or self.device)

    def char(self: Any) -> Any:
        return self.to(up.int8)

    def get_device(self: Any) -> int:
        return -1 if self.device.index is None else int(self.device.index)

    def is_contiguous(self: Any, memory_format: Any = None) -> bool:
        if memory_format is None:
            return _is_contiguous(self)
        return _formats.has_memory_format(self, memory_format)

    def numpy(self: Any, *, force: bool = False) -> Any:
        return _numpy(self)

    def storage_offset(self: Any) -> int:
        return _core._storage_of(self)[2]

    def untyped_storage(self: Any) -> StorageInfo:
        return StorageInfo(*_core._storage_of(self)[:2], 1, self.device)

    def storage(self: Any) -> StorageInfo:
        return StorageInfo(*_core._storage_of(self)[:2], self.element_size(), self.device)

    def record_stream(self: Any, stream: object) -> None:
        """All of a device's work is on one stream, so there is nothing to wait for."""

    def share_memory_(self: Any) -> Any:
        raise Error("share_memory_: processes cannot share a tensor; use torch.distributed")

    def set_(self: Any, source: Tensor | None = None) -> Any:
        self.data = self.new_empty(0) if source is None else source
        return self

    def resize_(self: Any, *sizes: Any) -> Any:
        """Keeps the first elements, in row-major order."""
        shape = sizes[0] if len(sizes) == 1 and hasattr(sizes[0], "__len__") else sizes
        if tuple(shape) == self.shape:
            return self
        if not self.is_contiguous():
            raise Error("resize_: the elements are not in row-major order; call contiguous() first")
        count, elements = math.prod(shape), self.detach().reshape(-1)
        if count > len(elements):
            elements = up.cat([elements, elements.new_zeros(count - len(elements))])
        return self.set_(elements[:count].view(shape))

    def resize(self: Any, *sizes: int) -> Any:
        return self.reshape(*sizes)

    def apply_(self: Any, callable: Any) -> Any:
        results = [callable(value) for value in self.flatten().tolist()]
        return self.copy_(up.tensor(results, self.dtype).view(self.shape))

    def _is_view(self: Any) -> bool:
        return self._base is not None

    def resize_as_(self: Any, the_template: Tensor) -> Any:
        return self.resize_(the_template.shape)


@extends(DType)
class _TypeAdditions:
    is_complex = False
    is_signed = property(_has_sign)
