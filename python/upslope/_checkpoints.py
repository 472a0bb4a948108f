"""Safetensors files. What is not a tensor is JSON in the metadata: see docs/training.md."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from upslope import _core
from upslope import _operators as ops
from upslope._core import Error, Tensor

_VERSION = 1
_ENTRY = "upslope.checkpoint"
_NUMPY_TYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}"
    for kind in "UIF"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("F", 8)
}


def _outline(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """The value in JSON's terms, with its tensors moved to `tensors`."""

    def inner(key: object, item: Any) -> Any:
        return _outline(item, f"{path}.{key}" if path else str(key), tensors)

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor | np.ndarray):
        name = path or "tensor"
        while name in tensors or name == "__metadata__":
            name += "'"
        tensors[name] = ops.as_tensor(value).detach().cpu().contiguous()
        return {"tensor" if isinstance(value, Tensor) else "array": name}
    if isinstance(value, Mapping):
        return {"dict": [[inner(key, key), inner(key, item)] for key, item in value.items()]}
    if isinstance(value, tuple | list):
        items = [inner(index, item) for index, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    advice = "its state_dict()" if hasattr(value, "state_dict") else "tensors, numbers and text"
    raise Error(f"cannot save '{path}', of type {type(value).__name__}; save {advice}")


def _filled(outline: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(outline, list):
        return [_filled(item, tensors) for item in outline]
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind in ("tensor", "array"):
        return tensors[content] if kind == "tensor" else np.array(tensors[content])
    return {"dict": dict, "tuple": tuple}[kind](_filled(content, tensors))


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Writes tensors, arrays, numbers and text, in any nest of dicts, lists and tuples.

    The file is replaced whole or not at all.
    """
    import safetensors

    tensors: dict[str, Tensor] = {}
    entry = json.dumps({"version": _VERSION, "value": _outline(obj, "", tensors)})
    specifications = {
        name: safetensors.TensorSpec(
            dtype=x.dtype.name,
            shape=x.shape,
            data_ptr=x.data_ptr(),
            data_len=x.numel() * x.element_size(),
        )
        for name, x in tensors.items()
    }
    _core._replace_file(path, [safetensors.serialize(specifications, {_ENTRY: entry})])


def _to_tensor(name: str, entry: dict[str, Any]) -> Tensor:
    if entry["dtype"] not in _NUMPY_TYPES:
        raise Error(f"'{name}' is {entry['dtype']}, which Upslope does not have; convert it first")
    array = np.frombuffer(entry["data"], _NUMPY_TYPES[entry["dtype"]]).reshape(entry["shape"])
    if entry["dtype"] == "BF16":
        return ops.as_tensor(np.array(array.astype(np.uint32) << 16).view(np.float32)).bfloat16()
    return ops.tensor(array != 0 if entry["dtype"] == "BOOL" and array.ndim else array)


def _read(content: bytes, device: str | None) -> Any:
    import safetensors

    try:
        entries = safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        if content.startswith((b"PK\x03\x04", b"\x80")):
            raise Error(
                "this is a pickle, as torch.save writes, and loading one can run code; convert it "
                "with safetensors.torch.save_file(torch.load(path, weights_only=True), new_path)"
            ) from None
        raise Error(f"this is not a whole safetensors file ({error})") from None
    tensors = {name: _to_tensor(name, entry).to(device or "cpu") for name, entry in sorted(entries)}
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    if _ENTRY not in (header.get("__metadata__") or {}):
        return tensors
    try:
        entry = json.loads(header["__metadata__"][_ENTRY])
        if entry["version"] > _VERSION:
            raise Error("a later release wrote this checkpoint; update Upslope")
        return _filled(entry["value"], tensors)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Error("the checkpoint's metadata is damaged") from None


def load(
    path: str | os.PathLike[str], map_location: str | None = None, *, weights_only: bool = True
) -> Any:
    """Reads what `save` wrote, or any safetensors file as a dict. It never runs code.

    Tensors come on the CPU, or on the device `map_location`. `weights_only` changes nothing.
    """
    try:
        return _read(Path(path).read_bytes(), map_location)
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None
    except Error as error:
        raise Error(f"{path}: {error}") from None
