"""`torch.autograd.forward_ad`. A dual is a recorded tensor, and `unpack_dual` finds its tangent."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from upslope import _core
from upslope._core import Context, Error, Tensor
from upslope._derivatives import Recording, check_vectors, make_variables
from upslope._function import Function
from upslope._modes import enable_grad

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]


def check_all_recorded(gaps_before: int) -> None:
    """Raises if recording has stopped since `_recording_gaps` gave that number."""
    if _core._recording_gaps() != gaps_before or not _core.is_grad_enabled():
        raise Error(
            "forward mode follows only what is recorded, so it cannot go through no_grad, or a "
            "grad without create_graph, as PyTorch's does; move that outside, or use detach. "
            "torch.autograd.functional.jvp takes their results as constants"
        )


class UnpackedDualTensor(NamedTuple):
    """A value, and its tangent if it has one."""

    primal: Tensor
    tangent: Tensor | None


class _Level:
    def __init__(self) -> None:
        self.was_recording = _core.is_grad_enabled()
        self.variables: list[Tensor] = []
        self.tangents: list[Tensor] = []
        self.gaps = 0


class _Thread(threading.local):
    level: _Level | None = None


_thread = _Thread()


class _WithoutTangent(Function):
    """Passes gradients on, but not tangents."""

    @staticmethod
    def forward(ctx: Context, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> Tensor:
        return grad

    @staticmethod
    def jvp(ctx: Context, tangent: Tensor) -> None:
        return None


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    """A block in which duals can be made and unpacked. Operators in it are recorded."""
    if _thread.level is not None:
        raise Error("dual levels cannot be nested; nest torch.func.jvp instead")
    _thread.level = _Level()
    try:
        with enable_grad():
            yield 0
    finally:
        _thread.level = None


def make_dual(tensor: Tensor, tangent: Tensor, *, level: Any = None) -> Tensor:
    """A copy of the tensor that carries the tangent, until the `dual_level` ends."""
    if (current := _thread.level) is None:
        raise Error("make_dual must be called inside `with dual_level():`")
    check_vectors("the tangents", [tangent], [tensor])
    if not current.variables:
        current.gaps = _core._recording_gaps()
    check_all_recorded(current.gaps)
    (variable,), (dual,) = make_variables([tensor])
    current.variables.append(variable)
    current.tangents.append(tangent)
    return dual


def unpack_dual(tensor: Tensor, *, level: Any = None) -> UnpackedDualTensor:
    """The tensor's value, and its tangent: None if it was not computed from a dual."""
    current = _thread.level
    if current is None or not current.variables:
        return UnpackedDualTensor(tensor, None)
    check_all_recorded(current.gaps)
    is_needed = _core._reaches_before([tensor, *current.tangents], current.variables[0])
    keeps_graph = current.was_recording and is_needed
    (tangent,) = Recording([tensor], current.variables).jvp(current.tangents, keeps_graph)
    current.gaps = _core._recording_gaps()  # that pass was not the user's
    if tangent is None:
        return UnpackedDualTensor(tensor, None)
    cut = _WithoutTangent.apply if keeps_graph else Tensor.detach
    return UnpackedDualTensor(cut(tensor), cut(tangent))
