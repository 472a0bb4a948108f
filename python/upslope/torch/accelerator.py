"""`torch.accelerator`. The accelerator is a `cuda` device, if Upslope finds one."""

from typing import Any

import upslope
from upslope.torch.cuda import current_device as current_device_index
from upslope.torch.cuda import device as device_index
from upslope.torch.cuda import device_count, empty_cache, is_available, synchronize
from upslope.torch.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "device_index",
    "empty_cache",
    "is_available",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> Any:
    """The device "cuda" if there is one, and otherwise None."""
    return upslope.device("cuda") if is_available() else None
