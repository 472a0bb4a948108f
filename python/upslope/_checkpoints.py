"""`save` and `load`.

A checkpoint is a safetensors file. The nesting of the saved value, and every part of it that is not
a tensor, is JSON in the file's metadata. docs/training.md specifies the format.
"""

import contextlib
import functools
import io
import itertools
import json
import os
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from upslope import _core, _safetensors
from upslope._core import Error, Tensor

_VERSION = 1
_ENTRY = "upslope.checkpoint"

# torch.save takes more types than the format has. It stores each as a plain value and a note.
Simplify = Callable[[Any], tuple[Any, Any]]
Restore = Callable[[Any, Any], Any]


class _Encoder:
    """Converts a value to JSON data, with a name in place of each tensor or array."""

    def __init__(self, simplify: Simplify) -> None:
        self.tensors: dict[str, Any] = {}
        # The `_metadata` of each `state_dict()`, keyed by how many dicts come before it.
        self.versions: dict[int, Any] = {}
        # The notes of `simplify`, keyed by how many values come before.
        self.types: dict[int, Any] = {}
        self._simplify, self._dicts, self._values = simplify, 0, 0

    def encode(self, value: Any, path: str) -> Any:
        def inner(key: object, item: Any) -> Any:
            return self.encode(item, f"{path}.{key}" if path else str(key))

        value, note = self._simplify(value)
        if note is not None:
            self.types[self._values] = note
        self._values += 1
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


def _decode(
    entry: dict[str, Any], reader: _safetensors.Reader, restore: Restore, device: str
) -> Any:
    """Rebuilds the value that `_Encoder` converted, reading its tensors from the file."""
    dicts, values = itertools.count(), itertools.count()

    @functools.cache
    def read(kind: str, name: str) -> Any:
        return reader.read(name).to(device) if kind == "tensor" else reader.read(name).numpy()

    def fill(encoded: Any) -> Any:
        note = entry.get("types", {}).get(str(next(values)))
        return restore(fill_plain(encoded), note)

    def fill_plain(encoded: Any) -> Any:
        if isinstance(encoded, list):
            return [fill(item) for item in encoded]
        if not isinstance(encoded, dict):
            return encoded
        ((kind, content),) = encoded.items()
        if kind in ("tensor", "array"):
            return read(kind, content)
        if kind != "dict":
            return {"tuple": tuple}[kind](map(fill, content))
        metadata = entry.get("versions", {}).get(str(next(dicts)))
        state = (OrderedDict if metadata else dict)((fill(k), fill(v)) for k, v in content)
        if metadata:
            vars(state)["_metadata"] = metadata
        return state

    try:
        return fill(entry["value"])
    finally:
        read.cache_clear()  # `fill` is in a reference cycle, which would keep the tensors alive


def encode(obj: Any, simplify: Simplify = lambda value: (value, None)) -> Iterator[bytes]:
    """The pieces of a checkpoint."""
    encoder = _Encoder(simplify)
    entry = {"version": _VERSION, "value": encoder.encode(obj, "")}
    entry |= {key: notes for key in ("versions", "types") if (notes := getattr(encoder, key))}
    return _safetensors.encode(encoder.tensors, {_ENTRY: json.dumps(entry)})


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Writes a checkpoint: tensors, arrays, numbers and text, nested in dicts, lists and tuples.

    The file is in the safetensors format, and is replaced whole or not at all. Any other object
    raises `Error`, so save the `state_dict()` of a module or an optimiser, not the object itself.

    ```python
    up.save({"model": model.state_dict(), "epoch": 3}, "run.safetensors")
    ```
    """
    _core._replace_file(path, encode(obj))


@contextlib.contextmanager
def on_disk(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """The rest of a file, as a whole file that has a name: a pipe or a buffer is copied."""
    is_plain = isinstance(getattr(file, "raw", None), io.FileIO) and isinstance(file.name, str)
    if is_plain and file.seekable() and file.tell() == 0:
        yield file
        return
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


def decode(
    file: IO[bytes], restore: Restore = lambda value, note: value, device: str = "cpu"
) -> Any:
    """The value in a checkpoint, or the tensors in another safetensors file."""
    reader = _safetensors.Reader(file)
    if _ENTRY not in reader.metadata:
        return {name: restore(reader.read(name).to(device), None) for name in reader.names}
    try:
        entry = json.loads(reader.metadata[_ENTRY])
        if entry["version"] > _VERSION:
            raise Error("a later release wrote this checkpoint; update Upslope")
        return _decode(entry, reader, restore, device)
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
        with Path(path).open("rb") as given, on_disk(given) as file:
            return decode(file, device=map_location or "cpu")
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None
    except Error as error:
        raise Error(f"{path}: {error}") from None
