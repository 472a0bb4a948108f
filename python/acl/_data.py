"""Data buffers, tensor descriptions and element types."""

import ctypes
from collections.abc import Sequence

from acl._library import (
    Handle,
    call,
    dialect,
    handle,
    int32,
    int64,
    number,
    produce,
    refuse,
    status,
    string,
    text,
)
from acl._library import size as size_t


def create_data_buffer(data: Handle, size: int | None = None) -> int:
    """Without a size, the buffer reaches to the end of its allocation."""
    if size is None:
        dialect("acl.create_data_buffer without a size", "give the size")
        size = number("upslopeAclBytesLeft", handle(data))
        if size == 0:
            refuse("aclCreateDataBuffer", "the address is not from acl.rt.malloc; give the size")
            return 0
    return number("aclCreateDataBuffer", handle(data), size_t(size))


def destroy_data_buffer(data_buffer: Handle) -> int:
    return status("aclDestroyDataBuffer", handle(data_buffer))


def update_data_buffer(data_buffer: Handle, data: Handle, size: int) -> int:
    return status("aclUpdateDataBuffer", handle(data_buffer), handle(data), size_t(size))


def get_data_buffer_addr(data_buffer: Handle) -> int:
    return number("aclGetDataBufferAddr", handle(data_buffer))


def get_data_buffer_size(data_buffer: Handle) -> int:
    return number("aclGetDataBufferSizeV2", handle(data_buffer))


get_data_buffer_size_v2 = get_data_buffer_size


def create_tensor_desc(data_type: int, dims: Sequence[int], format: int) -> int:
    sizes = (ctypes.c_int64 * len(dims))(*map(int64, dims))
    return number("aclCreateTensorDesc", int32(data_type), len(dims), sizes, int32(format))


def destroy_tensor_desc(desc: Handle) -> None:
    call("aclDestroyTensorDesc", None, handle(desc))


def set_tensor_desc_name(desc: Handle, name: str) -> None:
    call("aclSetTensorDescName", None, handle(desc), text(name))


def get_tensor_desc_name(desc: Handle) -> str:
    return string("aclGetTensorDescName", handle(desc))


def get_tensor_desc_type(desc: Handle) -> int:
    return status("aclGetTensorDescType", handle(desc))


def get_tensor_desc_format(desc: Handle) -> int:
    return status("aclGetTensorDescFormat", handle(desc))


def get_tensor_desc_size(desc: Handle) -> int:
    return number("aclGetTensorDescSize", handle(desc))


def get_tensor_desc_element_count(desc: Handle) -> int:
    return number("aclGetTensorDescElementCount", handle(desc))


def get_tensor_desc_num_dims(desc: Handle) -> int:
    return number("aclGetTensorDescNumDims", handle(desc))


def get_tensor_desc_dim(desc: Handle, index: int) -> int:
    return int(call("aclGetTensorDescDim", ctypes.c_int64, handle(desc), size_t(index)))


def get_tensor_desc_dim_v2(desc: Handle, index: int) -> tuple[int, int]:
    return produce("aclGetTensorDescDimV2", ctypes.c_int64, handle(desc), size_t(index), position=2)


def data_type_size(data_type: int) -> int:
    return number("aclDataTypeSize", int32(data_type))


def float_to_float16(value: float) -> int:
    return int(call("aclFloatToFloat16", ctypes.c_uint16, ctypes.c_float(value)))


def float16_to_float(bits: int) -> float:
    return float(call("aclFloat16ToFloat", ctypes.c_float, ctypes.c_uint16(bits)))
