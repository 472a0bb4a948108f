"""The processes that fetch a loader's batches.

A worker gets keys through a socket, and answers in order. Each batch that it may have under way has
a file in memory, so its messages are tiny, and it never waits for the caller to read.
"""

import contextlib
import ctypes
import itertools
import math
import multiprocessing
import os
import pickle
import random
import signal
import socket
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np

from upslope import _core
from upslope import _operators as ops
from upslope._core import Error
from upslope.utils.data import _fetching
from upslope.utils.data._fetching import Entropy, Epoch, Fetcher, WorkerInfo
from upslope.utils.data._transfer import read_value, write_value

_POLL_SECONDS = 0.5  # between checks that the other process lives
_GRACE_SECONDS = 2  # in which a worker that is told to stop may finish its batch


class _WorkerTraceback(Exception):
    """The cause of an exception that comes from a worker, which shows where it was raised."""


def _describe_failure(error: Exception, number: int) -> tuple[Exception, str]:
    trace = f"in DataLoader worker {number}:\n{''.join(traceback.format_exception(error))}"
    try:
        return pickle.loads(pickle.dumps(error)), trace
    except Exception:
        return Error(f"DataLoader worker {number} raised {type(error).__name__}: {error}"), trace


def _exit_with_parent() -> None:
    # A sibling may hold the pipe that is_alive watches, and a fork server is not the parent.
    parent, first_id = multiprocessing.parent_process(), os.getppid()
    while parent is not None and parent.is_alive() and os.getppid() == first_id:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def _seed_from(*entropy: int) -> int:
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]) >> 2


def _seed_generators(ours: int, others: int) -> None:
    _core.manual_seed(ours)
    random.seed(others)
    np.random.seed(np.random.SeedSequence(others).generate_state(4))


def _fetch(fetcher: Fetcher, keys: Any, entropy: Entropy | None, number: int) -> tuple[bool, Any]:
    """Whether the batch has drawn from a seed of its own, and the batch."""
    if entropy is None:
        return False, fetcher.fetch(keys)
    # Upslope's numbers follow from what get_rng_state saves, which leaves out the count of epochs.
    _seed_generators(_seed_from(*entropy[:2], number), _seed_from(*entropy, number))
    before = _core.get_rng_state()
    batch = fetcher.fetch(keys)
    return not _core.get_rng_state().equal(before), batch


def _become_worker(info: WorkerInfo) -> None:
    _fetching.this_worker = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and stops its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _core.set_num_threads(1)
    _seed_generators(info.seed, info.seed)


def _serve(
    info: WorkerInfo,
    fetcher: Fetcher,
    initialize: Callable[[int], object] | None,
    channel: Any,
    files: Sequence[Any],
) -> None:
    _become_worker(info)
    for file in itertools.cycle(files):
        try:
            request = channel.recv_bytes()
        except (EOFError, OSError):
            return
        try:
            if initialize is not None:
                initialize(info.id)
                initialize = None
            starts_epoch, *batch = pickle.loads(request)
            if starts_epoch:
                fetcher.restart()
            answer = False, write_value(file.fileno(), _fetch(fetcher, *batch))
        except Exception as error:
            answer = True, write_value(file.fileno(), _describe_failure(error, info.id))
        try:
            channel.send(answer)
        except OSError:
            return


def _memory_file() -> int:
    """conda's Pythons are built for an older glibc, and so have no os.memfd_create."""
    close_on_exec = 1
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(
        b"upslope-batch", close_on_exec
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class _Worker:
    """The caller's side of one worker."""

    def __init__(self, context: Any, depth: int, *arguments: Any) -> None:
        # Every start method can hand over a descriptor that is in a Connection.
        self.files = [Connection(_memory_file()) for _ in range(depth)]
        self.channel, far_end = context.Pipe()
        with far_end:
            self.process = context.Process(
                target=_serve, args=(*arguments, far_end, self.files), daemon=True
            )
            self.process.start()
        self._next_files = itertools.cycle(self.files)

    def request(self, *request: Any) -> None:
        with contextlib.suppress(ConnectionError):  # a death is reported when an answer is due
            self.channel.send(request)

    def receive(self) -> tuple[bool, Any]:
        """Whether the oldest request failed, and what `_fetch` returned or else the failure."""
        try:
            has_failed, place = self.channel.recv()
        except (EOFError, ConnectionError):
            self.process.join(_GRACE_SECONDS)
            raise self.death() from None
        return has_failed, read_value(next(self._next_files).fileno(), *place)

    def death(self) -> Error:
        code = self.process.exitcode or 0
        how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        hint = (
            "memory may have run out" if code == -signal.SIGKILL else "num_workers=0 may show why"
        )
        return Error(f"a DataLoader worker (process {self.process.pid}) {how}; {hint}")


def _stop(workers: list[_Worker], owner: int, grace: float) -> None:
    if os.getpid() != owner:  # a forked child has a copy of each object
        return
    for worker in workers:
        # Closing would not reach the worker, since later ones have inherited this end.
        with socket.socket(fileno=os.dup(worker.channel.fileno())) as end:
            end.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + grace
    while workers:
        worker = workers.pop()
        worker.process.join(max(0, deadline - time.monotonic()))
        worker.process.kill()
        worker.process.join()
        for connection in (worker.channel, *worker.files):
            connection.close()


class WorkerPool:
    """A loader's workers, which serve one epoch at a time. They end when the pool is dropped."""

    def __init__(self, loader: Any, fetcher: Fetcher, entropy: Entropy) -> None:
        context = (
            loader.multiprocessing_context
            or multiprocessing.get_start_method(allow_none=True)
            or "fork"
        )
        context = multiprocessing.get_context(context) if isinstance(context, str) else context
        first_seed = _seed_from(*entropy)
        self._depth, self._timeout = loader.prefetch_factor or 2, loader.timeout or math.inf
        self._in_order, self._generator = loader.in_order, loader.generator
        self._epoch = Epoch(iter(()))
        self.workers: list[_Worker] = []
        weakref.finalize(self, _stop, self.workers, os.getpid(), _GRACE_SECONDS)
        for number in range(loader.num_workers):
            info = WorkerInfo(number, loader.num_workers, first_seed + number, fetcher.dataset)
            self.workers.append(_Worker(context, self._depth, info, fetcher, loader.worker_init_fn))

    def stop(self, grace: float = _GRACE_SECONDS) -> None:
        _stop(self.workers, os.getpid(), grace)

    def start(self, epoch: Epoch) -> None:
        """Drops what is left of the last epoch, and asks for the first batches of this one."""
        while self._epoch.under_way:
            self._receive()
        self._epoch = epoch
        for turn, number in itertools.product(range(self._depth), range(len(self.workers))):
            self._request(number, starts_epoch=turn == 0)

    def next_batch(self, epoch: Epoch) -> Any:
        if epoch is not self._epoch:
            raise Error(
                "persistent workers serve one iterator at a time, and a newer one has begun"
            )
        while epoch.under_way:
            number, has_failed, value = self._receive()
            if has_failed and isinstance(value[0], StopIteration):  # its stream has ended
                continue
            self._request(number)
            if not has_failed:
                has_drawn, batch = value
                if has_drawn:  # move on, as without workers, or the next epoch might draw the same
                    ops.rand((), generator=self._generator, device="cpu")
                return batch
            try:
                raise value[0] from _WorkerTraceback(value[1])
            finally:
                del value  # or the traceback would hold itself, and so the workers
        raise StopIteration

    def _request(self, number: int, starts_epoch: bool = False) -> None:
        epoch = self._epoch
        for keys in itertools.islice(epoch.batches, 1):
            self.workers[number].request(starts_epoch, keys, epoch.entropy, epoch.requested)
            epoch.under_way.append((number, keys))
            epoch.requested += 1

    def _receive(self) -> tuple[int, bool, Any]:
        if not self.workers:
            raise Error("the DataLoader's workers were stopped by an earlier error; iterate anew")
        numbers = [number for number, _ in self._epoch.under_way]
        try:
            number = self._wait_for_one(numbers[:1] if self._in_order else numbers)
            has_failed, value = self.workers[number].receive()
        except BaseException:  # the answers may now be out of step with the requests
            self.stop(grace=0)
            raise
        del self._epoch.under_way[numbers.index(number)]
        return number, has_failed, value

    def _wait_for_one(self, numbers: list[int]) -> int:
        channels = {self.workers[number].channel: number for number in numbers}
        deadline = time.monotonic() + self._timeout
        while not (ready := wait(channels, min(_POLL_SECONDS, deadline - time.monotonic()))):
            for worker in self.workers:
                if not worker.process.is_alive():
                    raise worker.death()
            if time.monotonic() >= deadline:
                raise Error(f"the DataLoader timed out: no batch came in {self._timeout} seconds")
        return channels[ready[0]]
