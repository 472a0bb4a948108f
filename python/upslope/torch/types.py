"""`torch.types`: names for annotations."""

import os
from typing import IO, Any

import upslope

__all__ = ["Device", "FileLike", "Number"]

Number = int | float | bool
Device = str | int | None
FileLike = str | os.PathLike[str] | IO[bytes]
_bool, _float, _int, _dtype = bool, float, int, upslope.DType
_device: Any = upslope.device
_size = list[int] | tuple[int, ...]
