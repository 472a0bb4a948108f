"""The operators' `__doc__` and `__signature__`, which the bindings ask for only when they are read.

A description is the `///` comment on the C++ declaration of the operator's name, followed by what
its binding adds for Python.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from upslope._core import Tensor
from upslope._descriptions import DESCRIPTIONS

_WIDTH = 96  # that of the comments


class _TypeName(str):
    """An annotation that is printed without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _resolved(text: str) -> str:
    name = text.removeprefix("@copydoc ")
    return text if name == text else DESCRIPTIONS[name]


def description_of(operator: Any) -> str:
    name = operator.__name__
    parts = [DESCRIPTIONS[name]] if name in DESCRIPTIONS else []
    for _, note, _ in operator.__nb_signature__:
        if note:
            parts.append("\n".join(textwrap.fill(line, _WIDTH) for line in note.splitlines()))
    if not parts and name.endswith("_"):
        pure = name.removesuffix("_")
        return (
            f"`{pure}` in place: writes the result into the tensor, and returns the tensor.\n\n"
            + description_of(getattr(Tensor, pure))
        )
    return "\n\n".join(map(_resolved, dict.fromkeys(parts)))


def signatures_of(operator: Any) -> Iterator[inspect.Signature]:
    """nanobind gives each overload as the text of a `def`, with \\0, \\1... for its defaults."""
    for text, _, defaults in operator.__nb_signature__:
        text = re.sub(r"upslope\._core\.|collections\.abc\.|None \| (?=None)", "", text)
        text = re.sub(r"\\(\d+)", r"defaults[\1]", text)
        scope = {"defaults": defaults}
        exec(f"from __future__ import annotations\n{text}: pass", scope)
        function = scope[operator.__name__]
        function.__annotations__ = {k: _TypeName(v) for k, v in function.__annotations__.items()}
        yield inspect.signature(function)


def signature_of(operator: Any) -> inspect.Signature:
    if len(operator.__nb_signature__) > 1:
        raise AttributeError(f"{operator.__name__} has several signatures; __doc__ lists them")
    return next(signatures_of(operator))


def docstring_of(operator: Any) -> str:
    """help() shows only one signature by itself, so several are listed here."""
    if len(operator.__nb_signature__) == 1:
        return description_of(operator)
    listed = "".join(f"{operator.__name__}{each}\n" for each in signatures_of(operator))
    return f"{listed}\n{description_of(operator)}"
