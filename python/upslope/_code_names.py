"""Reads from a function's bytecode which globals and attributes it may use."""

import dis
import functools
import sys
import types
from typing import Any, NamedTuple

_FILLERS = ("COPY", "DUP_TOP", "LOAD_CONST", "LOAD_SMALL_INT", "BINARY_SUBSCR")
_GENERATORS = ("default_rng", "RandomState", "Random", "SystemRandom")
_ATTRIBUTE_PLACES = ("ATTR", "METHOD", "SUPER_ATTR", "FROM")


class Names(NamedTuple):
    """The names in a function's code, and in the code nested in it."""

    # Each name, whether it is a closure's rather than a global, and a line that uses it.
    variables: dict[tuple[str, bool], int]
    attributes: set[str]
    methods: set[str]  # the attributes that are only called
    # The variables and attributes that are counted up or appended to. Such a use does not put the
    # value into a result, and is not listed above.
    tallies: set[str]
    strings: set[str]
    listed: set[str]  # the strings in constant tuples, such as the keywords of a call
    imports: set[str]
    unseeded: set[str]  # the random generators that it makes with no seed


def _is_tally(following: list[dis.Instruction]) -> bool:
    """Whether the value that was just loaded goes into `+= 1`, `[0] += 1` or `.append(...)`."""
    previous = ""
    for instruction in following:
        if instruction.opname == "INPLACE_ADD" or instruction.argrepr == "+=":
            return previous.startswith(("LOAD_CONST", "LOAD_SMALL_INT"))
        if not instruction.opname.startswith(_FILLERS) and instruction.argrepr != "[]":
            is_method = instruction.opname in ("LOAD_METHOD", "LOAD_ATTR")
            return not previous and is_method and instruction.argval == "append"
        previous = instruction.opname
    return False


def _is_bare_call(following: list[dis.Instruction]) -> bool:
    """Whether the value that was just loaded is called with no arguments."""
    calls = [each for each in following if each.opname not in ("PRECALL", "PUSH_NULL")]
    return bool(calls) and calls[0].opname.startswith("CALL") and calls[0].arg == 0


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType, finds_tallies: bool) -> Names:
    """Without `finds_tallies`, a tally is a use like any other. So it is beside a gradient hook."""
    names = Names({}, *(set() for _ in Names._fields[1:]))
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    lines, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    finds_tallies = finds_tallies and "register_hook" not in code.co_names
    for index, instruction in enumerate(instructions):
        line = lines.get(instruction.offset) or line
        action, _, place = instruction.opname.partition("_")
        name, is_variable = instruction.argval, place in ("GLOBAL", "NAME", "DEREF")
        if instruction.opname == "IMPORT_NAME":
            names.imports.add(name)
        elif not is_variable and place not in _ATTRIBUTE_PLACES:
            continue
        elif finds_tallies and action == "LOAD" and _is_tally(instructions[index + 1 : index + 8]):
            names.tallies.add(name)
        elif action == "STORE" and name in names.tallies:
            continue
        elif is_variable:
            names.variables.setdefault((name, place == "DEREF"), line)
        elif place == "METHOD" or "NULL|self" in instruction.argrepr:
            names.methods.add(name)
        else:
            names.attributes.add(name)
        if name in _GENERATORS and _is_bare_call(instructions[index + 1 : index + 4]):
            names.unseeded.add(name)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = names_in(constant, finds_tallies)
            names.variables.update(inner.variables | names.variables)
            for mine, theirs in zip(names[1:], inner[1:], strict=True):
                mine.update(theirs)
        elif isinstance(constant, str):
            names.strings.add(constant)
        elif isinstance(constant, tuple):
            names.listed.update(item for item in constant if isinstance(item, str))
    return names


def _is_ours(value: Any) -> bool:
    if issubclass(type(value), types.ModuleType):
        return str(vars(value).get("__name__")).partition(".")[0] == "upslope"
    return type(value) is type and any(
        str(c.__module__).startswith("upslope.") for c in value.__mro__
    )


def is_foreign_package(package: str) -> bool:
    """Whether it is installed, and does not use Upslope. Its code is then not read."""
    # `torch` may be another name for one of Upslope's packages.
    package = getattr(sys.modules.get(package), "__name__", package).partition(".")[0]
    if package in ("numpy", "upslope") or (
        package in sys.stdlib_module_names and package != "test"
    ):
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    if "site-packages" not in file and "dist-packages" not in file:
        return False
    parts = [m for name, m in list(sys.modules.items()) if name.partition(".")[0] == package]
    return not any(
        _is_ours(value) for part in parts for value in list(getattr(part, "__dict__", {}).values())
    )
