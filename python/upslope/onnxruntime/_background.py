"""The threads behind `InferenceSession.run_async`."""

import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Callback = Callable[[list[Any], Any, str], object]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="upslope-run-async")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the pool's threads


def _run_and_report(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    try:
        outputs, message = run(), ""
    except Exception as error:
        outputs, message = [], str(error) or type(error).__name__
    try:
        callback(outputs, user_data, message)
    except Exception:
        sys.excepthook(*sys.exc_info())  # the pool would hide it


def run_in_background(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    _pool().submit(_run_and_report, run, callback, user_data)
