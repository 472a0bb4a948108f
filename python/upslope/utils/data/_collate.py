"""Turns samples into tensors."""

import copy
from collections import UserDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from upslope import _operators as ops
from upslope._core import Error, Tensor


def _mapping_like(original: Mapping[Any, Any], entries: dict[Any, Any]) -> Any:
    if not isinstance(original, dict | UserDict):  # a copy of another Mapping may share storage
        return entries
    result = copy.copy(original)
    for key, value in entries.items():
        result[key] = value
    return result


def _sequence_like(original: Sequence[Any], items: list[Any]) -> Any:
    return type(original)(*items) if hasattr(original, "_fields") else items


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks a list of samples into a batch, along a new first axis.

    Tensors, arrays and numbers become one tensor, of float64 for Python's floats. Strings stay a
    list. Dicts, named tuples and other sequences are collated field by field, the last into a list.
    """
    first, is_uniform = batch[0], len(set(map(type, batch))) == 1
    if isinstance(first, Tensor | np.ndarray):
        are_tensors = is_uniform and isinstance(first, Tensor)
        return ops.stack(list(batch if are_tensors else map(ops.as_tensor, batch)))
    if isinstance(first, float):
        return ops.tensor(np.array(batch, np.float64))
    if isinstance(first, int | np.number):
        return ops.tensor(np.array(batch) if is_uniform else batch)
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise Error(f"the samples' lengths differ: {sorted(lengths)}; pad them in a collate_fn")
        return _sequence_like(first, [default_collate(field) for field in zip(*batch, strict=True)])
    if isinstance(first, Mapping):
        columns = {key: default_collate([sample[key] for sample in batch]) for key in first}
        return _mapping_like(first, columns)
    if not hasattr(first, "__array__") and not hasattr(first, "__array_interface__"):
        raise Error(f"a {type(first).__name__} cannot be put in a batch; pass a collate_fn")
    return ops.tensor(batch)


def default_convert(data: Any) -> Any:
    """One sample with a tensor for each NumPy array or scalar of numbers in it."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in "OSU" else ops.as_tensor(data)
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, [default_convert(item) for item in data])
    return data
