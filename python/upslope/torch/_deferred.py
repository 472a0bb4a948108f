"""Lets a library be imported though it names something that Upslope lacks.

Libraries name much that most of their users never reach: in imports, annotations, base classes and
tables. Where that would end the import, the library gets a stand-in, and its use raises instead.
Code that tests for a name, with `try` or `hasattr`, is told that it is missing.
"""

import ast
import dis
import functools
import linecache
import sys
from inspect import CO_OPTIMIZED
from types import FrameType, GenericAlias
from typing import Any, NoReturn

from upslope._core import Error
from upslope._drop_in.placeholder import Placeholder
from upslope.torch._inert import never

_MACHINERY = (
    "importlib",
    "_frozen_importlib",
    "upslope._drop_in.",
    "upslope.torch._switch",
    __name__,
)
_NAMING = ("IMPORT_NAME", "IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD")


@functools.cache
def _guarded_lines(filename: str) -> set[int]:
    """Those in the body of a `try`, or of a `with`, which may be contextlib's `suppress`."""
    return {
        line
        for node in ast.walk(ast.parse("".join(linecache.getlines(filename))))
        if isinstance(node, ast.Try | ast.With)
        for line in range(node.lineno, (node.body[-1].end_lineno or 0) + 1)
    }


def is_deferred(in_functions: bool = False) -> bool:
    """Whether the missing name is asked for by an unguarded line of a library being imported.

    With `in_functions` any unguarded line will do, such as one that passes it to `isinstance`.
    """
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(_MACHINERY):
        frame = frame.f_back
    if frame is None or str(frame.f_globals.get("__name__")).startswith("upslope."):
        return False
    code, spec = frame.f_code, frame.f_globals.get("__spec__")
    # A program's main module is never `_initializing`, and only functions are optimized.
    is_importing = getattr(spec, "_initializing", False) and not code.co_flags & CO_OPTIMIZED
    return (
        (in_functions or is_importing)
        and dis.opname[code.co_code[frame.f_lasti]] in _NAMING
        and frame.f_lineno not in _guarded_lines(code.co_filename)
    )


class _StandIn(Placeholder):
    def __getattr__(cls, member: str) -> Any:
        if not member.startswith("__") and is_deferred():
            return stand_in(cls._full_name, member)
        return super().__getattr__(member)

    def __bool__(cls) -> NoReturn:  # it may stand for a flag
        raise cls._refusal("")


@functools.cache
def stand_in(owner: str, name: str) -> Any:
    """A class that can be subclassed and subscripted, but not called."""
    if name.endswith("_available"):
        return never

    def refuse(member: str) -> Exception:
        message = f"Upslope lacks {owner}.{name}{member}; it can be imported, but not used"
        return AttributeError(message) if member else Error(message)

    members = {"_full_name": f"{owner}.{name}", "_refusal": staticmethod(refuse)}
    return _StandIn(name, (), members | {"__class_getitem__": classmethod(GenericAlias)})
