"""Safetensors files. What is not a tensor is JSON in the metadata: see docs/training.md."""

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


class _Outliner:
    """Puts a value in JSON's terms, and collects what does not fit there."""

    def __init__(self) -> None:
        self.tensors: dict[str, Any] = {}
        # The `_metadata` of each module's state, by the number of its dict.
        self.versions: dict[int, Any] = {}
        self._dicts = 0

    def outline(self, value: Any, path: str) -> Any:
        def inner(key: object, item: Any) -> Any:
            return self.outline(item, f"{path}.{key}" if path else str(key))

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


def _filled(entry: dict[str, Any], reader: _safetensors.Reader, device: str) -> Any:
    numbers = itertools.count()

    @functools.cache
    def read(kind: str, name: str) -> Any:
        return reader.read(name).to(device) if kind == "tensor" else reader.read(name).numpy()

    def fill(outline: Any) -> Any:
        if isinstance(outline, list):
            return [fill(item) for item in outline]
        if not isinstance(outline, dict):
            return outline
        ((kind, content),) = outline.items()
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
        read.cache_clear()  # `fill` refers to itself, so only a collection would free the tensors


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Writes tensors, arrays, numbers and text, in any nest of dicts, lists and tuples.

    The file is replaced whole or not at all.
    """
    outliner = _Outliner()
    entry = {"version": _VERSION, "value": outliner.outline(obj, "")}
    if outliner.versions:
        entry["versions"] = outliner.versions
    _safetensors.write(path, outliner.tensors, {_ENTRY: json.dumps(entry)})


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
        return _filled(entry, reader, device)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Error("the checkpoint's metadata is damaged") from None


def load(
    path: str | os.PathLike[str], map_location: str | None = None, *, weights_only: bool = True
) -> Any:
    """Reads what `save` wrote, or any safetensors file as a dict. It never runs code.

    Tensors come on the CPU, or on the device `map_location`. `weights_only` changes nothing.
    """
    try:
        with Path(path).open("rb") as file:
            return _read(file, map_location or "cpu")
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None
    except Error as error:
        raise Error(f"{path}: {error}") from None
