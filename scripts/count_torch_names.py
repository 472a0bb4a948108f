"""Counts the model files of transformers and timm that use no name which upslope.torch lacks.

    python scripts/count_torch_names.py [--top N] [FILE ...]

It needs PyTorch, and without FILEs those two libraries, whose sources it reads but does not run. It
follows every dotted name that starts at an import of torch. A method call counts as a use of a
tensor's method if PyTorch's Tensor has one of that name, and a dict or a list does not. A name that
can be imported but not used counts as missing. Keywords are not checked.
"""

import argparse
import ast
import collections
import functools
import importlib
import importlib.util
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import upslope.torch
from upslope._drop_in.placeholder import Placeholder

SOURCES = {"transformers": ["models/*/modeling_*.py"], "timm": ["models/*.py", "layers/*.py"]}
ABSENT = object()


def member_of(owner: Any, name: str) -> Any:
    """An attribute or a submodule that can be used, or else ABSENT."""
    value = getattr(owner, name, ABSENT)
    if value is ABSENT and inspect.ismodule(owner):
        try:
            value = importlib.import_module(f"{owner.__name__}.{name}")
        except ImportError:
            return ABSENT
    return ABSENT if isinstance(value, Placeholder) else value


@functools.cache
def missing_part(dotted: str) -> str | None:
    """The shortest start of a name such as "torch.nn.GRU.forward" that only PyTorch has."""
    ours, theirs, parts = upslope.torch, torch, dotted.split(".")
    for count, part in enumerate(parts[1:], 2):
        ours, theirs = member_of(ours, part), member_of(theirs, part)
        if theirs is ABSENT:
            break
        if ours is ABSENT:
            return ".".join(parts[:count])
    return None


def imports_in(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Each variable that an import sets, and the dotted name of what it is set to."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            yield from ((a.asname or a.name, f"{source}.{a.name}") for a in node.names)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name, alias.name
                if not alias.asname:
                    yield (package := alias.name.partition(".")[0]), package


def names_used_in(path: Path) -> set[str]:
    tree = ast.parse(path.read_bytes())
    imported = dict(imports_in(tree))

    def dotted(node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute):
            return (start := dotted(node.value)) and f"{start}.{node.attr}"
        return imported.get(node.id) if isinstance(node, ast.Name) else None

    names = set(imported.values())
    for node in ast.walk(tree):
        if name := dotted(node):
            names.add(name)
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id="self"))):
                pass
            case ast.Call(func=ast.Attribute(attr="index" | "values")):
                pass
            case ast.Call(func=ast.Attribute(attr=method) as function) if not dotted(function):
                names.add(f"torch.Tensor.{method}")
    return {name for name in names if name.startswith("torch.")}


def files_of(package: str) -> list[Path]:
    spec: Any = importlib.util.find_spec(package)
    return [path for each in SOURCES[package] for path in Path(spec.origin).parent.glob(each)]


def report(groups: dict[str, list[Path]], top: int) -> None:
    lacking = {
        path: set(filter(None, map(missing_part, names_used_in(path))))
        for paths in groups.values()
        for path in paths
    }
    for title, paths in (groups | {"all": list(lacking)}).items():
        whole = sum(not lacking[path] for path in paths)
        print(f"{title}: {whole} of {len(paths)} files lack nothing ({whole / len(paths):.1%})")
    uses = collections.Counter(name for names in lacking.values() for name in names)
    alone = collections.Counter(min(names) for names in lacking.values() if len(names) == 1)
    print("\nfiles  alone  name")
    for name, count in uses.most_common(top):
        print(f"{count:5}  {alone[name]:5}  {name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="count these instead")
    parser.add_argument("--top", type=int, default=40, metavar="N", help="how many names to list")
    given = parser.parse_args()
    report({"all": given.files} if given.files else {p: files_of(p) for p in SOURCES}, given.top)
