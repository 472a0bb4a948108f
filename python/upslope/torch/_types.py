"""`LongTensor` and its kin, `Variable`, and the rules of type promotion."""

import warnings
from typing import Any

import upslope as up
from upslope import _core
from upslope._core import DType, Error, Size, Tensor

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "Variable",
    "can_cast",
    "promote_types",
    "result_type",
    "set_default_tensor_type",
]


def from_sizes_or_data(args: tuple[Any, ...], dtype: DType, device: str | None) -> Tensor:
    """The older constructors take sizes, as `Tensor(2, 3)` does, or data."""
    if len(args) == 1 and isinstance(args[0], Tensor):
        return args[0].to(device, dtype)
    if len(args) == 1 and not isinstance(args[0], Size) and hasattr(args[0], "__len__"):
        return up.as_tensor(args[0], dtype, device)
    return up.empty(*(args or (0,)), dtype=dtype, device=device)


class _TensorType(type):
    """A class that makes, and counts as its instances, the plain tensors of a type and device."""

    dtype: DType
    is_cuda: bool

    def __call__(cls, *args: Any, device: str | None = None) -> Tensor:
        return from_sizes_or_data(args, cls.dtype, device or ("cuda" if cls.is_cuda else "cpu"))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and _type_name_of(value) == repr(cls)

    def __repr__(cls) -> str:
        return f"torch.{'cuda.' if cls.is_cuda else ''}{cls.__name__}"


_TYPES: dict[str, _TensorType] = {}
_NAMES: dict[DType, str] = {}


def tensor_type(name: str, dtype: DType, is_cuda: bool = False) -> Any:
    doc = f"Makes a {dtype.name} tensor from sizes or from data."
    kind = _TensorType(name, (), {"dtype": dtype, "is_cuda": is_cuda, "__doc__": doc})
    _NAMES[dtype] = name
    return _TYPES.setdefault(repr(kind), kind)


BFloat16Tensor = tensor_type("BFloat16Tensor", up.bfloat16)
BoolTensor = tensor_type("BoolTensor", up.bool)
ByteTensor = tensor_type("ByteTensor", up.uint8)
CharTensor = tensor_type("CharTensor", up.int8)
DoubleTensor = tensor_type("DoubleTensor", up.float64)
FloatTensor = tensor_type("FloatTensor", up.float32)
HalfTensor = tensor_type("HalfTensor", up.float16)
IntTensor = tensor_type("IntTensor", up.int32)
LongTensor = tensor_type("LongTensor", up.int64)
ShortTensor = tensor_type("ShortTensor", up.int16)
CUDA_TYPES = {name: tensor_type(name, dtype, True) for dtype, name in _NAMES.items()}


def _type_name_of(x: Tensor) -> str:
    place = "" if x.device == "cpu" else f"{x.device.type}."
    return f"torch.{place}{_NAMES.get(x.dtype, x.dtype.name)}"


def _type_named(name: Any) -> _TensorType:
    if str(name) not in _TYPES:
        raise Error(f"{name!r} is neither a dtype nor a tensor type such as torch.FloatTensor")
    return _TYPES[str(name)]


def convert_by_type_name(x: Tensor, dtype: Any = None) -> Any:
    """`x.type()` names the tensor's type, and `x.type(torch.LongTensor)` converts it."""
    if dtype is None:
        return _type_name_of(x)
    if dtype is Tensor or isinstance(dtype, DType):
        return x.to(up.get_default_dtype() if dtype is Tensor else dtype)
    kind = _type_named(dtype)
    return x.to("cuda" if kind.is_cuda else "cpu", kind.dtype)


def set_default_tensor_type(t: Any) -> None:
    """Sets the default type and device to those of a class such as `DoubleTensor`."""
    kind = _type_named(t)
    up.set_default_dtype(kind.dtype)
    up.set_default_device("cuda" if kind.is_cuda else None)


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        if volatile:
            warnings.warn("volatile has no effect, as in PyTorch; use no_grad", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_VariableType):
    """The older name of `Tensor`. `Variable(x, requires_grad)` is a new leaf over x's memory."""


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest type that holds the values of both."""
    return _core._promote(type1, type2)


def result_type(tensor1: Any, tensor2: Any) -> DType:
    """The type of the sum of two tensors or numbers."""
    stand_ins = [
        up.zeros((1,) * min(x.ndim, 1), dtype=x.dtype, device="cpu") if isinstance(x, Tensor) else x
        for x in (tensor1, tensor2)
    ]
    return up.where(True, *stand_ins).dtype


def can_cast(from_: DType, to: DType) -> bool:
    """Whether that type may hold such a result. Integers hold no floats, and bool neither."""
    return (from_.is_floating_point, from_ != up.bool) <= (to.is_floating_point, to != up.bool)
