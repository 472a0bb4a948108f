"""OrtValue, which holds an input or an output between runs."""

import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from upslope.onnxruntime import _errors, _types
from upslope.onnxruntime._refusals import RefusesByName, refusal

_USE_HOST_MEMORY = 'keep the data on "cpu": a session on a GPU copies it there and back'


def require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise _errors.NotImplemented(refusal(f"buffers on {device_type!r}", _USE_HOST_MEMORY))


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise _errors.InvalidValue(f"the shape {shape!r} is not a list of integers") from None
    if sizes and min(sizes) < 0:
        raise _errors.InvalidValue(f"the shape {list(sizes)} has a negative size")
    return sizes


def array_at(
    address: int, element_type: Any, shape: Sequence[int], owner: Any = None
) -> NDArray[Any]:
    """A writable view of the caller's memory. The view keeps `owner` alive."""
    dtype, sizes = _types.buffer_dtype(element_type), _checked_shape(shape)
    count = math.prod(sizes)
    if count == 0:
        return np.empty(sizes, dtype)
    if not address or address < 0:
        raise _errors.InvalidValue(f"buffer_ptr is {address}, which is not the address of a buffer")
    memory = {"data": (int(address), False), "shape": (count * dtype.itemsize,), "typestr": "|u1"}
    source = SimpleNamespace(__array_interface__=memory, owner=owner)
    return np.asarray(source).view(dtype).reshape(sizes)


class OrtValue(RefusesByName):
    """A tensor in host memory, or a sequence or an absent optional that a run returned.

    Make one with `ortvalue_from_numpy`, `ortvalue_from_shape_and_type` or `from_dlpack`.
    """

    _refused: ClassVar = {"as_sparse_tensor": "use dense tensors"}

    _content: Any  # an array, a list of them or None
    _type: str

    @classmethod
    def _of(cls, content: Any, kind: str = "") -> "OrtValue":
        value = cls()
        value._content, value._type = content, kind or _types.type_of(content.dtype)
        return value

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """Shares the array's memory if it is contiguous, and otherwise copies it."""
        require_host(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise _errors.InvalidArgument(
                f"a NumPy array is needed, not {type(numpy_obj).__name__}"
            )
        return cls._of(np.asanyarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> "OrtValue":
        """Reads the array's bits as a type of the same width, such as uint16 as bfloat16."""
        dtype = _types.buffer_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise _errors.InvalidArgument(
                f"an array of {data.dtype} cannot be read as {dtype}: their widths differ"
            )
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """A new tensor of zeros. `element_type` is a NumPy type, or ONNX's number for one."""
        require_host(device_type)
        return cls._of(np.zeros(_checked_shape(shape), _types.buffer_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of a contiguous tensor on the CPU, such as one of PyTorch's."""
        if not hasattr(data, "__dlpack__"):
            raise _errors.InvalidArgument(
                f"a tensor with a __dlpack__ method is needed, not {type(data).__name__}"
            )
        if data.__dlpack_device__()[0] != 1:  # kDLCPU
            require_host(str(getattr(data, "device", "a GPU")))
        array = np.from_dlpack(data)
        if not array.flags.c_contiguous:
            raise _errors.InvalidArgument("the tensor is not contiguous; pass a contiguous copy")
        if array.flags.writeable or isinstance(data, np.ndarray):
            return cls._of(data if isinstance(data, np.ndarray) else array)
        # NumPy marks memory read-only if its owner speaks a DLPack too old to say.
        return cls._of(array_at(array.ctypes.data, array.dtype, array.shape, owner=array))

    def numpy(self) -> NDArray[Any]:
        """The tensor as an array that shares its memory."""
        if not isinstance(self._content, np.ndarray):
            holds = "nothing" if self._content is None else "a sequence"
            raise _errors.InvalidArgument(
                f"this OrtValue holds {holds}, not a tensor; InferenceSession.run returns such "
                "outputs as lists and None"
            )
        return self._content

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def data_ptr(self) -> int:
        """The address of the tensor's first element."""
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def shape(self) -> list[int]:
        """The size of each of the tensor's axes."""
        return list(self.numpy().shape)

    def data_type(self) -> str:
        """The type, as in "tensor(float)"."""
        return self._type

    def element_type(self) -> int:
        """ONNX's number for the type of the elements."""
        return _types.NUMBERS[_types.tensor_type_in(self._type)]

    def tensor_size_in_bytes(self) -> int:
        """The size of the tensor's memory."""
        return self.numpy().nbytes

    def has_value(self) -> bool:
        """False for an absent optional."""
        return self._content is not None

    def is_tensor(self) -> bool:
        """Whether it holds one tensor."""
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it holds a sequence of tensors."""
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        """Always False."""
        return False

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Copies in as many elements as the tensor has, of the same type. Its address stays."""
        source, target = np.asarray(data), self.numpy()
        if source.dtype != target.dtype or source.size != target.size:
            raise _errors.InvalidArgument(
                f"cannot copy {source.dtype} {list(source.shape)} into an OrtValue of "
                f"{target.dtype} {list(target.shape)}"
            )
        target[...] = source.reshape(target.shape)


def value_of_output(content: Any, kind: str) -> OrtValue:
    """Narrows an output that came in a wider type, so that it can be fed to the next run."""
    if content is not None:
        kind = kind.removeprefix("optional(")[:-1] if kind.startswith("optional(") else kind
        if kind in _types.NARROW_TYPES:
            content = content.astype(_types.dtype_of(kind), copy=False)
    return OrtValue._of(content, kind)


def checked_value(value: OrtValue, name: str) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise _errors.InvalidArgument(
            f"{name!r} needs an OrtValue, not {type(value).__name__}; "
            "make one with OrtValue.ortvalue_from_numpy"
        )
    return value
