"""Settings for the whole process. Most tune ONNX Runtime, and are only accepted."""

import enum
from typing import Any

import upslope
from upslope.onnxruntime._version import VERSION

_shared_pool_size = 0


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Caps the threads of later sessions whose `use_per_session_threads` is False."""
    global _shared_pool_size
    _shared_pool_size = intra_op_num_threads


def shared_pool_size() -> int:
    return _shared_pool_size


def set_seed(seed: int) -> None:
    """Seeds the random operators that have no seed of their own."""
    upslope.manual_seed(seed)


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this package follows."""
    return VERSION


def get_build_info() -> str:
    """Names Upslope and its release."""
    return f"Upslope {upslope.__version__}, with the interface of ONNX Runtime {VERSION}"


def print_debug_info() -> None:
    """Prints `get_build_info()`."""
    print(get_build_info())


def has_collective_ops() -> bool:
    """Always False."""
    return False


def set_default_logger_severity(severity: int) -> None:
    """Has no effect, since sessions log nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect, since sessions log nothing."""


def disable_telemetry_events() -> None:
    """Has no effect, since Upslope has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect, since Upslope has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect, since Upslope loads CUDA's libraries when it first needs them."""


class OrtAllocatorType(enum.IntEnum):
    """An argument of `OrtMemoryInfo`."""

    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    """An argument of `OrtMemoryInfo`."""

    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfo:
    """An argument of `create_and_register_allocator`."""

    def __init__(
        self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType
    ) -> None:
        self.name, self.allocator_type = name, allocator_type
        self.device_id, self.mem_type = device_id, mem_type


class OrtArenaCfg:
    """An argument of `create_and_register_allocator`."""

    def __init__(self, *settings: Any) -> None:
        pass


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None) -> None:
    """Has no effect, since Upslope plans each run's memory by itself."""


def create_and_register_allocator_v2(
    provider: str, mem_info: OrtMemoryInfo, options: dict[str, str], arena_cfg: OrtArenaCfg | None
) -> None:
    """Has no effect, since Upslope plans each run's memory by itself."""
