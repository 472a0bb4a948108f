"""Gives Upslope's classes the members that exist only because PyTorch's have them."""

from collections.abc import Callable
from typing import Any, TypeVar

from upslope._core import Tensor

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)


def method(function: F) -> F:
    """Also makes a function, whose first argument is a tensor, the method of the same name."""
    setattr(Tensor, function.__name__, function)
    return function


def extends(kind: type) -> Callable[[C], C]:
    """Copies the members of the decorated class to `kind`, so that all its instances have them."""

    def extend(additions: C) -> C:
        for name, member in vars(additions).items():
            if name not in ("__dict__", "__doc__", "__module__", "__weakref__", "__annotations__"):
                setattr(kind, name, member)
        return additions

    return extend
