"""Converts between the names of element types, for programs that bind their own buffers."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from upslope.onnxruntime import InferenceSession, NodeArg, _errors, _types
from upslope.onnxruntime._refusals import placeholder

__all__ = ["TypeHelper"]

_BIND_DIRECTLY = "bind the buffers with IOBinding"
CudaSession = placeholder("CudaSession", _BIND_DIRECTLY)
GpuBinding = placeholder("GpuBinding", _BIND_DIRECTLY)
GpuBindingManager = placeholder("GpuBindingManager", _BIND_DIRECTLY)
IOBindingHelper = placeholder("IOBindingHelper", _BIND_DIRECTLY)


def _type_named(role: str, name: str, args: Iterable[NodeArg]) -> str:
    types = {arg.name: arg.type for arg in args}
    if name not in types:
        raise _errors.InvalidValue(str(_errors.unknown_name(role, name, types)))
    return types[name]


def _converted_types(session: InferenceSession, convert: Callable[[str], Any]) -> dict[str, Any]:
    return {arg.name: convert(arg.type) for arg in session.get_inputs() + session.get_outputs()}


def _lacks(library: str, kind: Any) -> Exception:
    return _errors.InvalidValue(f"{library} has no element type for {kind}")


class TypeHelper:
    """Converts between types such as "tensor(float)" and those of NumPy, PyTorch and ONNX.

    A type with no counterpart raises `ValueError`. Only the calls for PyTorch import it.
    """

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        """The type of the session's input of this name."""
        return _type_named("input", name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        """The type of the session's output of this name."""
        return _type_named("output", name, ort_session.get_outputs())

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        """Gives `numpy.float32` for "tensor(float)"."""
        if ort_type not in _types.DTYPE_NAMES or ort_type in _types.NARROW_TYPES:
            raise _lacks("NumPy", ort_type)
        return bool if ort_type == "tensor(bool)" else _types.dtype_of(ort_type).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        """Gives `torch.float32` for "tensor(float)"."""
        dtype = getattr(
            importlib.import_module("torch"), _types.DTYPE_NAMES.get(ort_type, ""), None
        )
        if dtype is None:
            raise _lacks("PyTorch", ort_type)
        return dtype

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        """Gives `onnx.TensorProto.FLOAT` for "tensor(float)"."""
        if ort_type not in _types.NUMBERS:
            raise _lacks("Upslope", ort_type)
        return _types.NUMBERS[ort_type]

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        """Gives `torch.float32` for `numpy.float32`."""
        dtype = getattr(importlib.import_module("torch"), np.dtype(numpy_type).name, None)
        if dtype is None:
            raise _lacks("PyTorch", numpy_type)
        return dtype

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        """Gives `numpy.float32` for `torch.float32`."""
        for kind, name in _types.DTYPE_NAMES.items():
            if str(torch_type) == f"torch.{name}":
                return TypeHelper.ort_type_to_numpy_type(kind)
        raise _lacks("Upslope", torch_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        """NumPy's type for each input and output, by name."""
        return _converted_types(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        """PyTorch's type for each input and output, by name."""
        return _converted_types(ort_session, TypeHelper.ort_type_to_torch_type)

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        """ONNX's number for the type of each input and output, by name."""
        return _converted_types(ort_session, TypeHelper.ort_type_to_onnx_type)
