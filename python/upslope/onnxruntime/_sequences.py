"""Converts between ONNX's sequences and optionals, and the tensors that a `Model` has for them.

Item i of the sequence `x` is the tensor "x[i]". An output whose length depends on data is instead
"y[values]", which joins its flattened items, with "y[shapes]", which has a row for each item. An
absent optional has no tensor. `types` maps names to types such as "seq(tensor(float))".
"""

import math
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from upslope.onnxruntime import _errors


def is_tensor(kind: str) -> bool:
    return kind.startswith("tensor(")


def is_optional(kind: str) -> bool:
    return kind.startswith("optional(")


def is_sequence(kind: str) -> bool:
    return "seq(" in kind


def flatten_inputs(feed: Mapping[str, Any], types: Mapping[str, str]) -> dict[str, Any]:
    """Takes a list for each sequence, and None or nothing for an absent optional."""
    for name, kind in types.items():
        if kind.startswith("seq(") and name not in feed:  # the model would take it for empty
            raise _errors.InvalidValue(f"input {name!r} ({kind}) is missing")
    tensors = {}
    for name, value in feed.items():
        kind = types.get(name, "")
        if value is None and is_optional(kind):
            continue
        if not is_sequence(kind):
            tensors[name] = value
        elif isinstance(value, list | tuple):
            tensors.update({f"{name}[{i}]": item for i, item in enumerate(value)})
        else:
            raise _errors.InvalidArgument(
                f"input {name!r} is a sequence, so it takes a list of arrays, "
                f"not {type(value).__name__}"
            )
    return tensors


def _items_of(name: str, tensors: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    items: list[NDArray[Any]] = []
    if f"{name}[shapes]" in tensors:
        values, start = tensors[f"{name}[values]"], 0
        for shape in tensors[f"{name}[shapes]"].tolist():
            items.append(values[start : start + math.prod(shape)].reshape(shape))
            start += items[-1].size
    else:
        while (item := tensors.get(f"{name}[{len(items)}]")) is not None:
            items.append(item)
    return items


def gather_outputs(tensors: Mapping[str, NDArray[Any]], types: Mapping[str, str]) -> dict[str, Any]:
    """Each output in `types`: an array, a list for a sequence, or None for an absent optional."""
    outputs: dict[str, Any] = {}
    for name, kind in types.items():
        if is_sequence(kind):
            outputs[name] = _items_of(name, tensors) or (None if is_optional(kind) else [])
        else:
            outputs[name] = tensors.get(name)
    return outputs
