"""This process's place in the job, and how a failure anywhere ends it."""

import atexit
import sys
from typing import Any

import numpy as np

from upslope._core import Error


class World:
    """A rank that leaves tells the next how many collectives it has joined. If that one waits in a
    later collective, it would wait for ever, so it fails instead; and a failure aborts the job."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise Error(
                f"upslope.distributed needs MPI ({str(error).splitlines()[0]}); run "
                "`pip install 'upslope[mpi]'` and `apt install openmpi-bin`"
            ) from None
        self.mpi: Any = MPI
        self.group: Any = MPI.COMM_WORLD.Dup()
        self.rank: int = self.group.Get_rank()
        self.size: int = self.group.Get_size()
        self._started = 0
        self._joined_by_leaver = np.full(1, np.iinfo(np.int64).max)
        self._farewell = self.group.Irecv(self._joined_by_leaver, (self.rank - 1) % self.size)
        self._report_exception = sys.excepthook
        sys.excepthook = self._abort
        atexit.register(self._leave)

    def start(self, collective: str, *arguments: Any) -> tuple[int, Any]:
        """Returns what `wait` takes."""
        self._started += 1
        return self._started, getattr(self.group, collective)(*arguments)

    def wait(self, started: tuple[int, Any]) -> None:
        number, request = started
        while request:
            if not self._farewell and self._joined_by_leaver[0] < number:
                raise Error(
                    f"rank {(self.rank - 1) % self.size} has ended, but rank {self.rank} waits for "
                    "it; every rank must make the same calls, and so have as many batches"
                )
            self.mpi.Request.Waitany([request, self._farewell])

    def _abort(self, *exception: Any) -> None:
        self._report_exception(*exception)
        if self.size > 1:
            sys.stdout.flush()
            sys.stderr.flush()
            self.group.Abort(1)

    def _leave(self) -> None:
        if not self.mpi.Is_finalized():
            self.group.Send(np.array([self._started], np.int64), (self.rank + 1) % self.size)
            self._farewell.Wait()


_world: World | None = None


def world() -> World:
    global _world
    _world = _world or World()
    return _world


def init_process_group(backend: str | None = None) -> None:
    """Joins the job, as any other call here also does. The backend is always MPI."""
    world()


def destroy_process_group() -> None:
    """Waits for the other ranks. MPI itself ends with the process."""
    world().wait(world().start("Ibarrier"))


def is_initialized() -> bool:
    return _world is not None


def get_rank() -> int:
    return world().rank


def get_world_size() -> int:
    return world().size
