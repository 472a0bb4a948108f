"""Answers the import system's questions about `onnxruntime` with this package."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from upslope.onnxruntime import _tools
from upslope.onnxruntime._refusals import refusal

OURS, THEIRS = "upslope.onnxruntime", "onnxruntime"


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


class ToolLoader:
    """Fills a stand-in for one of ONNX Runtime's tools, or refuses its import."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        inner = module.__name__.removeprefix(f"{OURS}.")
        if inner not in _tools.MODULES:
            name = f"{THEIRS}.{inner}"
            raise ModuleNotFoundError(refusal(name, _tools.ADVICE), name=name)
        vars(module).update(_tools.members_of(inner))


def _spec(name: str, loader: Any, like: ModuleSpec | None = None) -> ModuleSpec:
    spec = ModuleSpec(name, loader, origin=like.origin if like else None)
    spec.submodule_search_locations = like.submodule_search_locations if like else []
    return spec


class Finder:
    """Leaves the name `onnxruntime` alone until `install`, or an entry in sys.modules, takes it."""

    is_installed = False

    def is_active(self) -> bool:
        return self.is_installed or sys.modules.get(THEIRS) is sys.modules[OURS]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == THEIRS and self.is_active():
            ours = importlib.util.find_spec(f"upslope.{name}")
            return ours and _spec(name, AliasLoader(), like=ours)
        if name.startswith(f"{OURS}.") and name.split(".")[2] in _tools.PACKAGES:
            on_disk = importlib.machinery.PathFinder.find_spec(name, path)
            return on_disk or _spec(name, ToolLoader())
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """The hook of importlib.metadata."""
        if self.is_active():
            from upslope.onnxruntime._distribution import distributions_named

            yield from distributions_named(getattr(context, "name", None))

    def invalidate_caches(self) -> None:
        pass

    def put_first(self) -> None:
        sys.meta_path[:] = [self, *(other for other in sys.meta_path if other is not self)]


FINDER = Finder()
