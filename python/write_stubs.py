"""Writes the type stubs beside the extension module: python write_stubs.py _core.so"""

import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from nanobind.stubgen import StubGen


class OperatorStubs(StubGen):
    """An operator is one object, which is both a function and a method."""

    def is_function(self, tp: type) -> bool:
        return tp.__name__ == "Operator" or super().is_function(tp)

    def put_function(self, fn: Any, name: str | None = None, parent: object = None) -> None:
        if type(fn).__name__ != "Operator":
            super().put_function(fn, name, parent)
            return
        doc = importlib.import_module("upslope._help").description_of(fn)
        signatures = []
        for text, _, defaults in fn.__nb_signature__:
            text = re.sub(r"def \w+", f"def {name}", text).replace("None | None", "None")
            if isinstance(parent, type):
                text = re.sub(r"\(input: [^,)]*", "(self", text, count=1)
            signatures.append((text, doc, defaults))
        described: Any = SimpleNamespace(__nb_signature__=signatures)
        self.put_nb_func(described, name)


def stub_of(module: ModuleType) -> str:
    stubs = OperatorStubs(module, include_private=True)
    stubs.put(module)
    return "# mypy: ignore-errors\n" + stubs.get()


def core_stub(core: ModuleType) -> str:
    """Tensor's methods `int`, `float` and `bool` hide the types of those names."""
    docstring_or_type = r'(?s:""".*?""")|(?<=[:|>\[,] |.\[)(int|float|bool)\b(?![(=])'
    text = re.sub(docstring_or_type, lambda m: f"builtins.{m[1]}" if m[1] else m[0], stub_of(core))
    return text.replace("\n", "\nimport builtins\n", 1) + "\n__version__: str\n"


def operators_stub(module: ModuleType) -> str:
    text = stub_of(module).replace("upslope._core.", "")
    return text.replace("import upslope._core", "from upslope._core import DType, Tensor")


def main(path: Path) -> None:
    # The package's __init__ is not run, since the package is not yet whole while a wheel is built.
    package = sys.modules["upslope"] = ModuleType("upslope")
    package.__path__ = [str(path.parent), str(Path(__file__).with_name("upslope"))]
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("upslope._core", path)
    assert spec is not None
    assert spec.loader is not None
    core = sys.modules["upslope._core"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(core)
    core.Error.__module__ = core.DType.__module__ = core.__name__
    path.with_name("_core.pyi").write_text(core_stub(core))
    for name in ("_operators", "_functional", "_linalg"):
        path.with_name(f"{name}.pyi").write_text(operators_stub(sys.modules[f"upslope.{name}"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
