"""Averages gradients over the ranks, in buckets that are sent while backward still runs."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from upslope import _core
from upslope._core import Tensor
from upslope._operators import from_numpy
from upslope.distributed._collectives import broadcast, check_agreement
from upslope.distributed._world import world
from upslope.nn._module import Module


class _Bucket:
    """The gradients of several parameters in one array, which is all-reduced in one call.

    The array ends in one count for each parameter: after the sum, the number of ranks that have a
    gradient for it. A parameter that no rank used thus keeps a `grad` of None.
    """

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        sizes = [parameter.numel() for parameter in parameters]
        is_double = any(parameter.element_size() == 8 for parameter in parameters)
        self.array = np.zeros(sum(sizes) + len(sizes), np.float64 if is_double else np.float32)
        self.rank_counts = self.array[sum(sizes) :]
        parts = from_numpy(self.array[: sum(sizes)]).split(sizes)
        self.parts = [part.view(p.shape) for part, p in zip(parts, parameters, strict=True)]
        self.ready: set[int] = set()

    def send(self) -> tuple[int, Any]:
        for index, (parameter, part) in enumerate(zip(self.parameters, self.parts, strict=True)):
            self.rank_counts[index] = parameter.grad is not None
            part.copy_(0 if parameter.grad is None else parameter.grad.detach())
        job = world()
        return job.start("Iallreduce", job.mpi.IN_PLACE, self.array, job.mpi.SUM)

    def deliver(self) -> None:
        for parameter, part, count in zip(
            self.parameters, self.parts, self.rank_counts, strict=True
        ):
            if count:
                parameter.grad = (part / world().size).to(parameter)


class DistributedDataParallel(Module):
    """Wraps a module, so that backward averages its gradients over the ranks.

    Making it copies rank 0's parameters and buffers to all ranks. From then on each rank keeps its
    own buffers, such as batch-norm statistics. The wrapped module is the attribute `module`.

    Gradients are sent in buckets of about `bucket_cap_mb` MiB, each as soon as backward has filled
    it. A parameter may go unused on any rank, so `find_unused_parameters` has no effect.

    ```python
    model = up.distributed.DistributedDataParallel(model)
    ```
    """

    def __init__(
        self, module: Module, *, bucket_cap_mb: float = 4, find_unused_parameters: bool = False
    ) -> None:
        super().__init__()
        self.module = module
        state = dict([*module.named_parameters(), *module.named_buffers()])
        summary = [(name, x.shape, x.requires_grad) for name, x in state.items()]
        check_agreement(f"DistributedDataParallel with buckets of {bucket_cap_mb} MB on {summary}")
        for tensor in state.values():
            broadcast(tensor)

        groups: list[list[Tensor]] = []
        room = 0.0
        # Backward reaches the last layers first.
        for parameter in reversed([p for p in module.parameters() if p.requires_grad]):
            if room <= 0:
                groups.append([])
                room = bucket_cap_mb * 2**20
            groups[-1].append(parameter)
            room -= parameter.numel() * parameter.element_size()
        self._buckets = [_Bucket(group) for group in groups]
        self._sent: list[tuple[int, Any]] = []
        self._synchronizes = True
        self._is_in_backward = False
        for bucket in self._buckets:
            for tensor in bucket.parameters:
                hook = tensor.register_post_accumulate_grad_hook(self._hook_for(bucket))
                weakref.finalize(self, hook.remove)

    def _hook_for(self, bucket: _Bucket) -> Any:
        """A hook that holds only weak references, so that the wrapper can be freed."""
        note, filling = weakref.WeakMethod(self._note_gradient), weakref.ref(bucket)
        return lambda parameter: (note() or (lambda *_: None))(filling(), parameter)

    def _note_gradient(self, bucket: Any, parameter: Tensor) -> None:
        if not self._synchronizes:
            return
        if not self._is_in_backward:
            self._is_in_backward = True
            _core._after_backward(self._finish)
        bucket.ready.add(id(parameter))
        # Every rank must send the buckets in the same order.
        for waiting in self._buckets[len(self._sent) :]:
            if len(waiting.ready) < len(waiting.parameters):
                break
            self._sent.append(waiting.send())

    def _finish(self) -> None:
        self._sent += [bucket.send() for bucket in self._buckets[len(self._sent) :]]
        for bucket, sent in zip(self._buckets, self._sent, strict=True):
            world().wait(sent)
            bucket.deliver()
            bucket.ready.clear()
        self._sent, self._is_in_backward = [], False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the wrapped module. Raises `Error` if the last backward pass failed half way."""
        if self._is_in_backward:
            raise _core.Error("the last backward failed half way, so the ranks are out of step")
        return self.module(*args, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """A context manager in which backward only accumulates each rank's own gradients.

        The next backward pass outside it averages the accumulated sums.
        """
        before, self._synchronizes = self._synchronizes, False
        try:
            yield
        finally:
            self._synchronizes = before
