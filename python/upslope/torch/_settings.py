"""PyTorch's global switches, its assertions, and other small functions of its top level."""

import importlib
import math
from collections.abc import Callable
from typing import Any

from upslope._core import Error, Tensor, _OutOfMemoryError, _print_options, get_num_threads
from upslope._modes import inference_mode
from upslope.torch._inert import ignored, never

__all__ = [
    "OutOfMemoryError",
    "_assert",
    "_assert_async",
    "_check",
    "_check_tensor_all",
    "_check_tensor_all_with",
    "_check_with",
    "are_deterministic_algorithms_enabled",
    "e",
    "get_device_module",
    "get_float32_matmul_precision",
    "get_num_interop_threads",
    "is_deterministic_algorithms_warn_only_enabled",
    "is_inference_mode_enabled",
    "newaxis",
    "set_float32_matmul_precision",
    "set_flush_denormal",
    "set_num_interop_threads",
    "set_printoptions",
    "to_dlpack",
    "typename",
    "use_deterministic_algorithms",
]

e, newaxis = math.e, None
set_flush_denormal = never  # as PyTorch answers on a CPU that cannot
OutOfMemoryError = _OutOfMemoryError
get_num_interop_threads, set_num_interop_threads = get_num_threads, ignored
_chosen: dict[str, Any] = {"deterministic": False, "warn_only": False, "precision": "highest"}
_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"precision": 4, "threshold": math.inf},
}
_Message = Callable[[], str] | None


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Only notes the choice: Upslope's operators give the same results on every run."""
    _chosen.update(deterministic=bool(mode), warn_only=bool(warn_only))


def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` that `use_deterministic_algorithms` was last given."""
    return bool(_chosen["deterministic"])


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return bool(_chosen["warn_only"])


def set_float32_matmul_precision(precision: str) -> None:
    """Only notes the lowest precision allowed: Upslope always multiplies float32 in full."""
    if precision not in ("highest", "high", "medium"):
        raise Error(f"the precision must be 'highest', 'high' or 'medium', not {precision!r}")
    _chosen["precision"] = precision


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given."""
    return str(_chosen["precision"])


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return bool(getattr(inference_mode._state, "modes", [])[-1:] == [True])


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors are shown. `sci_mode=False` forbids exponents; True cannot force them."""
    options: dict[str, Any] = _print_options
    if profile is not None:
        options.clear()
        options.update(_PROFILES[profile])
    given = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "max_line_width": linewidth,
    }
    options.update({key: value for key, value in given.items() if value is not None})
    options["suppress_small"] = sci_mode is False


def get_device_module(device: Any = None) -> Any:
    """`torch.cpu` or `torch.cuda`: that of the device, or else of any accelerator."""
    torch = importlib.import_module("upslope.torch")
    chosen = torch.accelerator.current_accelerator() or "cpu" if device is None else device
    return getattr(torch, torch.device(chosen).type)


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule, through which one other library can share the tensor's memory."""
    return tensor.__dlpack__()


def typename(obj: Any) -> str:
    """The name of a class or function, or else of the object's type, with its module."""
    if isinstance(obj, Tensor):
        return str(obj.type())  # type: ignore[call-arg]
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


def _check_with(error_type: type[Exception], cond: Any, message: _Message = None) -> None:
    if not cond:
        raise error_type(message() if message else "a checked condition is false")


def _check(cond: Any, message: _Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(
    error_type: type[Exception], cond: Tensor, message: _Message = None
) -> None:
    _check_with(error_type, cond.all(), message)


def _check_tensor_all(cond: Tensor, message: _Message = None) -> None:
    _check(cond.all(), message)


def _assert(condition: Any, message: str) -> None:
    _check_with(AssertionError, condition, lambda: message)


def _assert_async(tensor: Tensor, assert_msg: str = "an asserted tensor is zero") -> None:
    _check(tensor, lambda: assert_msg)
