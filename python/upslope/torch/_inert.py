"""Functions for the calls that only tune PyTorch, or only guide its compilers."""

import contextlib
from typing import Any


def ignored(*args: Any, **kwargs: Any) -> None:
    """Does nothing: this call only tunes PyTorch."""


def ignored_block(*args: Any, **kwargs: Any) -> contextlib.AbstractContextManager[None]:
    """A context manager that does nothing: this block only tunes PyTorch."""
    return _nothing()


@contextlib.contextmanager  # which also makes it a decorator
def _nothing() -> Any:
    yield


def unchanged(fn: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A decorator, with arguments or without, that changes nothing: it only guides a compiler."""
    return fn if callable(fn) or isinstance(fn, property | classmethod) else unchanged


def never(*args: Any, **kwargs: Any) -> bool:
    """Always False in Upslope."""
    return False
