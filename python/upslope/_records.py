"""Takes apart the records among a jitted function's arguments and results, as `copy` would."""

import collections
import dataclasses
import enum
import types
from collections.abc import Callable, Container
from typing import Any

import numpy as np

_RECORDS = (dict, list, slice, types.SimpleNamespace, collections.UserDict)
_KEPT_WHOLE = (enum.Enum, np.generic, np.dtype, bytes, complex, range, types.ModuleType)


def take_apart(value: Any, older: Container[int] | None) -> tuple[Any, ...] | None:
    """The arguments of `put_together`, or None if the value stands for itself.

    For a result, `older` has the addresses of the objects that existed before the call.
    """
    if older is None:
        is_record = isinstance(value, _RECORDS) or dataclasses.is_dataclass(value)
    else:
        is_record = id(value) not in older and not isinstance(value, _KEPT_WHOLE)
    try:
        parts = value.__reduce_ex__(4) if is_record else None
    except TypeError:  # it cannot be copied
        return None
    if not isinstance(parts, tuple):
        return None
    make, arguments, state, items, entries = (*parts, None, None, None)[:5]
    return make, arguments, state, list(items or ()), list(entries or ())


def put_together(
    make: Callable[..., Any], arguments: Any, state: Any, items: list[Any], entries: list[Any]
) -> Any:
    value = make(*arguments)
    if state is not None and hasattr(value, "__setstate__"):
        value.__setstate__(state)
    elif state is not None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        for name, item in {**(attributes or {}), **slots}.items():
            object.__setattr__(value, name, item)
    for item in items:
        value.append(item)
    for key, item in entries:
        value[key] = item
    return value
