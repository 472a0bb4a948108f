"""Reads and writes safetensors files in chunks, so that no second copy is ever in memory.

The safetensors library reads and writes only whole files, so it is used just to check a header.
"""

import ctypes
import json
import math
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from upslope import _core
from upslope import _operators as ops
from upslope._core import Error, Tensor

_TYPE_NAMES = {"BOOL": "bool", "BF16": "bfloat16"} | {
    f"{letter}{bits}": f"{kind}{bits}"
    for letter, kind in (("U", "uint"), ("I", "int"), ("F", "float"))
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("F", 8)
}
_TYPE_CODES = {name: code for code, name in _TYPE_NAMES.items()}
_CHUNK_ELEMENTS = 1 << 18
_CHUNK_BYTES = 1 << 22  # a zip file's reader holds a copy of what it is asked for
_MAX_HEADER_BYTES = 100_000_000  # the safetensors library refuses a longer header


def _memory_of(tensor: Tensor) -> memoryview:
    """The bytes of a contiguous CPU tensor, which must outlive them. NumPy has no bfloat16."""
    size = tensor.numel() * tensor.element_size()
    return memoryview((ctypes.c_char * size).from_address(tensor.data_ptr() if size else 0))


def _chunks(value: Any, axis: int = 0) -> Iterator[bytes]:
    """The bytes of a tensor or an array, in row-major order."""
    count = math.prod(value.shape)
    if count <= _CHUNK_ELEMENTS:
        chunk = ops.as_tensor(value, device="cpu").contiguous()
        yield _memory_of(chunk).tobytes()
        return
    rows = max(_CHUNK_ELEMENTS * value.shape[axis] // count, 1)
    for start in range(0, value.shape[axis], rows):
        yield from _chunks(value[(*[slice(None)] * axis, slice(start, start + rows))], axis + 1)


def read_into(tensor: Tensor, file: Any, name: str) -> Tensor:
    """Fills a contiguous CPU tensor with the file's next bytes."""
    memory = _memory_of(tensor).cast("B") if tensor.numel() else memoryview(bytearray())
    for start in range(0, len(memory), _CHUNK_BYTES):
        chunk = memory[start : start + _CHUNK_BYTES]
        if file.readinto(chunk) != len(chunk):
            raise Error(f"the file was cut short while '{name}' was read")
    if tensor.dtype.name == "bool":  # a file's true may be any nonzero byte, but kernels expect 1
        flags = np.frombuffer(memory, np.uint8)
        np.minimum(flags, 1, out=flags)
    return tensor


def encode(values: Mapping[str, Any], metadata: dict[str, str]) -> Iterator[bytes]:
    """The pieces of a file. The values are detached tensors, or arrays."""
    samples = {
        name: value if isinstance(value, Tensor) else ops.as_tensor(np.empty(0, value.dtype))
        for name, value in values.items()
    }
    # The widest types come first, so that each tensor is aligned.
    names = sorted(values, key=lambda name: (-samples[name].element_size(), name))
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        shape, sample = values[name].shape, samples[name]
        start, end = end, end + math.prod(shape) * sample.element_size()
        code = _TYPE_CODES[sample.dtype.name]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER_BYTES:
        raise Error(
            "the values that are not tensors take over 100 MB; put long lists of numbers in tensors"
        )

    def content() -> Iterator[bytes]:
        yield len(text).to_bytes(8, "little") + text
        for name in names:
            yield from _chunks(values[name])

    return content()


class Reader:
    """Reads tensors from an open file, which must have a name and be seekable."""

    def __init__(self, file: IO[bytes]) -> None:
        import safetensors

        self._file: Any = file
        start = file.read(8)
        try:
            with safetensors.safe_open(file.name, "numpy"):
                pass
        except (safetensors.SafetensorError, OSError) as error:
            if start.startswith((b"PK\x03\x04", b"\x80")):
                raise Error(
                    "this is a pickle, as torch.save writes, and loading one can run code; read "
                    "its weights with upslope.torch.load, which runs none"
                ) from None
            raise Error(f"this is not a whole safetensors file ({error})") from None
        self._entries = json.loads(file.read(int.from_bytes(start, "little")))
        self._data_start = file.tell()
        self.metadata: dict[str, str] = self._entries.pop("__metadata__", None) or {}
        self.names = sorted(self._entries)

    def read(self, name: str) -> Tensor:
        """A new tensor on the CPU."""
        code, shape = self._entries[name]["dtype"], self._entries[name]["shape"]
        if code not in _TYPE_NAMES:
            raise Error(f"'{name}' is {code}, which Upslope does not have; convert it first")
        tensor = ops.empty(shape, dtype=_core._dtype_named(_TYPE_NAMES[code]), device="cpu")
        self._file.seek(self._data_start + self._entries[name]["data_offsets"][0])
        return read_into(tensor, self._file, name)
