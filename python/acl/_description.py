"""What a model takes and gives, through pyACL's handles or the tutorial's ModelDesc."""

import ctypes
from typing import Any

from acl._library import (
    Handle,
    dialect,
    fail,
    handle,
    int32,
    last_error,
    number,
    produce,
    size,
    status,
    string,
    text,
)

MOST_DIMS = 128


class IODims(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 128),
        ("count", ctypes.c_size_t),
        ("dims", ctypes.c_int64 * MOST_DIMS),
    )

    def to_dict(self) -> dict[str, Any]:
        name = self.name.decode(errors="replace")
        return {"name": name, "dimCount": self.count, "dims": self.dims[: self.count]}


def desc_handle(model_desc: Handle) -> ctypes.c_void_p:
    if not isinstance(model_desc, ModelDesc):
        return handle(model_desc)
    dialect("a load's second result as a description", "use acl.mdl.create_desc and get_desc")
    if model_desc._cause:
        fail(f"there is no model to describe, since the load failed: {model_desc._cause}")
    return handle(model_desc._handle)


def create_desc() -> int:
    return number("aclmdlCreateDesc")


def get_desc(model_desc: Handle, model_id: int) -> int:
    return status("aclmdlGetDesc", desc_handle(model_desc), int32(model_id))


def destroy_desc(model_desc: Handle) -> int:
    ret = status("aclmdlDestroyDesc", desc_handle(model_desc))
    if isinstance(model_desc, ModelDesc):
        model_desc._is_alive = False
    return ret


def _index(function: str, model_desc: Handle, name: str) -> tuple[int, int]:
    return produce(function, ctypes.c_size_t, desc_handle(model_desc), text(name), position=2)


def _dims(function: str, model_desc: Handle, index: int) -> Any:
    dims = IODims()
    ret = status(function, desc_handle(model_desc), size(index), ctypes.byref(dims))
    if not isinstance(model_desc, ModelDesc):
        return dims.to_dict(), ret
    if ret:
        fail(last_error())
    return dims.to_dict()["dims"]


def get_num_inputs(model_desc: Handle) -> int:
    return number("aclmdlGetNumInputs", desc_handle(model_desc))


def get_input_size_by_index(model_desc: Handle, index: int) -> int:
    return number("aclmdlGetInputSizeByIndex", desc_handle(model_desc), size(index))


def get_input_name_by_index(model_desc: Handle, index: int) -> str:
    return string("aclmdlGetInputNameByIndex", desc_handle(model_desc), size(index))


def get_input_index_by_name(model_desc: Handle, name: str) -> tuple[int, int]:
    return _index("aclmdlGetInputIndexByName", model_desc, name)


def get_input_data_type(model_desc: Handle, index: int) -> int:
    return status("aclmdlGetInputDataType", desc_handle(model_desc), size(index))


def get_input_format(model_desc: Handle, index: int) -> int:
    return status("aclmdlGetInputFormat", desc_handle(model_desc), size(index))


def get_input_dims(model_desc: Handle, index: int) -> Any:
    """({"name", "dimCount", "dims"}, ret); but of a ModelDesc, a plain list."""
    return _dims("aclmdlGetInputDims", model_desc, index)


def get_num_outputs(model_desc: Handle) -> int:
    return number("aclmdlGetNumOutputs", desc_handle(model_desc))


def get_output_size_by_index(model_desc: Handle, index: int) -> int:
    return number("aclmdlGetOutputSizeByIndex", desc_handle(model_desc), size(index))


def get_output_name_by_index(model_desc: Handle, index: int) -> str:
    return string("aclmdlGetOutputNameByIndex", desc_handle(model_desc), size(index))


def get_output_index_by_name(model_desc: Handle, name: str) -> tuple[int, int]:
    return _index("aclmdlGetOutputIndexByName", model_desc, name)


def get_output_data_type(model_desc: Handle, index: int) -> int:
    return status("aclmdlGetOutputDataType", desc_handle(model_desc), size(index))


def get_output_format(model_desc: Handle, index: int) -> int:
    return status("aclmdlGetOutputFormat", desc_handle(model_desc), size(index))


def get_output_dims(model_desc: Handle, index: int) -> Any:
    """({"name", "dimCount", "dims"}, ret); but of a ModelDesc, a plain list."""
    return _dims("aclmdlGetOutputDims", model_desc, index)


def get_input_dims_v2(model_desc: Handle, index: int) -> Any:
    return _dims("aclmdlGetInputDimsV2", model_desc, index)


def get_cur_output_dims(model_desc: Handle, index: int) -> Any:
    return _dims("aclmdlGetCurOutputDims", model_desc, index)


class ModelDesc(int):
    """A load's second result: pyACL's status code, and at once the tutorial's description.

    It counts an open batch size as 1.
    """

    _handle = 0
    _is_alive = False
    _cause = ""

    get_num_inputs = get_num_inputs
    get_input_size_by_index = get_input_size_by_index
    get_input_name_by_index = get_input_name_by_index
    get_input_data_type = get_input_data_type
    get_input_format = get_input_format
    get_input_dims = get_input_dims
    get_num_outputs = get_num_outputs
    get_output_size_by_index = get_output_size_by_index
    get_output_name_by_index = get_output_name_by_index
    get_output_data_type = get_output_data_type
    get_output_format = get_output_format
    get_output_dims = get_output_dims

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __del__(self) -> None:
        if self._is_alive:
            status("aclmdlDestroyDesc", handle(self._handle))


def describe_load(model_id: int, ret: int) -> ModelDesc:
    desc = ModelDesc(ret)
    if ret:
        desc._cause = last_error()
    else:
        desc._handle = number("upslopeAclDescribeOneSample", model_id)
        desc._is_alive = True
    return desc
