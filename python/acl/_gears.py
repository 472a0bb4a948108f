"""Listing and choosing a model's gears."""

import ctypes
from collections.abc import Mapping
from typing import Any

from acl._description import MOST_DIMS, IODims, desc_handle
from acl._library import Handle, handle, int32, int64, produce, refuse, size, status

_MOST_GEARS = 128


def get_dynamic_batch(model_desc: Handle) -> tuple[dict[str, Any], int]:
    table = (ctypes.c_uint64 * (1 + _MOST_GEARS))()
    ret = status("aclmdlGetDynamicBatch", desc_handle(model_desc), table)
    count, *gears = table
    return {"batchCount": count, "batch": gears[:count]}, ret


def get_dynamic_hw(model_desc: Handle, index: int) -> tuple[dict[str, Any], int]:
    table = (ctypes.c_uint64 * (1 + 2 * _MOST_GEARS))()
    ret = status("aclmdlGetDynamicHW", desc_handle(model_desc), size(index), table)
    count, *sizes = table
    return {"hwCount": count, "hw": [sizes[2 * i : 2 * i + 2] for i in range(count)]}, ret


def get_input_dynamic_gear_count(model_desc: Handle, index: int) -> tuple[int, int]:
    arguments = desc_handle(model_desc), size(index)
    return produce("aclmdlGetInputDynamicGearCount", ctypes.c_size_t, *arguments, position=2)


def get_input_dynamic_dims(
    model_desc: Handle, index: int, gear_count: int
) -> tuple[list[dict[str, Any]], int]:
    gears = (IODims * max(0, min(gear_count, _MOST_GEARS)))()
    desc = desc_handle(model_desc)
    ret = status("aclmdlGetInputDynamicDims", desc, size(index), gears, size(len(gears)))
    return [gear.to_dict() for gear in gears if gear.count], ret


def _choose(function: str, model_id: int, dataset: Handle, index: int, *gear: Any) -> int:
    return status(function, int32(model_id), handle(dataset), size(index), *gear)


def set_dynamic_batch_size(model_id: int, dataset: Handle, index: int, batch_size: int) -> int:
    return _choose("aclmdlSetDynamicBatchSize", model_id, dataset, index, size(batch_size))


def set_dynamic_hw_size(model_id: int, dataset: Handle, index: int, height: int, width: int) -> int:
    return _choose("aclmdlSetDynamicHWSize", model_id, dataset, index, size(height), size(width))


def set_input_dynamic_dims(
    model_id: int, dataset: Handle, index: int, dims: Mapping[str, Any]
) -> int:
    function = "aclmdlSetInputDynamicDims"
    sizes = [int64(value) for value in dims["dims"]]
    count = dims.get("dimCount", len(sizes))
    if not 0 <= count <= min(len(sizes), MOST_DIMS):
        return refuse(function, f"dimCount is {count}, but there are {len(sizes)} dims")
    gear = IODims(count=count, dims=tuple(sizes[:count]))
    return _choose(function, model_id, dataset, index, ctypes.byref(gear))
