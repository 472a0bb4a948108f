"""Reads the files that PyTorch's `save` writes, without running code from them.

Such a file holds a pickle, in which each tensor is a view of a storage, and the storages' bytes.
The present format is a zip file. The older one is five pickles in a row, and then the bytes.

A pickle calls whatever it names. Here a name is looked up in one table, never imported, and each
entry only builds data.
"""

import argparse
import collections
import dataclasses
import functools
import os
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

import upslope
from upslope._core import DType, Error, Size, Tensor
from upslope._safetensors import read_into
from upslope.nn import Parameter

_ChooseDevice = Callable[[str], str]
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_DEFLATE_RATIO = 1032
# What is often found in a checkpoint's place, by its first bytes.
_OTHER_FILES = {
    b"version https://git-lfs": "it is a pointer of Git LFS; run `git lfs pull`",
    b"<": "it is a web page, so its download probably failed",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"\x93NUMPY": "it is a NumPy array; read it with numpy.load",
}
_DTYPES = {name: value for name, value in vars(upslope).items() if isinstance(value, DType)}
_STORAGE_TYPES = {"Byte": upslope.uint8, "Char": upslope.int8} | {
    name: _DTYPES[name.lower()]
    for name in ("BFloat16", "Bool", "Double", "Float", "Half", "Int", "Long", "Short")
}


@dataclasses.dataclass(frozen=True)
class _Storage:
    elements: Tensor

    def fill(self, file: IO[bytes], key: str) -> None:
        """Tensors may view it already: the older format has the bytes last."""
        if self.elements.device == "cpu":
            read_into(self.elements, file, key)
        else:
            self.elements.copy_(
                read_into(upslope.empty_like(self.elements, device="cpu"), file, key)
            )


def _tensor(
    storage: _Storage,
    offset: int,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    requires_grad: bool = False,
    hooks: Any = None,
    flags: Any = None,
) -> Tensor:
    if flags:
        raise Error("it holds a lazily negated tensor; save what resolve_neg() gives")
    if type(storage) is not _Storage or any(type(n) is not int for n in (offset, *size, *stride)):
        raise ValueError("a tensor's description has a wrong type")
    elements = storage.elements
    if 0 in size:
        return elements.new_empty(size).requires_grad_(bool(requires_grad))
    last = offset + sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    if min((offset, *size, *stride)) < 0 or last >= elements.numel():
        raise ValueError("a tensor reaches outside its storage")
    return elements.as_strided(size, stride, offset).detach().requires_grad_(bool(requires_grad))


def _retyped_tensor(storage: _Storage, *rest: Any) -> Tensor:
    """A tensor of a type that has no class of storage, over a storage of bytes."""
    *view, dtype = rest[:6]
    if dtype not in (upslope.uint16, upslope.uint32, upslope.uint64):
        raise ValueError("a tensor's type does not fit its storage")
    return _tensor(_Storage(storage.elements.view(dtype)), *view, *rest[6:])


def _parameter(data: Any, requires_grad: bool, *hooks_and_attributes: Any) -> Parameter:
    if not isinstance(data, Tensor):
        raise ValueError("a parameter's data is not a tensor")
    return Parameter(data, bool(requires_grad))


def _numpy_type(code: str, *flags: Any) -> Any:
    if not isinstance(code, str) or (dtype := np.dtype(code)).kind not in "biufU":
        raise Error(f"it holds NumPy data of the type {code!r}, which is neither numbers nor text")
    return dtype


def _numpy_bytes(dtype: Any, data: bytes | str) -> tuple[Any, bytes]:
    """Python 2 wrote bytes as text."""
    if not isinstance(dtype, np.dtype) or not isinstance(data, bytes | str):
        raise ValueError("an array's description has a wrong type")
    return dtype, data.encode("latin1") if isinstance(data, str) else data


def _numpy_scalar(*description: Any) -> Any:
    dtype, data = _numpy_bytes(*description)
    return np.frombuffer(data, dtype)[0]


def _bytes(text: str = "", codec: str = "latin1") -> bytes:
    return text.encode("latin1")


class _Text:
    """Reads a subclass of str as a plain string.

    Pickle calls `__new__`, so this must be a class. With `str` itself, a file could pass an
    encoding, and so import a codec.
    """

    def __new__(cls, text: str) -> Any:
        return f"{text}"


_ALLOWED: dict[str, Any] = {
    "_codecs.encode": _bytes,
    "argparse.Namespace": argparse.Namespace,
    "builtins.bytes": _bytes,
    "builtins.dict": dict,
    "builtins.frozenset": frozenset,
    "builtins.list": list,
    "builtins.set": set,
    "collections.Counter": collections.Counter,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    "collections.deque": collections.deque,
    "numpy._core.multiarray._reconstruct": lambda *placeholder: np.empty(0),
    "numpy._core.multiarray.scalar": _numpy_scalar,
    "numpy.dtype": _numpy_type,
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
    "pathlib.PosixPath": Path,
    "pathlib._local.PosixPath": Path,
    "torch.Size": Size,
    "torch.Tensor": None,  # only ever an argument of _rebuild_from_type_v2
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, args, attributes: _tensor(*args),
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _retyped_tensor,
    "torch.device": upslope.device,
    "torch.storage.UntypedStorage": upslope.uint8,
    "torch.torch_version.TorchVersion": _Text,
    "types.SimpleNamespace": SimpleNamespace,
    **{f"torch.{name}": dtype for name, dtype in _DTYPES.items()},
    **{f"torch.{name}Storage": dtype for name, dtype in _STORAGE_TYPES.items()},
}
_OLDER_MODULES = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "torch.cuda": "torch",
}


class _Unpickler(pickle._Unpickler):
    """Pickle's reader in Python, since the one in C would set any object's state."""

    stack: list[Any]
    memo: dict[int, Any]

    def __init__(
        self, file: IO[bytes], room: int, choose_device: _ChooseDevice, encoding: str
    ) -> None:
        """`room` is the most bytes that the storages can have."""
        super().__init__(file, encoding=encoding)
        self.storages: dict[str, _Storage] = {}
        self._room, self._choose_device = room, choose_device

    def load(self) -> Any:
        self.memo.clear()  # each pickle in the file numbers its objects from 0
        if isinstance(value := super().load(), _Storage):
            raise Error("it holds a bare storage; with PyTorch, save its tensor")
        return value

    def find_class(self, module: str, name: str) -> Any:
        if (key := f"{_OLDER_MODULES.get(module, module)}.{name}") not in _ALLOWED:
            raise Error(
                f"it names {module}.{name}, and Upslope reads only dense tensors and plain data, "
                "so that no code from a file runs; with PyTorch, save just the state_dict()"
            )
        return _ALLOWED[key]

    def persistent_load(self, pid: Any) -> _Storage:
        _, dtype, key, location, count, *view = pid
        if not (isinstance(dtype, DType) and type(count) is int and count >= 0) or any(view):
            raise ValueError("a storage's description is wrong")
        if key not in self.storages:
            self._room -= count * dtype.itemsize
            if self._room < 0:
                raise ValueError("its storages are larger than it is")
            device = self._choose_device(location)
            self.storages[key] = _Storage(upslope.empty(count, dtype=dtype, device=device))
        return self.storages[key]

    def _set_state(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if type(target) in (collections.OrderedDict, argparse.Namespace, SimpleNamespace):
            vars(target).update(state or {})
        elif type(target) is np.ndarray and target.size == 0:
            version, shape, dtype, is_fortran, data = state
            dtype, data = _numpy_bytes(dtype, data)
            np.frombuffer(data, dtype).reshape(shape)  # checks the size
            target.__setstate__((version, shape, dtype, is_fortran, data))
        elif not isinstance(target, np.dtype):
            raise ValueError(f"it sets the state of a {type(target).__name__}")
        elif state[1] == ">":
            raise Error("it holds a big-endian NumPy array; convert that before saving it")

    dispatch = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: _set_state}  # type: ignore[dict-item]  # noqa: RUF012


def _read_zip(file: IO[bytes], choose_device: _ChooseDevice, encoding: str) -> Any:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        if "constants.pkl" in entries:
            raise Error("this is TorchScript; with PyTorch, save the model's state_dict() instead")
        if "data.pkl" not in entries:
            raise Error("this is a zip file that torch.save did not write; unpack it first")
        if "byteorder" in entries and archive.read(entries["byteorder"]) != b"little":
            raise Error("a big-endian machine wrote it; load and save it again with PyTorch")
        is_packed = any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values())
        room = os.fstat(file.fileno()).st_size * (_MAX_DEFLATE_RATIO if is_packed else 1)
        with archive.open(entries["data.pkl"]) as content:
            unpickler = _Unpickler(content, room, choose_device, encoding)
            value = unpickler.load()
        for key, storage in unpickler.storages.items():
            if storage.elements.device != "meta":
                with archive.open(entries[f"data/{key}"]) as content:
                    storage.fill(content, key)
        return value


def _read_legacy(file: IO[bytes], choose_device: _ChooseDevice, encoding: str) -> Any:
    unpickler = _Unpickler(file, os.fstat(file.fileno()).st_size, choose_device, encoding)
    if unpickler.load() != _LEGACY_MAGIC:
        raise Error("this is a pickle that torch.save did not write")
    _, system, value, keys = (unpickler.load() for _ in range(4))
    if not system["little_endian"] or sorted(keys) != sorted(unpickler.storages):
        raise ValueError("its storages are not those that it lists")
    for key in keys:
        if int.from_bytes(file.read(8), "little") != unpickler.storages[key].elements.numel():
            raise ValueError("a storage has a wrong size")
        unpickler.storages[key].fill(file, key)
    return value


def _guarded(read: Callable[..., Any], *args: Any) -> Any:
    try:
        return read(*args)
    except Error:
        raise
    except Exception as error:  # a damaged pickle can raise almost any class
        raise Error(f"the file is damaged ({type(error).__name__}: {error})") from None


def reader_for(file: IO[bytes]) -> Callable[[IO[bytes], _ChooseDevice, str], Any] | None:
    """The function that reads this file, or None if it is in the safetensors format."""
    start = file.read(40)
    file.seek(0)
    if start[8:9] == b"{":  # safetensors starts with a length, which may look like anything
        return None
    if start.startswith((b"PK", b"\x80")):
        return functools.partial(_guarded, _read_zip if start[:2] == b"PK" else _read_legacy)
    known = (what for sign, what in _OTHER_FILES.items() if start.lstrip().startswith(sign))
    what = next(known, f"it starts with {start[:12]!r}" if start else "it is empty")
    raise Error(f"torch.save did not write this file: {what}")
