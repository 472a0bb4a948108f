"""The names of devices, and the one on which tensors are made by default."""

import functools
import re
import sys
import threading
from typing import Any

from upslope import _core
from upslope._core import Error

__all__ = ["device", "get_default_device", "set_default_device"]

# With those that programs name on other machines.
_KINDS = "cpu|cuda|opencl|meta|hip|hpu|mps|mtia|npu|xla|xpu"
_entered = threading.local()
# NVIDIA's pip packages may be in any of them.
_core._set_package_folders([str(folder) for folder in sys.path if str(folder).isprintable()])


class device(str):
    """The name of a device, such as `device("cpu")` or `device("cuda", 1)`. It is also a string.

    Tensors on "meta" have a type and a shape but no values. In a `with` block, a device is this
    thread's default for new tensors. Whether it exists is checked when a tensor is put there.
    """

    __slots__ = ()

    def __new__(cls, type: str | int, index: int | None = None) -> "device":
        name = f"cuda:{type}" if isinstance(type, int) else type
        return _named(name if index is None else f"{name}:{index}")

    @property
    def type(self) -> str:
        """The kind of device: "cpu", "cuda", "opencl" or "meta"."""
        return str(self).partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        """Which device of its kind it is, or None if the name does not say."""
        number = self.partition(":")[2]
        return int(number) if number else None

    def __enter__(self) -> "device":
        vars(_entered).setdefault("outer", []).append(_core._default_device())
        _core._set_default_device(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _core._set_default_device(_entered.outer.pop())

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"


# One object for each name, since jit tells objects apart by identity.
@functools.cache
def _named(name: Any) -> device:
    if not isinstance(name, str) or not re.fullmatch(rf"({_KINDS})(:[0-9]+)?", name):
        raise Error(f"{name!r} is not the name of a device, such as 'cpu' or 'cuda:0'")
    return str.__new__(device, name)


_as_device = device  # for where a parameter has that name


def get_default_device() -> device:
    """Where this thread makes a tensor when no device is given. At first it is the CPU."""
    return device(_core._default_device() or "cpu")


def set_default_device(device: str | int | None) -> None:
    """Sets where this thread makes a tensor when no device is given. None is the CPU."""
    _core._set_default_device(None if device is None else _as_device(device))
