"""Makes importlib.metadata list ONNX Runtime, since applications install it if it is not listed."""

import importlib.metadata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from upslope.onnxruntime._providers import has_gpu
from upslope.onnxruntime._version import VERSION


class Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        self._texts = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {VERSION}\n"
            "Summary: Upslope, in place of ONNX Runtime\n",
            "top_level.txt": "onnxruntime\n",
        }

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[1] / path


def distributions_named(name: str | None) -> Iterator[Distribution]:
    """With None, those that belong in a list of all that is installed."""
    name = (name or "onnxruntime").lower().replace("_", "-")
    if name == "onnxruntime" or (name == "onnxruntime-gpu" and has_gpu()):
        yield Distribution(name)
