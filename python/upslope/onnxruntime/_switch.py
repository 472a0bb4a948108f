"""Puts this package in ONNX Runtime's place."""

from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from upslope._drop_in.finder import Finder, make_spec
from upslope.onnxruntime import _tools
from upslope.onnxruntime._providers import has_gpu
from upslope.onnxruntime._refusals import refusal
from upslope.onnxruntime._version import VERSION


class _ToolLoader:
    """Fills a stand-in for one of ONNX Runtime's tools, or refuses its import."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.removeprefix("upslope.")
        inner = name.partition(".")[2]
        if inner not in _tools.MODULES:
            raise ModuleNotFoundError(refusal(name, _tools.ADVICE), name=name)
        vars(module).update(_tools.members_of(inner))


class _Finder(Finder):
    def find_submodule(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        if name.split(".")[2] not in _tools.PACKAGES:
            return None
        return PathFinder.find_spec(name, path) or make_spec(name, _ToolLoader())

    def provides(self, distribution: str) -> bool:
        return super().provides(distribution) or (distribution == "onnxruntime-gpu" and has_gpu())


FINDER = _Finder("onnxruntime", "ONNX Runtime", VERSION)


def install() -> None:
    """Makes every later `import onnxruntime`, and of its submodules, get this package.

    It holds for this process, and for those that `multiprocessing` starts from it.
    `importlib.metadata` then lists onnxruntime as installed. A second call does nothing. Raises
    `upslope.Error` if the real ONNX Runtime has been imported, since its importers would keep it.
    """
    FINDER.install()
