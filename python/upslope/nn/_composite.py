import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from upslope._core import _call_as_operator

F = TypeVar("F", bound=Callable[..., Any])


def composite(function: F) -> F:
    """Marks an operator that is made of others, so that errors in backward name it and not them."""
    name = function.__name__.lstrip("_")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _call_as_operator(name, function, args, kwargs)

    return cast(F, call)
