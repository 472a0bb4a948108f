"""Data buffers, tensor descriptions and element types."""

import ctypes
from collections.abc import Sequence

from acl._library import (
    Handle,
    call,
    call_with_output,
    handle,
    int32,
    int64,
    number,
    refuse,
    report_tutorial_form,
    status,
    string,
    text,
)
from acl._library import size as size_t


def create_data_buffer(data: Handle, size: int | None = None) -> int:
    """Returns a buffer that refers to `size` bytes at `data`, or 0 (`aclCreateDataBuffer`).

    Leaving out the size is a tutorial form: the buffer then reaches to the end of the allocation.
    """
    if size is None:
        report_tutorial_form("acl.create_data_buffer without a size", "give the size")
        size = number("upslopeAclBytesLeft", handle(data))
        if size == 0:
            refuse("aclCreateDataBuffer", "the address is not from acl.rt.malloc; give the size")
            return 0
    return number("aclCreateDataBuffer", handle(data), size_t(size))


def destroy_data_buffer(data_buffer: Handle) -> int:
    """Destroys the buffer, but does not free its memory (`aclDestroyDataBuffer`)."""
    return status("aclDestroyDataBuffer", handle(data_buffer))


def update_data_buffer(data_buffer: Handle, data: Handle, size: int) -> int:
    """Points the buffer at other memory (`aclUpdateDataBuffer`)."""
    return status("aclUpdateDataBuffer", handle(data_buffer), handle(data), size_t(size))


def get_data_buffer_addr(data_buffer: Handle) -> int:
    """The address of the buffer's memory (`aclGetDataBufferAddr`)."""
    return number("aclGetDataBufferAddr", handle(data_buffer))


def get_data_buffer_size(data_buffer: Handle) -> int:
    """The size of the buffer's memory, in bytes (`aclGetDataBufferSizeV2`)."""
    return number("aclGetDataBufferSizeV2", handle(data_buffer))


get_data_buffer_size_v2 = get_data_buffer_size


def create_tensor_desc(data_type: int, dims: Sequence[int], format: int) -> int:
    """Returns a description of a tensor's type, shape and layout, or 0 (`aclCreateTensorDesc`)."""
    sizes = (ctypes.c_int64 * len(dims))(*map(int64, dims))
    return number("aclCreateTensorDesc", int32(data_type), len(dims), sizes, int32(format))


def destroy_tensor_desc(desc: Handle) -> None:
    """Destroys a description from `create_tensor_desc` (`aclDestroyTensorDesc`)."""
    call("aclDestroyTensorDesc", None, handle(desc))


def set_tensor_desc_name(desc: Handle, name: str) -> None:
    """Names the tensor that is described (`aclSetTensorDescName`)."""
    call("aclSetTensorDescName", None, handle(desc), text(name))


def get_tensor_desc_name(desc: Handle) -> str:
    """The tensor's name, or "" if it has none (`aclGetTensorDescName`)."""
    return string("aclGetTensorDescName", handle(desc))


def get_tensor_desc_type(desc: Handle) -> int:
    """The element type, as an `aclDataType` number: 0 is float32 (`aclGetTensorDescType`)."""
    return status("aclGetTensorDescType", handle(desc))


def get_tensor_desc_format(desc: Handle) -> int:
    """The layout, as an `aclFormat` number: 0 is NCHW (`aclGetTensorDescFormat`)."""
    return status("aclGetTensorDescFormat", handle(desc))


def get_tensor_desc_size(desc: Handle) -> int:
    """The tensor's size in bytes, or 0 if an axis has no fixed size (`aclGetTensorDescSize`)."""
    return number("aclGetTensorDescSize", handle(desc))


def get_tensor_desc_element_count(desc: Handle) -> int:
    """The product of the sizes, or 0 if one is not fixed (`aclGetTensorDescElementCount`)."""
    return number("aclGetTensorDescElementCount", handle(desc))


def get_tensor_desc_num_dims(desc: Handle) -> int:
    """The number of axes (`aclGetTensorDescNumDims`)."""
    return number("aclGetTensorDescNumDims", handle(desc))


def get_tensor_desc_dim(desc: Handle, index: int) -> int:
    """The size of axis `index`, or -1 if there is no such axis (`aclGetTensorDescDim`)."""
    return int(call("aclGetTensorDescDim", ctypes.c_int64, handle(desc), size_t(index)))


def get_tensor_desc_dim_v2(desc: Handle, index: int) -> tuple[int, int]:
    """Returns `(size, ret)` for axis `index` (`aclGetTensorDescDimV2`)."""
    return call_with_output(
        "aclGetTensorDescDimV2", ctypes.c_int64, handle(desc), size_t(index), position=2
    )


def data_type_size(data_type: int) -> int:
    """The bytes in one element of an `aclDataType` (`aclDataTypeSize`)."""
    return number("aclDataTypeSize", int32(data_type))


def float_to_float16(value: float) -> int:
    """Rounds a number to float16, and returns its bits as an integer (`aclFloatToFloat16`)."""
    return int(call("aclFloatToFloat16", ctypes.c_uint16, ctypes.c_float(value)))


def float16_to_float(bits: int) -> float:
    """The number that the bits of a float16 stand for (`aclFloat16ToFloat`)."""
    return float(call("aclFloat16ToFloat", ctypes.c_float, ctypes.c_uint16(bits)))
