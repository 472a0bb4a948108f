"""`torch.autograd.profiler`. Upslope has no profiler of eager code, so labels have no effect."""

from contextlib import AbstractContextManager

from upslope._core import Error
from upslope.torch._inert import ignored_block

__all__ = ["emit_nvtx", "profile", "record_function"]

record_function = ignored_block


def profile(enabled: bool = True, **options: object) -> AbstractContextManager[None]:
    """Does nothing if it is not `enabled`, and otherwise raises `Error`."""
    if enabled:
        raise Error("Upslope lacks PyTorch's profiler; use cProfile, or pass enabled=False")
    return ignored_block()


emit_nvtx = profile
