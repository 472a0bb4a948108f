"""`torch.save` and `torch.load`. Nothing is pickled, and no code from a file is run."""

import argparse
import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

import upslope
from upslope import _checkpoints, _core
from upslope._core import DType, Error, Size, Tensor
from upslope.nn import Module, Parameter
from upslope.torch._inert import ignored as add_safe_globals
from upslope.torch._inert import ignored_block as safe_globals
from upslope.torch._tensor import StorageInfo

__all__ = ["UntypedStorage", "add_safe_globals", "load", "safe_globals", "save"]

_File = str | os.PathLike[str] | IO[bytes]
# What a checkpoint's format lacks, by the name in its notes: the class, to plain, and back.
_TYPES: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "bytes": (bytes, lambda data: np.frombuffer(data, np.uint8), np.ndarray.tobytes),
    "counter": (collections.Counter, dict, collections.Counter),
    "deque": (collections.deque, lambda d: [list(d), d.maxlen], lambda d: collections.deque(*d)),
    "device": (upslope.device, str, upslope.device),
    "dtype": (DType, lambda dtype: dtype.name, _core._dtype_named),
    "frozenset": (frozenset, list, frozenset),
    "namespace": (argparse.Namespace, vars, lambda entries: argparse.Namespace(**entries)),
    "path": (PurePath, str, Path),
    "range": (range, lambda r: [r.start, r.stop, r.step], lambda bounds: range(*bounds)),
    "set": (set, list, set),
    "simple namespace": (SimpleNamespace, vars, lambda entries: SimpleNamespace(**entries)),
    "size": (Size, tuple, Size),
}


class UntypedStorage:
    """The bytes of a file, through which safetensors reads it. `map_location` gets an empty one."""

    def __init__(self, *, device: Any = "cpu") -> None:
        self.device = upslope.device(device)
        self._bytes: Any = np.empty(0, np.uint8)

    @classmethod
    def from_file(cls, filename: str, shared: bool = False, nbytes: int = 0) -> "UntypedStorage":
        """Maps the first `nbytes` of a file, for reading only."""
        if shared:
            raise Error("from_file: Upslope cannot write to a file through a storage")
        storage = cls()
        storage._bytes = np.memmap(filename, np.uint8, "r", shape=nbytes)
        return storage

    def __getitem__(self, part: slice) -> Tensor:
        return upslope.tensor(np.asarray(self._bytes[part]), device="cpu")

    def untyped(self) -> "UntypedStorage":
        """This storage."""
        return self

    def cpu(self) -> "UntypedStorage":
        """For `map_location`: an empty storage on the CPU."""
        return UntypedStorage()

    def cuda(self, device: Any = "cuda") -> "UntypedStorage":
        """For `map_location`: an empty storage on a GPU."""
        return UntypedStorage(device=device)


def _simplify(value: Any) -> tuple[Any, Any]:
    if isinstance(value, Module):
        raise Error(
            f"torch.save never writes a pickle, so it cannot save a whole {type(value).__name__}; "
            "write torch.save(model.state_dict(), f), and to load it, build the model and call "
            "model.load_state_dict(torch.load(f))"
        )
    if isinstance(value, StorageInfo):
        raise Error("torch.save cannot save a storage; save its tensor")
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return value.tolist(), "text array"
    if isinstance(value, Tensor):
        note = [str(value.device), value.requires_grad, isinstance(value, Parameter)]
        return value, None if note == ["cpu", False, False] else note
    if dataclasses.is_dataclass(type(value)) and not isinstance(value, Mapping):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, "namespace"
    for name, (kind, to_plain, _) in _TYPES.items():
        if isinstance(value, kind):
            return to_plain(value), name
    return value, None


def _restore(choose_device: Callable[[str], str], value: Any, note: Any) -> Any:
    if note == "text array":
        return np.array(value, str)
    if not isinstance(value, Tensor):
        return value if note is None else _TYPES[note][2](value)
    location, requires_grad, is_parameter = note or ("cpu", False, False)
    value = value.to(choose_device(location))
    return Parameter(value, requires_grad) if is_parameter else value.requires_grad_(requires_grad)


def _device_for(map_location: Any, location: str) -> str:
    """Where to put a tensor that was saved from `location`."""
    if isinstance(map_location, Mapping):
        map_location = map_location.get(location)
    elif callable(map_location):
        map_location = getattr(map_location(UntypedStorage(), location), "device", None)
    if map_location is not None:
        return upslope.device(map_location)
    try:
        return str(upslope.empty(0, device=location).device)
    except Error:
        raise Error(
            f"it was saved on {location}, which is absent; pass map_location='cpu'"
        ) from None


def save(
    obj: Any,
    f: _File,
    pickle_module: Any = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes a checkpoint to a path or a file, as `upslope.save` does: PyTorch cannot `load` it.

    Besides tensors, numbers and text in dicts, lists and tuples, it takes sets, deques, ranges,
    bytes, paths, devices, element types and namespaces. A dataclass is saved as a
    namespace of its fields. Save a module's `state_dict()`, not the module.
    """
    pieces = _checkpoints.encode(obj, _simplify)
    if isinstance(f, str | os.PathLike):
        _core._replace_file(f, pieces)
    else:
        for piece in pieces:
            f.write(piece)
        f.flush()


def load(
    f: _File,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """Reads what `save` wrote, any safetensors file, or a file of weights that PyTorch wrote.

    Tensors go to the devices that they were saved from, unless `map_location` gives a device, a
    dict of them, or a function of a storage and a device's name. Whatever `weights_only` and
    `safe_globals` allow, an object that only its own code could rebuild raises `Error`.
    """
    if isinstance(f, str | os.PathLike):
        with Path(f).open("rb") as file:
            return load(file, map_location, encoding=encoding)
    from upslope.torch import _pickles

    choose_device = functools.cache(functools.partial(_device_for, map_location))
    try:
        with _checkpoints.on_disk(f) as file:
            if read := _pickles.reader_for(file):
                return read(file, choose_device, encoding)
            return _checkpoints.decode(file, functools.partial(_restore, choose_device))
    except Error as error:
        raise Error(f"{getattr(f, 'name', 'torch.load')}: {error}") from None
