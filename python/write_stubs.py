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
        signatures = []
        for text, *rest in fn.__nb_signature__:
            text = re.sub(r"def \w+", f"def {name}", text)
            if isinstance(parent, type):
                text = re.sub(r"\(input: [^,)]*", "(self", text, count=1)
            signatures.append((text, *rest))
        described: Any = SimpleNamespace(__nb_signature__=signatures)
        self.put_nb_func(described, name)


def stub_of(module: ModuleType) -> str:
    stubs = OperatorStubs(module, include_private=True)
    stubs.put(module)
    # Tensor's methods `int`, `float` and `bool` hide the types of those names.
    text = re.sub(r"(?<=[:|>\[,] |.\[)(int|float|bool)\b(?![(=])", r"builtins.\1", stubs.get())
    return "# mypy: ignore-errors\nimport builtins\n" + text


def main(path: Path) -> None:
    # The package itself is not imported, since it is not yet whole while a wheel is built.
    sys.modules["upslope"] = ModuleType("upslope")
    spec = importlib.util.spec_from_file_location("upslope._core", path)
    assert spec is not None
    assert spec.loader is not None
    core = sys.modules["upslope._core"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(core)
    core.Error.__module__ = core.DType.__module__ = core.__name__
    path.with_name("_core.pyi").write_text(stub_of(core) + "\n__version__: str\n")
    path.with_name("_operators.pyi").write_text(stub_of(sys.modules["upslope._operators"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
