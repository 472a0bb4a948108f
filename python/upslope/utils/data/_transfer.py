"""Passes a batch between processes through a file in memory, which is used again for later ones.

The file has the bytes of each tensor, and then a pickle that refers to them. So a tensor is copied
once on each side, and arrives in ordinary memory, which keeps no file open.
"""

import functools
import io
import pickle
from typing import Any, BinaryIO

import numpy as np

from upslope import _operators as ops
from upslope._core import Tensor


def _open(descriptor: int, mode: str) -> Any:
    file = open(descriptor, mode, closefd=False)  # noqa: SIM115
    file.seek(0)
    return file


def _read_tensor(data: Any, start: int, shape: Any, stored: Any, dtype: Any) -> Tensor:
    tensor = ops.empty(shape, dtype=stored, device="cpu")
    data.seek(start)
    data.readinto(tensor.numpy().reshape(-1).data)
    return tensor.to(dtype)  # NumPy has bfloat16 as float32


class _Writer(pickle.Pickler):
    def __init__(self, pickled: BinaryIO, data: BinaryIO) -> None:
        super().__init__(pickled, pickle.HIGHEST_PROTOCOL)
        self._data = data

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Tensor or value.device != "cpu" or value.requires_grad:
            return NotImplemented
        start, array = self._data.tell(), np.ascontiguousarray(value.numpy())
        self._data.write(array.data)
        layout = start, tuple(value.shape), array.dtype.name, value.dtype
        return _read_tensor, layout, vars(value) or None


class _Reader(pickle.Unpickler):
    def __init__(self, pickled: BinaryIO, data: io.BufferedReader) -> None:
        super().__init__(pickled)
        self._data = data

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return functools.partial(found, self._data) if found is _read_tensor else found


def write_value(descriptor: int, value: Any) -> tuple[int, int]:
    """Returns where the pickle starts, and its length."""
    pickled = io.BytesIO()
    with _open(descriptor, "wb") as file:
        _Writer(pickled, file).dump(value)
        return file.tell(), file.write(pickled.getbuffer())


def read_value(descriptor: int, start: int, length: int) -> Any:
    with _open(descriptor, "rb") as file:
        file.seek(start)
        return _Reader(io.BytesIO(file.read(length)), file).load()
