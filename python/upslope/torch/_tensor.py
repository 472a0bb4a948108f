"""What PyTorch's `Tensor` has and Upslope's leaves out, apart from operators."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import upslope as up
from upslope import _core
from upslope._core import DType, Error, Size, Tensor
from upslope._missing import MissingAttribute
from upslope.torch import _formats, _keywords, _tv_tensors, _types  # noqa: F401
from upslope.torch._extend import extends, method
from upslope.torch._formats import *  # noqa: F403
from upslope.torch._types import *  # noqa: F403

__all__ = [
    *_formats.__all__,
    *_types.__all__,
    "asarray",
    "conj",
    "empty_strided",
    "frombuffer",
    "is_complex",
    "is_inference_mode_enabled",
    "is_nonzero",
    "is_signed",
    "is_tensor",
    "logspace",
    "real",
    "scalar_tensor",
    "set_printoptions",
]

_construct, _is_contiguous, _numpy, _repr = (
    Tensor.__init__,
    Tensor.is_contiguous,
    Tensor.numpy,
    Tensor.__repr__,
)
_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"precision": 4, "threshold": math.inf},
}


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


@method
def is_signed(input: Tensor) -> bool:
    """Whether its type has negative numbers."""
    return not input.dtype.name.startswith(("uint", "bool"))


@method
def is_nonzero(input: Tensor) -> bool:
    """Whether its only element is not 0."""
    return bool(input)


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return bool(getattr(up.inference_mode._state, "modes", [])[-1:] == [True])


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors are shown. `sci_mode=False` forbids exponents; True cannot force them."""
    options: dict[str, Any] = _core._print_options
    if profile is not None:
        options.clear()
        options.update(_PROFILES[profile])
    given = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "max_line_width": linewidth,
    }
    options.update({key: value for key, value in given.items() if value is not None})
    options["suppress_small"] = sci_mode is False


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


class _Storage(NamedTuple):
    """What libraries ask of a storage, to find the tensors that share memory."""

    address: int
    bytes: int
    item_size: int
    device: str

    def data_ptr(self) -> int:
        return 0 if self.device == "meta" else self.address

    def nbytes(self) -> int:
        return self.bytes

    __sizeof__ = nbytes

    def size(self) -> int:
        return self.bytes // self.item_size


def _is_on(kind: str) -> property:
    return property(lambda self: self.device.type == kind)


def _refuse_overrides(self: Tensor, *args: Any, **kwargs: Any) -> None:
    raise Error(
        f"{type(self).__name__} defines __torch_function__, which Upslope never calls; "
        "use a plain tensor"
    )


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

    def __init_subclass__(cls: Any) -> None:
        if isinstance(vars(cls).get("__torch_function__"), classmethod) and not _tv_tensors.adopt(cls):
            cls.__init__ = _refuse_overrides

    def __getattr__(self: Any, name: str) -> Any:
        raise MissingAttribute("Tensor", name, lambda: dir(Tensor))

    def __contains__(self: Any, element: Any) -> bool:
        return bool((self == element).any())

    def __reversed__(self: Any) -> Any:
        return self.flip(0)

    @staticmethod
    def _make_subclass(cls: Any, data: Tensor, require_grad: bool = False) -> Any:
        instance = Tensor.__new__(cls)
        if cls.__init__ is _refuse_overrides:
            _refuse_overrides(instance)
        _construct(instance, data, requires_grad=require_grad)
        return instance

    def as_subclass(self: Any, cls: type) -> Any:
        if self.requires_grad and up.is_grad_enabled():
            raise Error("as_subclass: the result would lose its history; detach the tensor first")
        return _Additions._make_subclass(cls, self)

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

    def untyped_storage(self: Any) -> _Storage:
        return _Storage(*_core._storage_of(self)[:2], 1, self.device)

    def storage(self: Any) -> _Storage:
        return _Storage(*_core._storage_of(self)[:2], self.element_size(), self.device)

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
        count, elements = math.prod(shape), self.detach().reshape(-1)
        if count > len(elements):
            elements = up.cat([elements, elements.new_zeros(count - len(elements))])
        return self.set_(elements[:count].view(shape))

    def resize_as_(self: Any, the_template: Tensor) -> Any:
        return self.resize_(the_template.shape)


@extends(DType)
class _TypeAdditions:
    is_complex = False
    is_signed = property(lambda self: not self.name.startswith(("uint", "bool")))


def _with_factor_first(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The older `addcdiv(x, value, a, b)`, where Upslope's own takes the value last."""
    if len(args) == 4:
        return operator(args[0], *args[2:], args[1], **kwargs)
    return operator(*args, **kwargs)


def present_as_torch() -> None:
    """Follows PyTorch where Upslope's released behaviour differs, once it has PyTorch's name."""
    construct = _Additions.__init__

    @extends(Tensor)
    class _AsTorch:
        def __init__(self: Any, *args: Any, **options: Any) -> None:
            if len(args) == 1 and isinstance(args[0], np.ndarray):
                options.setdefault("dtype", up.get_default_dtype())
            construct(self, *args, **options)

        def __repr__(self: Any) -> str:
            return _repr(self).replace("dtype=upslope.", "dtype=torch.")

    setattr(DType, "__repr__", lambda self: f"torch.{self.name}")  # noqa: B010
    setattr(Size, "__repr__", lambda self: f"torch.Size({list(self)})")  # noqa: B010
    Tensor.__module__ = "torch"  # by which libraries such as opt_einsum choose their functions
    Tensor._unpack_nested_lists(True)
    setattr(Tensor, "data", property(_core._unchecked_alias, vars(Tensor)["data"].fset))  # noqa: B010
    for name in ("addcdiv", "addcdiv_"):
        up.ops.register_function(name, functools.partial(_with_factor_first, getattr(Tensor, name)))
