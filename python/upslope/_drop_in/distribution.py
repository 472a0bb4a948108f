"""An entry for importlib.metadata, since applications install a package that it does not list."""

import importlib.metadata
from pathlib import Path
from typing import Any


class Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str, version: str, title: str, package: str) -> None:
        self._texts = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            f"Summary: Upslope, in place of {title}\n",
            "top_level.txt": f"{package}\n",
        }

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[1] / path
