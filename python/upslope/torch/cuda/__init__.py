"""`torch.cuda`: what Upslope's `cuda` devices are, and whether there are any."""

import contextlib
import ctypes
import functools
import itertools
import time
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import upslope
from upslope._core import Error, Tensor
from upslope._core import _OutOfMemoryError as OutOfMemoryError
from upslope.torch._inert import ignored, ignored_block, never
from upslope.torch._types import CUDA_TYPES

__all__ = [
    "Event",
    "OutOfMemoryError",
    "Stream",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "ipc_collect",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "stream",
    "synchronize",
]

globals().update(CUDA_TYPES)
empty_cache = upslope.empty_cache
ipc_collect = reset_max_memory_allocated = reset_peak_memory_stats = ignored
stream = ignored_block
is_current_stream_capturing = never
_initialized = False  # libraries ask before they save a GPU's own generator; there is none
# The driver's CU_DEVICE_ATTRIBUTE_ numbers.
_ATTRIBUTES = {"major": 75, "minor": 76, "multi_processor_count": 16}


@functools.cache
def device_count() -> int:
    """The number of `cuda` devices that Upslope can use."""
    for count in itertools.count():
        try:
            upslope.empty(0, device=f"cuda:{count}")
        except Error:
            break
    return count


def is_available() -> bool:
    """Whether Upslope has a `cuda` device."""
    return device_count() > 0


is_initialized = is_available


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a `cuda` device: each of them has bfloat16."""
    return is_available()


def _index_of(device: Any) -> int:
    index = device if isinstance(device, int) else int(str(device or "").partition(":")[2] or 0)
    if not 0 <= index < device_count():
        raise Error(f"there is no cuda:{index}; Upslope finds {device_count()} cuda device(s)")
    return index


def current_device() -> int:
    """Always 0, which is the device that "cuda" names."""
    return _index_of(0)


def set_device(device: Any) -> None:
    """Accepts only the first device, since "cuda" always names that one."""
    if not (isinstance(device, int) and device < 0) and _index_of(device) != 0:
        raise Error(
            f"Upslope cannot make {device} the current device; name it in each call, or choose "
            "this process's GPU with CUDA_VISIBLE_DEVICES"
        )


def device(device: Any) -> contextlib.AbstractContextManager[None]:
    """A context manager that accepts what `set_device` does, and None."""
    if device is not None:
        set_device(device)
    return contextlib.nullcontext()


def synchronize(device: Any = None) -> None:
    """Waits for the work that has been sent to a device."""
    upslope.zeros(1, device=f"cuda:{_index_of(device)}").item()


def get_device_properties(device: Any = None) -> SimpleNamespace:
    """The `name`, `total_memory`, `major`, `minor` and `multi_processor_count` of a device."""
    index, driver = _index_of(device), ctypes.CDLL("libcuda.so.1")
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    driver.cuDeviceGetName(name, len(name), index)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), index)
    properties = SimpleNamespace(name=name.value.decode(), total_memory=memory.value)
    for attribute, number in _ATTRIBUTES.items():
        driver.cuDeviceGetAttribute(ctypes.byref(value := ctypes.c_int()), number, index)
        setattr(properties, attribute, value.value)
    return properties


def get_device_name(device: Any = None) -> str:
    """The name of a device's hardware."""
    return str(get_device_properties(device).name)


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """The major and minor numbers of a device's compute capability."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def memory_allocated(device: Any = None) -> int:
    """0 if there is no `cuda` device. Otherwise it raises, since Upslope keeps no such count."""
    if is_available():
        raise Error("Upslope does not count a GPU's memory; nvidia-smi shows what a process holds")
    return 0


max_memory_allocated = max_memory_reserved = memory_reserved = memory_allocated


def manual_seed(seed: int) -> None:
    """Seeds the one generator that all devices draw from, unless there is no `cuda` device."""
    if is_available():
        upslope.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: Any = "cuda") -> Tensor:
    """The state of the one generator that all devices draw from."""
    _index_of(device)
    return upslope.get_rng_state()


def set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    """Restores what `get_rng_state` returned."""
    _index_of(device)
    upslope.set_rng_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """`get_rng_state` for each `cuda` device."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Sequence[Tensor]) -> None:
    """`set_rng_state` for each `cuda` device."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


class Stream:
    """Stands for a device's only stream. Its work runs in order, so nothing has to wait."""

    wait_event = wait_stream = staticmethod(ignored)

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = upslope.device("cuda", _index_of(device))

    def synchronize(self) -> None:
        """Waits for the work that has been sent to the device."""
        synchronize(self.device)


current_stream = default_stream = Stream


class Event:
    """A moment in a device's work, for timing it. Recording one waits for the device."""

    synchronize = staticmethod(ignored)

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._seconds: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Notes the time at which the work so far has ended."""
        (stream or Stream()).synchronize()
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        """The milliseconds from this event to another."""
        if self._seconds is None or end_event._seconds is None:
            raise Error("elapsed_time: both events must be recorded first")
        return (end_event._seconds - self._seconds) * 1000
