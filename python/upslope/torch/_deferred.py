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
import traceback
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
_IMPORTS = ("IMPORT_NAME", "IMPORT_FROM")
_NAMING = (*_IMPORTS, "LOAD_ATTR", "LOAD_METHOD")


@functools.cache
def _unguarded_lines(filename: str) -> set[int]:
    """Those outside the body of each `try`, and of each `with`, which may be `suppress`."""
    source = linecache.getlines(filename)
    return set(range(1, len(source) + 1)) - {
        line
        for node in ast.walk(ast.parse("".join(source)))
        if isinstance(node, ast.Try | ast.With)
        for line in range(node.lineno, (node.body[-1].end_lineno or 0) + 1)
    }


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _instruction_of(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def is_deferred(in_functions: bool = False) -> bool:
    """Whether the missing name is asked for by an unguarded line of a library being imported.

    With `in_functions` any unguarded line will do, such as one that passes it to `isinstance`.
    """
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    callers = (frame for frame in stack if not _module_of(frame).startswith(_MACHINERY))
    if (asker := next(callers, None)) is None or _instruction_of(asker) not in _NAMING:
        return False
    package, spec = _module_of(asker).partition(".")[0], asker.f_globals.get("__spec__")
    # A program's main module is never `_initializing`, and only functions are optimized.
    is_importing = (
        getattr(spec, "_initializing", False) and not asker.f_code.co_flags & CO_OPTIMIZED
    )
    if package == "upslope" or not (is_importing or in_functions):
        return False
    catchers = [asker]
    if _instruction_of(asker) in _IMPORTS:  # a library may try a module of its own, and fall back
        own = (frame for frame in callers if _module_of(frame).partition(".")[0] == package)
        catchers += [frame for frame in own if _instruction_of(frame) in _IMPORTS]
    return all(frame.f_lineno in _unguarded_lines(frame.f_code.co_filename) for frame in catchers)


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
