"""Puts this package in ONNX Runtime's place, in this process and in multiprocessing's workers."""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import upslope
from upslope._core import Error
from upslope.onnxruntime._finder import FINDER, OURS, THEIRS


def install() -> None:
    """Makes every later `import onnxruntime`, and of its submodules, get this package.

    It holds for this process, and for those that `multiprocessing` starts from it.
    `importlib.metadata` then lists onnxruntime as installed. A second call does nothing. Raises
    `upslope.Error` if the real ONNX Runtime has been imported, since its importers would keep it.
    """
    ours = sys.modules[OURS]
    if sys.modules.get(THEIRS) not in (None, ours):
        raise Error(
            "ONNX Runtime has been imported already, and its importers would go on using it; call "
            f"install() before they are imported, or start the program with `python -m {OURS}`"
        )
    sys.modules[THEIRS] = ours
    FINDER.put_first()
    if not FINDER.is_installed:
        FINDER.is_installed = True
        _install_in_workers()


def _install_in_workers() -> None:
    """A spawned worker, or a fork server, is a new interpreter that runs `python -c CODE`.

    multiprocessing has no hook that runs there before the program's main module is imported, so
    this adds to CODE. PYTHONPATH could do it too, but would reach unrelated Python programs.
    """
    from multiprocessing import util

    start = util.spawnv_passfds
    home = str(Path(upslope.__path__[0]).parent)
    first = f"import sys; sys.path.append({home!a}); import {OURS}; {OURS}.install(); "

    @functools.wraps(start)
    def start_with_upslope(path: Any, args: Sequence[Any], *rest: Any, **keywords: Any) -> int:
        words = list(args)
        if "-c" in words:
            at = words.index("-c") + 1
            if "multiprocessing.spawn" in words[at] or "multiprocessing.forkserver" in words[at]:
                words[at] = first + words[at]
        return start(path, words, *rest, **keywords)

    util.spawnv_passfds = start_with_upslope
