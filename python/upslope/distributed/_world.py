"""This process's connection to the MPI job."""

import atexit
import sys
from typing import Any

import numpy as np

from upslope._core import Error


class World:
    """Starts collectives and waits for them, and keeps a failed rank from hanging the job.

    An uncaught exception aborts the whole job. A rank that exits normally sends the next rank the
    number of collectives that it started. If that rank is waiting in a later collective, which can
    now never finish, it raises instead.
    """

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
        self._started = 0  # collectives so far
        # The previous rank's count, which arrives with the notice of its exit.
        self._started_by_previous = np.full(1, np.iinfo(np.int64).max)
        self._exit_notice = self.group.Irecv(self._started_by_previous, (self.rank - 1) % self.size)
        self._report_exception = sys.excepthook
        sys.excepthook = self._abort
        atexit.register(self._leave)

    def start(self, collective: str, *arguments: Any) -> tuple[int, Any]:
        """Starts the named nonblocking collective. Returns its number and request, for `wait`."""
        self._started += 1
        return self._started, getattr(self.group, collective)(*arguments)

    def wait(self, started: tuple[int, Any]) -> None:
        number, request = started
        while request:
            if not self._exit_notice and self._started_by_previous[0] < number:
                raise Error(
                    f"rank {(self.rank - 1) % self.size} has ended, but rank {self.rank} waits for "
                    "it; every rank must make the same calls, and so have as many batches"
                )
            self.mpi.Request.Waitany([request, self._exit_notice])

    def _abort(self, *exception: Any) -> None:
        self._report_exception(*exception)
        if self.size > 1:
            sys.stdout.flush()
            sys.stderr.flush()
            self.group.Abort(1)

    def _leave(self) -> None:
        if not self.mpi.Is_finalized():
            self.group.Send(np.array([self._started], np.int64), (self.rank + 1) % self.size)
            self._exit_notice.Wait()


_world: World | None = None


def world() -> World:
    global _world
    _world = _world or World()
    return _world


def init_process_group(backend: str | None = None) -> None:
    """Joins the MPI job, whatever `backend` says. It is optional: the first use joins too."""
    world()


def destroy_process_group() -> None:
    """Waits for the other ranks to call it too. MPI itself ends with the process."""
    world().wait(world().start("Ibarrier"))


def is_initialized() -> bool:
    """Whether this process has joined the job."""
    return _world is not None


def get_rank() -> int:
    """This process's number in the job, from 0 to `get_world_size() - 1`."""
    return world().rank


def get_world_size() -> int:
    """The number of processes in the job; 1 if it was started without `mpirun`."""
    return world().size
