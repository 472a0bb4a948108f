"""Python effects that jitted code repeats on every call: counting an optimiser's steps, moving a
schedule on, and switching a mode."""

import contextvars
import dataclasses
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from upslope import _core
from upslope._core import Tensor


class _Effect:
    """Changes some dicts, and can put them back if the call then fails."""

    def __init__(self, action: Callable[[], Any], changed: Iterable[dict[Any, Any]]) -> None:
        self._action, self._changed = action, list(changed)
        self._before: list[dict[Any, Any]] = []

    def run(self) -> Any:
        self._before = [entries.copy() for entries in self._changed]
        return self._action()

    def undo(self) -> None:
        for entries, before in zip(self._changed, self._before, strict=True):
            entries.clear()
            entries.update(before)


@dataclasses.dataclass
class Tracing:
    """What optimisers and schedulers must know of the trace that is being made."""

    # The function may read or set a learning rate itself, so its trace holds for one rate.
    reads_rate: bool
    # Owns the effects, which the library holds weakly so that the collector can see through them.
    effects: list[_Effect]
    made: list[object] = dataclasses.field(default_factory=list)
    obstacle: str = ""


tracing: contextvars.ContextVar[Tracing] = contextvars.ContextVar("tracing")


def note_made(owner: object) -> None:
    """An optimiser or a scheduler that the traced function makes starts afresh in every call."""
    if _core._is_jit_tracing():
        tracing.get().made.append(owner)


def must_replay(owner: object) -> bool:
    """Whether jit is tracing, and this optimiser or scheduler outlasts the call."""
    return _core._is_jit_tracing() and all(owner is not each for each in tracing.get().made)


def replay(action: Callable[[], Any], changed: Iterable[dict[Any, Any]]) -> Tensor:
    """Calls `action` now, and before each later call of the trace. It may change those dicts.

    It returns None, or rows of numbers. Those are an input of each call, which this returns.
    """
    effect = _Effect(action, changed)
    tracing.get().effects.append(effect)
    return _core._replay(weakref.proxy(effect))
