"""Prints each name that programs may rely on. tests/data/public_names.txt is its output."""

import importlib
import inspect
import itertools
import pkgutil
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import acl
import upslope
from acl import _constants

PACKAGE = Path(upslope.__path__[0])
COMMANDS = ["compile", "run", "classify", "inspect", "bench", "compare", "devices", "env"]


def with_parameters(name: str, function: Any) -> str:
    if signatures := getattr(function, "__nb_signature__", None):
        listed = (re.sub(r"\[.*?\]|->.*", "", text).partition("(")[2] for text, *_ in signatures)
        parameters = (" ".join(re.findall(r"(\w+):", text)) for text in listed)
        return name + "".join(f"({names})" for names in parameters)
    if not inspect.isfunction(function) or not function.__module__.startswith(("upslope", "acl")):
        return name
    return f"{name}({' '.join(p for p in inspect.signature(function).parameters if p != 'self')})"


def members_of(name: str, kind: type) -> Iterator[str]:
    yield with_parameters(name, inspect.getattr_static(kind, "__init__"))
    # What comes through a public base is listed there.
    private = itertools.takewhile(lambda base: base.__name__.startswith("_"), kind.__mro__[1:])
    inherited = list(private)[::-1]
    for member, value in {
        k: v for each in (*inherited, kind) for k, v in vars(each).items()
    }.items():
        if not member.startswith("_"):
            yield with_parameters(f"{name}.{member}", getattr(value, "__func__", value))


def python_names() -> Iterator[str]:
    """A function or class with several names is spelled out under the first."""
    modules = [
        found.name
        for package in (upslope, acl)
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        if "._" not in found.name
    ]
    seen = set()
    for module in map(importlib.import_module, ["upslope", "acl", *modules]):
        yield module.__name__
        for member in getattr(module, "__all__", [m for m in dir(module) if m[0] != "_"]):
            name, value = f"{module.__name__}.{member}", getattr(module, member)
            if inspect.ismodule(value) and value.__name__ == name:
                continue
            if module is upslope.nn.functional and isinstance(value, type):  # for annotations
                continue
            if id(value) in seen:
                yield name
            elif isinstance(value, type):
                yield from members_of(name, value)
            else:
                yield with_parameters(name, value)
            seen.add(id(value))


def declarations_in(header: str) -> Iterator[str]:
    """Those of namespaces and of the public parts of types, without their bodies."""
    header = re.sub(r"// Internal to Upslope.*", "private:", header)
    header = re.sub(r"//.*|/\*[\s\S]*?\*/|(?m:^#.*)", "", header).replace("= {}", "= default")
    scopes = [True]
    for text, end in re.findall(r"([^;{}]*?)([;{}]|private:|protected:|public:)", header):
        words = " ".join(text.split())
        if end == "}" and "," in words and all(scopes):
            yield from filter(None, map(str.strip, words.split(",")))
        elif (
            all(scopes)
            and words
            and not re.match(r"namespace|extern|.*TensorImpl|(class|struct) \w+$", words)
        ):
            yield re.sub(r"\) : .*", ")", words)
        if end == "{":
            scope = r"namespace upslope|extern|(template <.*> |typedef )?(class|struct|enum) "
            scopes.append(re.match(scope, words) is not None)
        elif end == "}":
            scopes.pop()
        elif end != ";":
            scopes[-1] = end == "public:"


def cpp_names() -> Iterator[str]:
    for header in (PACKAGE / "include" / "upslope").iterdir():
        yield from (f"upslope/{header.name} {text}" for text in declarations_in(header.read_text()))


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def c_names() -> Iterator[str]:
    for library in ("libascendcl.so", "libacl_dvpp.so"):
        symbols = output_of("nm", "-D", "--defined-only", PACKAGE / "lib" / library)
        yield from (f"{library} {name}" for name in re.findall(r" (acl\w+)", symbols))
    yield from (f"acl.h {name} = {value}" for name, value in _constants.constants().items())


def flags() -> Iterator[str]:
    for program, *words in (["atc"], ["npu-smi"], *(["upslope", c] for c in COMMANDS)):
        usage = output_of(PACKAGE / "bin" / program, *words, "--help")
        for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage):
            yield " ".join([program, *words, flag])


def public_names() -> list[str]:
    return sorted({*python_names(), *cpp_names(), *c_names(), *flags()})


if __name__ == "__main__":
    print("\n".join(public_names()))
