"""Records the time of each layer, and writes it as a Chrome trace."""

import json
import os
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from upslope import _core

# Bounds the memory of a server that never ends its profile. Later runs are left out.
_MAX_EVENTS = 1_000_000

# A node's name, its operator, its output's shape, and its start and duration in seconds.
Layer = tuple[str, str, Any, float, float]


class Profile:
    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.start_time_ns = time.time_ns()
        self._origin = time.perf_counter()
        self._process = os.getpid()
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        self.name = f"{os.fspath(prefix)}_{stamp}.json"
        self._path = Path(self.name).absolute()
        if not self._path.parent.is_dir():
            raise _core.Error(
                f"profile_file_prefix is in the folder {self._path.parent}, which does not exist"
            )
        self._events: list[dict[str, Any]] = []

    def record(self, name: str, start: float, layers: list[Layer], provider: str = "") -> None:
        """Adds a span from `start`, which is a `time.perf_counter()`, until now."""
        duration = time.perf_counter() - start
        if len(self._events) >= _MAX_EVENTS:
            return
        for node, operator, shape, offset, seconds in layers:
            details = {"op_name": operator, "provider": provider, "output_shape": shape}
            self._add("Node", f"{node or operator}_kernel_time", start + offset, seconds, details)
        self._add("Session", name, start, duration, {})

    def _add(self, category: str, name: str, start: float, seconds: float, details: Any) -> None:
        self._events.append(
            {
                "cat": category,
                "name": name,
                "ph": "X",  # an event with a duration
                "pid": self._process,
                "tid": threading.get_native_id(),
                "ts": round((start - self._origin) * 1e6),
                "dur": round(seconds * 1e6),
                "args": details,
            }
        )

    def write(self) -> str:
        """Returns the file's name."""
        lines = ",\n".join(map(json.dumps, self._events.copy()))
        _core._replace_file(self._path, [f"[\n{lines}\n]\n".encode()])
        return self.name

    def write_unless_forked(self) -> None:
        """For a session that goes away with its profile open. The file is the parent's to write."""
        if os.getpid() == self._process and self._path.parent.is_dir():
            self.write()
