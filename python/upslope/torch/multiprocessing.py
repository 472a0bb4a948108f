"""`torch.multiprocessing`: Python's own, and `spawn`. Tensors go between processes as copies."""

import multiprocessing as _multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait as _wait
from typing import Any

from upslope._core import Error
from upslope.torch._inert import ignored as set_sharing_strategy

__all__ = ["ProcessContext", "set_sharing_strategy", "spawn", "start_processes"]


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: list[Any]) -> None:
        self.processes = processes

    def join(self, timeout: float | None = None) -> bool:
        """Waits for one to end, and says whether all have. A failure ends them all and raises."""
        running = {p.sentinel: p for p in self.processes if p.exitcode is None}
        for sentinel in _wait(running, timeout) if running else ():
            running[sentinel].join()
        for index, process in enumerate(self.processes):
            if code := process.exitcode:
                for other in self.processes:
                    other.terminate()
                    other.join()
                raise Error(f"process {index} ended with the exit code {code}")
        return all(process.exitcode == 0 for process in self.processes)


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(i, *args)` in each of `nprocs` new processes, and with `join` waits for them."""
    make = _multiprocessing.get_context(start_method).Process  # type: ignore[attr-defined]
    context = ProcessContext(
        [make(target=fn, args=(i, *args), daemon=daemon) for i in range(nprocs)]
    )
    for process in context.processes:
        process.start()
    while join and not context.join():
        pass
    return None if join else context


start_processes = spawn
