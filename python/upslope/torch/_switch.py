"""Puts this package in PyTorch's place, and finds its submodules."""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from upslope._drop_in.finder import Finder, make_spec
from upslope._missing import MissingAttribute, lacks
from upslope.torch import _layout
from upslope.torch._deferred import is_deferred, stand_in
from upslope.torch._version import VERSION


def _their_name(module: ModuleType) -> str:
    return module.__name__.removeprefix("upslope.")


def _source_of(module: ModuleType) -> ModuleType | None:
    source = _layout.VIEWS.get(_their_name(module))
    return importlib.import_module(f"upslope.{source}") if source else None


def _known_names(module: ModuleType) -> list[str]:
    files = [found.name for found in pkgutil.iter_modules(module.__path__)]
    shown = _known_names(source) if (source := _source_of(module)) else []
    return [*vars(module), *files, *_layout.submodules_of(_their_name(module)), *shown]


def _find_attribute(module: ModuleType, name: str) -> Any:
    """A submodule that is not loaded yet, a stand-in, or for a view a name of its source."""
    owner, inner = _their_name(module), f"{module.__name__}.{name}"
    if name in ("__all__", "__config__") or not name.startswith("__"):
        if _find_submodule(inner, module.__path__):
            return importlib.import_module(inner)
        if name in _layout.PLACEHOLDERS.get(owner, "").split():
            return stand_in(owner, name)
        if (source := _source_of(module)) and hasattr(source, name):
            return getattr(source, name)
        is_all_absent = owner not in _layout.MODULES and "__file__" not in vars(module)
        if name != "__all__" and is_deferred(in_functions=is_all_absent):
            return stand_in(owner, name)
    raise MissingAttribute(owner, name, lambda: _known_names(module))


def complete(module: ModuleType) -> None:
    """Lets a module have submodules, load them on first use, and explain a missing name."""
    vars(module).setdefault("__path__", [])
    vars(module).setdefault("__getattr__", functools.partial(_find_attribute, module))


class _FileLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        complete(module)


class _CallableModule(ModuleType):
    """A module such as torch.nn.utils.weight_norm, whose import hides the function of its name."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


class _TableLoader:
    """Makes a module that has no file."""

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        parent, _, name = spec.name.rpartition(".")
        if not callable(hidden := vars(sys.modules[parent]).get(name)):
            return None
        module = _CallableModule(spec.name)
        vars(module).update({"__wrapped__": hidden, name: hidden})
        return module

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_layout.MEMBERS.get(_their_name(module), {}))
        complete(module)


def _find_submodule(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, path)
    if spec and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _FileLoader(name, spec.loader.path)
    if spec and spec.origin:  # and not just a folder
        return spec
    is_listed = name.removeprefix("upslope.") in _layout.MODULES
    return make_spec(name, _TableLoader()) if is_listed else None


class _Finder(Finder):
    def find_submodule(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        spec = _find_submodule(name, path)
        return spec or (make_spec(name, _TableLoader()) if is_deferred() else None)

    def refuse_import(self, name: str) -> None:
        parent, _, last = name.rpartition(".")
        known = _known_names(sys.modules[f"upslope.{parent}"])
        raise ModuleNotFoundError(lacks(parent, last, known), name=name)


FINDER = _Finder("torch", "PyTorch", VERSION)


def install() -> None:
    """Makes every later `import torch`, and of its submodules, get this package.

    It holds for this process, and for those that `multiprocessing` starts from it.
    `importlib.metadata` then lists torch as installed. A second call does nothing. Raises
    `upslope.Error` if the real PyTorch has been imported, since its importers would keep it.
    """
    from upslope.torch._as_torch import present_as_torch  # which this module's FINDER loads

    was_installed = FINDER.is_installed
    FINDER.install()
    if not was_installed:
        present_as_torch()
