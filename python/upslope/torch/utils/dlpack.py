"""`torch.utils.dlpack`: DLPack in its older form, which passes a capsule."""

from types import SimpleNamespace
from typing import Any

import upslope
from upslope._core import Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule through which one other library can share the tensor's memory."""
    return tensor.__dlpack__()


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor over the memory of a capsule, or of another library's array."""
    if type(ext_tensor).__name__ == "PyCapsule":
        return upslope.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: ext_tensor))
    return upslope.from_dlpack(ext_tensor)
