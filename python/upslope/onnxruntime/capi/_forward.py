"""ONNX Runtime spreads its names over several modules. Here each of those offers them all."""

from typing import Any

from upslope import onnxruntime


def forward(name: str) -> Any:
    """A module's `__getattr__`."""
    if name.startswith("_"):  # __path__, for one, would make the module a package
        raise AttributeError(f"the modules in onnxruntime.capi have no attribute {name!r}")
    return getattr(onnxruntime, name)
