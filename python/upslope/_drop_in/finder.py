"""Answers the import system's questions about another project's package with one of ours."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import upslope
from upslope._core import Error


class AliasLoader:
    """Gives one of our modules a second name, so that its code does not run twice."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        # Not ours itself, whose __spec__ the import would overwrite. Another thread that imports
        # at this moment may be given the stand-in, so it has to work too.
        ours, stand_in = importlib.import_module(f"upslope.{spec.name}"), ModuleType(spec.name)
        vars(stand_in)["__getattr__"] = lambda name: getattr(ours, name)
        return stand_in

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever sys.modules holds after this call.
        sys.modules[module.__name__] = sys.modules[f"upslope.{module.__name__}"]


def make_spec(name: str, loader: Any, like: ModuleSpec | None = None) -> ModuleSpec:
    spec = ModuleSpec(name, loader, origin=like.origin if like else None)
    spec.submodule_search_locations = like.submodule_search_locations if like else []
    return spec


class Finder:
    """Gives `upslope.NAME` for `NAME`, once `install` or an entry in sys.modules takes it."""

    def __init__(self, name: str, title: str, version: str) -> None:
        self.theirs, self.ours = name, f"upslope.{name}"
        self.title, self.version = title, version
        self.is_installed = False

    def is_active(self) -> bool:
        return self.is_installed or sys.modules.get(self.theirs) is sys.modules[self.ours]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == self.theirs and self.is_active():
            ours = importlib.util.find_spec(f"upslope.{name}")
            spec = ours and make_spec(name, AliasLoader(), like=ours)
        elif name.startswith(f"{self.ours}."):
            spec = self.find_submodule(name, path)
        else:
            return None
        # A probe with importlib.util.find_spec expects None. An import may get a better error.
        if spec is None and sys._getframe(2).f_code.co_name == "_find_and_load_unlocked":
            self.refuse_import(name.removeprefix("upslope."))
        return spec

    def find_submodule(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Finds a module of ours. None leaves it to Python."""
        return None

    def refuse_import(self, name: str) -> None:
        """May raise, for the import of a module that was not found."""

    def provides(self, distribution: str) -> bool:
        return distribution == self.theirs

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """The hook of importlib.metadata. With no name, it is asked for all that is installed."""
        name = (getattr(context, "name", None) or self.theirs).lower().replace("_", "-")
        if self.is_active() and self.provides(name):
            from upslope._drop_in.distribution import Distribution

            yield Distribution(name, self.version, self.title, self.theirs)

    def invalidate_caches(self) -> None:
        pass

    def put_first(self) -> None:
        sys.meta_path[:] = [self, *(other for other in sys.meta_path if other is not self)]

    def install(self) -> None:
        ours = sys.modules[self.ours]
        if sys.modules.get(self.theirs) not in (None, ours):
            raise Error(
                f"{self.title} has been imported already, and its importers would go on using it; "
                "call install() before they are imported, or start the program with "
                f"`python -m {self.ours}`"
            )
        sys.modules[self.theirs] = ours
        self.put_first()
        if not self.is_installed:
            self.is_installed = True
            _install_in_workers(self.ours)


def _install_in_workers(package: str) -> None:
    """A spawned worker, or a fork server, is a new interpreter that runs `python -c CODE`.

    multiprocessing has no hook that runs there before the program's main module is imported, so
    this adds to CODE. PYTHONPATH could do it too, but would reach unrelated Python programs.
    """
    from multiprocessing import util

    start = util.spawnv_passfds
    home = str(Path(upslope.__path__[0]).parent)
    first = f"import sys; sys.path.append({home!a}); import {package}; {package}.install(); "

    @functools.wraps(start)
    def start_with_upslope(path: Any, args: Sequence[Any], *rest: Any, **keywords: Any) -> int:
        words = list(args)
        if "-c" in words:
            at = words.index("-c") + 1
            if "multiprocessing.spawn" in words[at] or "multiprocessing.forkserver" in words[at]:
                words[at] = first + words[at]
        return start(path, words, *rest, **keywords)

    util.spawnv_passfds = start_with_upslope
