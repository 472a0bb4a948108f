"""Lists the public names of the Python packages, and whether each has a description.

A function gives the same entry whether it is written in Python or bound from C++.
"""

import ast
import enum
import importlib
import inspect
import pickle
import pkgutil
import re
import subprocess
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import acl
import upslope
from compatibility import Declaration, Entry
from upslope import _core, _dispatch, _results, linalg
from upslope.nn import _state

TORCH = "upslope.torch"
# Programs use these classes, though only as the results of calls.
RETURNED = (
    _core.HookHandle,
    _core.Node,
    _dispatch.Registration,
    _results.Extremes,
    _state.IncompatibleKeys,
    linalg.Eigenpairs,
    linalg.LeastSquares,
    linalg.QR,
    linalg.SVD,
    linalg.SignAndLog,
)
PROTOCOLS = re.compile(
    r"__([ri]?(add|sub|mul|truediv|floordiv|mod|pow|matmul|[lr]shift|and|or|xor)|neg|pos|abs|invert|[gl][te]"
    r"|len|iter|call|[gs]etitem|enter|bool|int|float|index|array|dlpack)__"
)
# The lines that nanobind and dataclasses put into a docstring by themselves.
GENERATED_LINE = re.compile(r"(\d+\. ``)?\w*\(.*\)( -> .*)?(``)?|Overloaded function\.|")


def text_of(value: Any) -> str:
    """A default or a constant. 1.0 is written as 1, since a binding may hold either."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith(("upslope", "acl"))


def bound_signature(text: str, defaults: tuple[Any, ...] | None) -> inspect.Signature:
    """Reads one overload from nanobind, in whose text `\\0` stands for the first default."""
    definition: Any = ast.parse(re.sub(r"\\=?(\d+)", r"defaults[\1]", text) + ": ...").body[0]
    definition.name, definition.returns = "function", None
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    names: dict[str, Any] = {"defaults": defaults, "upslope": upslope}
    exec(ast.unparse(definition), names)
    return inspect.signature(names["function"])


class Text(str):
    """Appears in a signature without quotes."""

    __repr__ = str.__str__


def overloads_of(function: Any, is_method: bool) -> list[tuple[str, ...] | None]:
    """The parameters of each overload, or a single None if they are not known."""
    if bound := getattr(function, "__nb_signature__", None):
        signatures = [bound_signature(text, defaults) for text, _, defaults in bound]
    elif inspect.isfunction(function) and is_ours(function):
        signatures = [inspect.signature(function)]
    else:
        return [None]
    overloads: list[tuple[str, ...] | None] = []
    for signature in signatures:
        parameters = [
            p.replace(
                annotation=p.empty,
                default=p.empty if p.default is p.empty else Text(text_of(p.default)),
            )
            for p in list(signature.parameters.values())[is_method:]
        ]
        overloads.append(Entry.parse(f"f{inspect.Signature(parameters)}").parameters)
    return overloads


def has_description(value: Any) -> bool:
    lines = (getattr(value, "__doc__", None) or "").splitlines()
    return not all(GENERATED_LINE.fullmatch(line.strip()) for line in lines)


def describe_value(name: str, value: Any, is_method: bool = False) -> Iterator[Declaration]:
    """A function, property or constant. The description of a constant is its owner's."""
    if isinstance(value, enum.Enum):
        yield Declaration(Entry(name, None, (f"value {value.value!r}",)), True)
    elif isinstance(value, int | float | str | upslope.DType):
        yield Declaration(Entry(name, None, (f"value {text_of(value)}",)), True)
    elif isinstance(value, property):
        facts = ("property", "writable") if value.fset else ("property",)
        yield Declaration(Entry(name, None, facts), has_description(value))
    else:
        function = getattr(value, "__func__", value)
        for parameters in overloads_of(function, is_method and not isinstance(value, staticmethod)):
            yield Declaration(Entry(name, parameters), has_description(function))


def describe_class(name: str, kind: type, names: dict[type, str]) -> Iterator[Declaration]:
    """`names` has the first public name of each class."""
    bases = [base for base in kind.__mro__[1:] if base in names]
    builtins = [base for base in kind.__mro__[1:-1] if base.__module__ == "builtins"]
    facts = (*(f"is {names[b]}" for b in bases), *(f"is {b.__name__}" for b in builtins))
    if fields := getattr(kind, "_fields", None):
        facts += (f"unpacks to {' '.join(fields)}",)
    constructor = None if kind in RETURNED else inspect.getattr_static(kind, "__init__")
    for parameters in overloads_of(constructor, is_method=True):
        yield Declaration(Entry(name, parameters, facts), has_description(kind))

    members = dict(getattr(kind, "__members__", {}))
    for owner in kind.__mro__:
        members = dict(vars(owner)) | members if is_ours(owner) else members
    for member, value in members.items():
        if any(inspect.getattr_static(base, member, None) is value for base in bases):
            continue  # it is listed under that base
        if PROTOCOLS.fullmatch(member):
            yield Declaration(Entry(f"{name}.{member}"), True)
        elif not member.startswith("_"):
            # An override shares the description of the method that it overrides.
            inherits = any(has_description(vars(b).get(member)) for b in bases if member in vars(b))
            for declaration in describe_value(f"{name}.{member}", value, is_method=True):
                yield Declaration(declaration.entry, declaration.is_described or inherits)


def modules_in(package: ModuleType) -> Iterator[ModuleType]:
    """The package and its public modules, but not upslope.torch unless that is the package."""
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}."):
        if "._" not in found.name and found.name != TORCH:
            yield from modules_in(importlib.import_module(found.name))


def public_modules() -> list[ModuleType]:
    ours, (_, *of_acl) = list(modules_in(upslope)), modules_in(acl)
    return [upslope, acl, *ours[1:], *of_acl, upslope.autograd.function]


def public_members(module: ModuleType) -> dict[str, Any]:
    names = getattr(module, "__all__", [name for name in dir(module) if name[0] != "_"])
    return {name: getattr(module, name) for name in names}


def own_declarations() -> Iterator[Declaration]:
    values: dict[str, Any] = {f"returned.{kind.__name__}": kind for kind in RETURNED}
    for module in public_modules():
        is_alias = module is upslope.autograd.function
        prefix = "upslope.autograd.function" if is_alias else module.__name__
        values[prefix] = module
        for member, value in public_members(module).items():
            if module is not upslope.nn.functional or not isinstance(value, type):  # annotations
                values[f"{prefix}.{member}"] = value
    values |= {f"acl.{name}": value for name, value in acl._constants.constants().items()}

    names = {value: name for name, value in reversed(values.items()) if isinstance(value, type)}
    for name, value in values.items():
        if inspect.ismodule(value):
            yield Declaration(Entry(name), has_description(value))
        elif isinstance(value, type):
            yield from describe_class(name, value, names)
        else:
            yield from describe_value(name, value)


def torch_declarations() -> Iterator[Declaration]:
    """What upslope.torch adds, by name alone, since the signatures are PyTorch's.

    A module or class that extends one of Upslope's "is" that one, so its names are not repeated.
    """
    before = {module.__name__: public_members(module) for module in public_modules()}
    classes = {
        value: (f"{module}.{name}", set(dir(value)))
        for module, members in reversed(before.items())
        for name, value in members.items()
        if isinstance(value, type)
    }
    for module in list(modules_in(importlib.import_module(TORCH))):
        base = module.__name__.replace(TORCH, "upslope")
        members = public_members(module)
        same = {name for name, value in before.get(base, {}).items() if members.get(name) is value}
        facts = (f"is {base}",) if same else ()
        yield Declaration(Entry(module.__name__, None, facts), has_description(module))
        for member, value in members.items():
            name = f"{module.__name__}.{member}"
            if isinstance(value, type) and value in classes:
                original, known = classes.pop(value)
                added = [each for each in vars(value) if each[0] != "_" and each not in known]
                yield from (Declaration(Entry(f"{name}.{each}"), True) for each in added)
                if added:
                    yield Declaration(Entry(name, None, (f"is {original}",)), True)
            if member not in same and not inspect.ismodule(value):
                needs_one = inspect.isfunction(value) or inspect.isclass(value)
                is_described = not needs_one or member[0] == "_" or has_description(value)
                yield Declaration(Entry(name), is_described)


def python_declarations() -> list[Declaration]:
    """Asks a new interpreter, since importing upslope.torch adds members to Upslope's classes."""
    found: list[Declaration] = pickle.loads(subprocess.check_output([sys.executable, __file__]))
    return found


if __name__ == "__main__":
    pickle.dump([*own_declarations(), *torch_declarations()], sys.stdout.buffer)
