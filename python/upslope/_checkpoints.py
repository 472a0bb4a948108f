"""`save` and `load`.

A checkpoint is a safetensors file. The nesting of the saved value, and every part of it that is not
a tensor, is JSON in the file's metadata. docs/training.md specifies the format.
"""

import functools
import itertools
import json
import os
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from upslope import _safetensors
from upslope._core import Error, Tensor

_VERSION = 1
_ENTRY = "upslope.checkpoint"


class _Encoder:
    """Converts a value to JSON data, with a name in place of each tensor or array."""

    def __init__(self) -> None:
        self.tensors: dict[str, Any] = {}
        # The `_metadata` of each `state_dict()`, keyed by how many dicts come before it.
        self.versions: dict[int, Any] = {}
        self._dicts = 0

    def encode(self, value: Any, path: str) -> Any:
        def inner(key: object, item: Any) -> Any:
            return self.encode(item, f"{path}.{key}" if path else str(key))

        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Tensor | np.ndarray):
            name = path or "tensor"
            while name in self.tensors or name == "__metadata__":
                name += "'"
            self.tensors[name] = value.detach() if isinstance(value, Tensor) else value
            return {"tensor" if isinstance(value, Tensor) else "array": name}
        if isinstance(value, Mapping):
            if isinstance(value, OrderedDict) and hasattr(value, "_metadata"):
                self.versions[self._dicts] = value._metadata
            self._dicts += 1
            return {"dict": [[inner(key, key), inner(key, item)] for key, item in value.items()]}
        if isinstance(value, tuple | list):
            items = [inner(index, item) for index, item in enumerate(value)]
            return {"tuple": items} if isinstance(value, tuple) else items
        advice = "its state_dict()" if hasattr(value, "state_dict") else "tensors, numbers and text"
        raise Error(f"cannot save '{path}', of type {type(value).__name__}; save {advice}")


def _decode(entry: dict[str, Any], reader: _safetensors.Reader, device: str) -> Any:
    """Rebuilds the value that `_Encoder` converted, reading its tensors from the file."""
    numbers = itertools.count()

    @functools.cache
    def read(kind: str, name: str) -> Any:
        return reader.read(name).to(device) if kind == "tensor" else reader.read(name).numpy()

    def fill(encoded: Any) -> Any:
        if isinstance(encoded, list):
            return [fill(item) for item in encoded]
        if not isinstance(encoded, dict):
            return encoded
        ((kind, content),) = encoded.items()
        if kind in ("tensor", "array"):
            return read(kind, content)
        if kind == "dict" and (metadata := entry.get("versions", {}).get(str(next(numbers)))):
            state = OrderedDict(fill(content))
            vars(state)["_metadata"] = metadata
            return state
        return {"dict": dict, "tuple": tuple}[kind](fill(content))

    try:
        return fill(entry["value"])
    finally:
        read.cache_clear()  # `fill` is in a reference cycle, which would keep the tensors alive


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Writes a checkpoint: tensors, arrays, numbers and text, nested in dicts, lists and tuples.

    The file is in the safetensors format, and is replaced whole or not at all. Any other object
    raises `Error`, so save the `state_dict()` of a module or an optimiser, not the object itself.

    ```python
    up.save({"model": model.state_dict(), "epoch": 3}, "run.safetensors")
    ```
    """
    encoder = _Encoder()
    entry = {"version": _VERSION, "value": encoder.encode(obj, "")}
    if encoder.versions:
        entry["versions"] = encoder.versions
    _safetensors.write(path, encoder.tensors, {_ENTRY: json.dumps(entry)})


def _read(file: IO[bytes], device: str) -> Any:
    if not file.seekable():  # a pipe
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            return _read(copy, device)
    reader = _safetensors.Reader(file)
    if _ENTRY not in reader.metadata:
        return {name: reader.read(name).to(device) for name in reader.names}
    try:
        entry = json.loads(reader.metadata[_ENTRY])
        if entry["version"] > _VERSION:
            raise Error("a later release wrote this checkpoint; update Upslope")
        return _decode(entry, reader, device)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Error("the checkpoint's metadata is damaged") from None


def load(
    path: str | os.PathLike[str], map_location: str | None = None, *, weights_only: bool = True
) -> Any:
    """Reads a checkpoint that `save` wrote, or any other safetensors file as a dict of tensors.

    Tensors are placed on the device `map_location`, or else on the CPU. Loading never runs code
    from the file, whatever `weights_only` says: a pickle, such as `torch.save` writes, raises
    `Error`.
    """
    try:
        with Path(path).open("rb") as file:
            return _read(file, map_location or "cpu")
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None
    except Error as error:
        raise Error(f"{path}: {error}") from None
