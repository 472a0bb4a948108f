"""The memory calls of DVPP, a board's image and video hardware. The rest is not supported."""

from typing import NoReturn

from acl import _memory
from acl._library import Handle

__all__ = ["dvpp_free", "dvpp_malloc"]


def dvpp_malloc(size: int) -> tuple[int, int]:
    """Returns `(address, ret)` for ordinary device memory, as `acl.rt.malloc` (`acldvppMalloc`)."""
    return _memory.malloc(size)


def dvpp_free(dev_ptr: Handle) -> int:
    """Frees memory from `dvpp_malloc` (`acldvppFree`)."""
    return _memory.free(dev_ptr)


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"Upslope has no acl.media.{name}: of DVPP it has only dvpp_malloc and dvpp_free; "
        "decode and resize with Pillow or OpenCV"
    )
