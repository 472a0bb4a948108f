"""Replacing built-in operators, and adding new ones."""

import keyword
import sys
from collections.abc import Callable
from typing import Any

from upslope import _core, _operators
from upslope._core import Error, Tensor

_added: dict[str, Callable[..., Any]] = {}
_overrides: dict[object, Callable[..., Any] | None] = {}  # by operator, for jit to watch


class Registration:
    """Puts back what was there before, on `remove()` or at the end of a `with` block."""

    def __init__(self, undo: Callable[[], object]) -> None:
        self._undo: Callable[[], object] | None = undo

    def remove(self) -> None:
        """Undoes the registration. A second call does nothing."""
        undo, self._undo = self._undo, None
        if undo is not None:
            undo()

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _check_callable(function: object) -> None:
    if isinstance(function, type) and hasattr(function, "apply"):
        raise Error(f"register {function.__name__}.apply, not the class itself")
    if not callable(function):
        raise Error(f"an operator must be callable, not {type(function).__name__}")


def _built_in(name: str) -> object:
    operator = getattr(_operators, name, None) or getattr(Tensor, name, None)
    if type(operator) is not type(_operators.add):
        raise Error(f"there is no operator '{name}' to replace; add one with register_operation")
    return operator


def _set_override(operator: object, function: Callable[..., Any] | None) -> Any:
    _overrides[operator] = function
    return _core._set_override(operator, function)


def register_function(name: str, function: Callable[..., Any]) -> Registration:
    """Sends a built-in operator's calls to `function`, whose own calls reach the built-in.

    It applies to the function, the method and the symbol: `add(x, y)`, `x.add(y)` and `x + y`. It
    does not apply to the in-place form, nor to what other operators and compiled models do inside.
    The result's `remove()`, or the end of a `with` block on it, restores what was there before.
    """
    _check_callable(function)
    operator = _built_in(name)
    previous = _set_override(operator, function)
    return Registration(lambda: _set_override(operator, previous))


def unregister_function(name: str) -> None:
    """Removes the replacement that `register_function` made, and so restores the built-in."""
    if _set_override(_built_in(name), None) is None:
        raise Error(f"no function is registered for '{name}'")


def _publish(name: str, function: Callable[..., Any] | None) -> None:
    for names in (_added, vars(sys.modules["upslope"]), vars(sys.modules["upslope.ops"])):
        if function is None:
            names.pop(name, None)
        else:
            names[name] = function


def register_operation(name: str, function: Callable[..., Any]) -> Registration:
    """Adds an operator: `upslope.name(...)` and `upslope.ops.name(...)` then call `function`.

    The name must not be one of Upslope's own. The result's `remove()`, or the end of a `with` block
    on it, restores what was there before.
    """
    _check_callable(function)
    if not name.isidentifier() or keyword.iskeyword(name):
        raise Error(f"'{name}' cannot be the name of a Python function")
    is_taken = hasattr(sys.modules["upslope"], name) or hasattr(sys.modules["upslope.ops"], name)
    if is_taken and name not in _added:
        raise Error(f"upslope.{name} exists; to replace an operator, use register_function")
    previous = _added.get(name)
    _publish(name, function)
    return Registration(lambda: _publish(name, previous))


def unregister_operation(name: str) -> None:
    """Removes an operator that `register_operation` added."""
    if name not in _added:
        raise Error(f"no operation is registered as '{name}'")
    _publish(name, None)
