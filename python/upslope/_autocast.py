"""Mixed precision."""

import contextlib
from typing import Any

from upslope import _core
from upslope._core import DType, Error

__all__ = ["autocast"]


class autocast(contextlib.ContextDecorator):
    """Runs products, convolutions and attention in a 16-bit type, in a block or a function.

    Losses, and on a GPU also sums, norms and exponentials, run in float32. Other operators keep
    their inputs' types. It applies to this thread's tensors on the CPU if `device_type` is "cpu",
    and else to those on GPUs. `dtype` is by default bfloat16 on the CPU and float16 on a GPU.
    `enabled=False` turns an outer block off. No converted weights are cached.
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._on_gpus = device_type != "cpu"
        if enabled and dtype is not None and not dtype.is_floating_point:
            raise Error(f"autocast: needs a floating type, not {dtype}")
        self._dtype, self._enabled = dtype, enabled
        self._outer: list[DType | None] = []

    def _recreate_cm(self) -> "autocast":
        """Each call of a decorated function gets its own, since threads may share the function."""
        return autocast("cuda" if self._on_gpus else "cpu", self._dtype, self._enabled)

    def __enter__(self) -> "autocast":
        outer = _core._autocast_dtype(self._on_gpus)
        self._outer.append(outer)
        dtype = self._dtype or outer or usual_dtype(self._on_gpus)
        is_on = self._enabled and (dtype.itemsize == 2 or self._on_gpus)
        _core._set_autocast_dtype(self._on_gpus, dtype if is_on else None)
        return self

    def __exit__(self, *exception: object) -> None:
        _core._set_autocast_dtype(self._on_gpus, self._outer.pop())


def usual_dtype(on_gpus: bool) -> DType:
    return _core._dtype_named("float16" if on_gpus else "bfloat16")


def as_now() -> Any:
    """A function whose context manager restores the present state, for code that is rerun."""
    states = [(kind, _core._autocast_dtype(kind != "cpu")) for kind in ("cpu", "cuda")]

    def restore() -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        for kind, dtype in states:
            stack.enter_context(autocast(kind, dtype, dtype is not None))
        return stack

    return restore
