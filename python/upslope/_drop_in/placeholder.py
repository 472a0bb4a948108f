"""Names that libraries import, though Upslope lacks what they stand for."""

import abc
from collections.abc import Callable
from typing import Any, NoReturn


class Placeholder(abc.ABCMeta):  # so that a subclass may have abstract bases too
    """The type of a stand-in, which can be imported and subclassed, but not called."""

    _full_name: str
    _refusal: Callable[[str], Exception]

    def __repr__(cls) -> str:
        return cls._full_name

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise cls._refusal("")

    def __getattr__(cls, member: str) -> NoReturn:
        raise cls._refusal(f".{member}")


def make_placeholder(name: str, refusal: Callable[[str], Exception]) -> type:
    """`refusal` makes the error for a call from "", and an AttributeError from ".member"."""
    members = {"_full_name": name, "_refusal": staticmethod(refusal)}
    return Placeholder(name.rpartition(".")[2], (), members)
