"""What a schedule's `state_dict` keeps of its attributes."""

import copy
from collections import deque
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from upslope._core import Tensor

# The ids of the schedules that are being saved, since schedules may refer to each other in a cycle.
_being_saved: ContextVar[tuple[int, ...]] = ContextVar("being_saved", default=())


def _is_schedule(value: Any) -> bool:
    return hasattr(value, "get_last_lr") and hasattr(value, "state_dict")


def _can_keep(value: Any) -> bool:
    """Whether `up.save` could write it. Functions, modules and the like are no part of a state."""
    if isinstance(value, Mapping):
        return all(map(_can_keep, (*value.keys(), *value.values())))
    if isinstance(value, list | tuple | set | deque):
        return all(map(_can_keep, value))
    is_data = isinstance(value, int | float | str | Tensor | np.ndarray | np.generic | None)
    return is_data or (_is_schedule(value) and id(value) not in _being_saved.get())


def _kept(value: Any) -> Any:
    if _is_schedule(value):
        return value.state_dict()
    if isinstance(value, Mapping):
        return {key: _kept(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | deque):
        return (tuple if isinstance(value, tuple) else list)(map(_kept, value))
    return value.detach().clone() if isinstance(value, Tensor) else copy.copy(value)


def attributes_of(owner: object) -> dict[str, Any]:
    """A copy of those attributes that are data, with each schedule among them as its state."""
    attributes = getattr(owner, "__dict__", {})
    token = _being_saved.set((*_being_saved.get(), id(owner)))
    try:
        return {name: _kept(value) for name, value in attributes.items() if _can_keep(value)}
    finally:
        _being_saved.reset(token)


def _restored(current: Any, saved: Any) -> Any:
    """Converts a saved value to the type of the attribute that it replaces."""
    if _is_schedule(current):
        current.load_state_dict(saved)
        return current
    if isinstance(current, list | tuple) and any(map(_is_schedule, current)):
        return type(current)(_restored(*pair) for pair in zip(current, saved, strict=True))
    if isinstance(current, dict) and isinstance(saved, Mapping):
        restored = copy.copy(current)  # it may be a Counter or a defaultdict
        restored.clear()
        for key, item in saved.items():
            restored[key] = _restored(current.get(key), item)
        return restored
    if isinstance(current, deque):
        return deque(saved, current.maxlen)
    if hasattr(current, "_make"):
        return current._make(saved)
    return set(saved) if isinstance(current, set) else copy.deepcopy(saved)


def set_attributes(owner: object, saved: Mapping[str, Any]) -> None:
    """Undoes `attributes_of`."""
    for name, value in saved.items():
        vars(owner)[name] = _restored(vars(owner).get(name), value)
