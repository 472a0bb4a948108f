"""Element types, as ONNX numbers them, ONNX Runtime names them and NumPy has them."""

import functools
import importlib
from typing import Any

import numpy as np

from upslope.onnxruntime import _errors

# By ONNX Runtime's name: the number in TensorProto, and the name in NumPy or ml_dtypes.
_PLAIN = {
    "float": (1, "float32"),
    "uint8": (2, "uint8"),
    "int8": (3, "int8"),
    "uint16": (4, "uint16"),
    "int16": (5, "int16"),
    "int32": (6, "int32"),
    "int64": (7, "int64"),
    "bool": (9, "bool"),
    "float16": (10, "float16"),
    "double": (11, "float64"),
    "uint32": (12, "uint32"),
    "uint64": (13, "uint64"),
}
# NumPy lacks these, so a run returns them in a wider type.
_NARROW = {
    "bfloat16": (16, "bfloat16"),
    "float8e4m3fn": (17, "float8_e4m3fn"),
    "float8e4m3fnuz": (18, "float8_e4m3fnuz"),
    "float8e5m2": (19, "float8_e5m2"),
    "float8e5m2fnuz": (20, "float8_e5m2fnuz"),
    "uint4": (21, "uint4"),
    "int4": (22, "int4"),
    "float4e2m1": (23, "float4_e2m1fn"),
    "float8e8m0": (24, "float8_e8m0fnu"),
    "uint2": (25, "uint2"),
    "int2": (26, "int2"),
}
_ALL = {f"tensor({name})": facts for name, facts in (_PLAIN | _NARROW).items()}

NUMBERS = {kind: number for kind, (number, _) in _ALL.items()}
DTYPE_NAMES = {kind: name for kind, (_, name) in _ALL.items()}
NARROW_TYPES = {f"tensor({name})" for name in _NARROW}
FLOAT8 = "tensor(float8e4m3fn)"  # the only narrow type that ONNX Runtime's `run` returns
_BY_NUMBER = {number: kind for kind, number in NUMBERS.items()}
_BY_DTYPE_NAME = {name: kind for kind, name in DTYPE_NAMES.items()}
# ONNX Runtime packs several of these into a byte, and ml_dtypes does not.
_PACKED = {"uint4", "int4", "float4_e2m1fn", "uint2", "int2"}


def tensor_type_in(kind: str) -> str:
    """Turns "optional(seq(tensor(float)))" into "tensor(float)"."""
    return kind[kind.index("tensor(") : kind.index(")") + 1]


@functools.cache
def type_of(dtype: Any) -> str:
    """Returns "tensor(float)" for float32, given as a dtype or by name."""
    if str(dtype) not in _BY_DTYPE_NAME:
        raise _errors.NotImplemented(f"Upslope has no tensors of {dtype}")
    return _BY_DTYPE_NAME[str(dtype)]


@functools.cache
def dtype_of(kind: str) -> np.dtype[Any]:
    """Returns float32 for "tensor(float)"."""
    if kind not in DTYPE_NAMES:
        raise _errors.NotImplemented(f"Upslope has no values of the type {kind}")
    if kind not in NARROW_TYPES:
        return np.dtype(DTYPE_NAMES[kind])
    try:
        dtype: np.dtype[Any] = np.dtype(
            getattr(importlib.import_module("ml_dtypes"), DTYPE_NAMES[kind])
        )
    except (ImportError, AttributeError):
        message = f"NumPy has no type for {kind}; run `pip install --upgrade ml_dtypes`"
        raise _errors.NotImplemented(message) from None
    return dtype


@functools.cache
def buffer_dtype(element_type: Any) -> np.dtype[Any]:
    """The dtype of memory that a caller describes by a NumPy type or by ONNX's number for one."""
    if element_type is None:  # which NumPy would read as float64
        raise _errors.InvalidValue("element_type must be a NumPy type or ONNX's number for one")
    if not isinstance(element_type, int):
        dtype = dtype_of(type_of(np.dtype(element_type)))
    elif element_type in _BY_NUMBER:
        dtype = dtype_of(_BY_NUMBER[element_type])
    else:
        raise _errors.NotImplemented(f"Upslope has no tensors of ONNX's type {element_type}")
    if dtype.name in _PACKED:
        raise _errors.NotImplemented(
            f"Upslope takes no packed buffers of {dtype}; pass an array of ml_dtypes.{dtype}"
        )
    return dtype
