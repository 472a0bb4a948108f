"""`torch.distributed`, over MPI. Start the job with `mpirun -n N python -m upslope.torch SCRIPT`.

There is one group, of all the ranks. A call with `async_op` is complete when it returns.
"""

import functools
import importlib.util
import os
import pickle
from types import SimpleNamespace
from typing import Any

import numpy as np

import upslope
from upslope import distributed as _mpi
from upslope._core import Error, Tensor
from upslope.distributed import ReduceOp
from upslope.torch._inert import never

__all__ = [
    "ProcessGroup",
    "ReduceOp",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "gather",
    "get_backend",
    "get_default_backend_for_device",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_available",
    "is_gloo_available",
    "is_initialized",
    "is_mpi_available",
    "is_nccl_available",
    "new_group",
    "reduce",
    "reduce_scatter_tensor",
]


class ProcessGroup:
    """The group of all ranks, which is `group.WORLD` after `init_process_group`."""

    def rank(self) -> int:
        """This process's number in the job."""
        return _mpi.get_rank()

    def size(self) -> int:
        """The number of processes in the job."""
        return _mpi.get_world_size()


class Work:
    """What a call with `async_op` returns."""

    def wait(self, timeout: Any = None) -> bool:
        """Returns True at once, since the call is complete."""
        return True

    is_completed = wait


group = _groups = SimpleNamespace(WORLD=None)


def _joined(group: ProcessGroup | None) -> ProcessGroup:
    if _groups.WORLD is None:
        raise ValueError("there is no process group; call init_process_group first")
    if group not in (None, _groups.WORLD):
        raise Error(f"Upslope has only the group of all ranks, not {group!r}")
    return _groups.WORLD  # type: ignore[no-any-return]


def _finished(async_op: bool) -> Work | None:
    return Work() if async_op else None


@functools.cache
def is_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


is_mpi_available = is_available
is_gloo_available = is_nccl_available = never


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and `destroy_process_group` has not."""
    return _groups.WORLD is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Joins the MPI job, whichever backend and meeting place are named.

    Raises `Error` if `rank` or `world_size`, or else RANK or WORLD_SIZE in the environment, is not
    what MPI says. Processes that another launcher started would each train alone.
    """
    actual = _mpi.get_rank(), _mpi.get_world_size()
    asked = tuple(
        given if given >= 0 else int(os.environ.get(variable, found))
        for given, variable, found in zip(
            (rank, world_size), ("RANK", "WORLD_SIZE"), actual, strict=True
        )
    )
    if asked != actual:
        raise Error(
            f"init_process_group: this process should be rank {asked[0]} of {asked[1]}, but in MPI "
            f"it is {actual[0]} of {actual[1]}; start the job with `mpirun -n {asked[1]} python -m "
            "upslope.torch SCRIPT`, not with torchrun or multiprocessing.spawn"
        )
    _groups.WORLD = ProcessGroup()


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Waits for the other ranks to call it too, and leaves the group."""
    _joined(group)
    _mpi.destroy_process_group()
    _groups.WORLD = None


def new_group(ranks: list[int] | None = None, *args: Any, **options: Any) -> ProcessGroup:
    """The group of all ranks. Fewer `ranks` are refused."""
    if ranks is not None and sorted(ranks) != get_process_group_ranks(None):
        raise Error(f"new_group: Upslope has only the group of all ranks, not one of {ranks}")
    return _joined(None)


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's number in the job."""
    return _joined(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of processes in the job."""
    return _joined(group).size()


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """The numbers of all ranks."""
    return list(range(get_world_size(group)))


def get_backend(group: ProcessGroup | None = None) -> str:
    """Always "mpi"."""
    _joined(group)
    return "mpi"


def get_default_backend_for_device(device: Any) -> str:
    """Always "mpi"."""
    return "mpi"


def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Waits until every rank has called it."""
    _joined(group)
    _mpi.barrier()
    return _finished(async_op)


def broadcast(tensor: Tensor, src: int, group: Any = None, async_op: bool = False) -> Work | None:
    """Overwrites the tensor on every rank with its values on rank `src`."""
    _joined(group)
    _mpi.broadcast(tensor, src)
    return _finished(async_op)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Combines the ranks' tensors element by element, and overwrites each with the result."""
    _joined(group)
    _mpi.all_reduce(tensor, op)
    return _finished(async_op)


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """As `all_reduce`, but overwrites only the tensor of rank `dst`."""
    return all_reduce(tensor if get_rank() == dst else tensor.clone(), op, group, async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Combines the ranks' inputs, and writes the i-th equal part to the output of rank i."""
    all_reduce(whole := input.detach().clone(), op, group)
    output.detach().copy_(whole.reshape(get_world_size(), *output.shape)[get_rank()])
    return _finished(async_op)


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Copies rank i's `tensor` into `tensor_list[i]`, on every rank."""
    _joined(group)
    _mpi.all_gather(tensor_list, tensor)
    return _finished(async_op)


def _gathered(tensor: Tensor, group: Any) -> list[Tensor]:
    all_gather(
        parts := [upslope.empty_like(tensor) for _ in range(get_world_size())], tensor, group
    )
    return parts


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Writes the ranks' tensors, one after another, to `output_tensor` on every rank."""
    whole = upslope.stack(_gathered(input_tensor, group))
    output_tensor.detach().copy_(whole.reshape(output_tensor.shape))
    return _finished(async_op)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_gather`, but only rank `dst` gives a list."""
    if get_rank() == dst:
        return all_gather(gather_list or [], tensor, group, async_op)
    _gathered(tensor, group)
    return _finished(async_op)


def _received(obj: Any, src: int, group: Any) -> Any:
    """Rank `src`'s object. It travels as a pickle, but only between this job's own ranks."""
    data = upslope.tensor(np.frombuffer(pickle.dumps(obj if get_rank() == src else None), np.uint8))
    broadcast(size := upslope.tensor(data.numel()), src, group)
    if get_rank() != src:
        data = upslope.empty(int(size), dtype=upslope.uint8)
    broadcast(data, src, group)
    return pickle.loads(data.numpy().tobytes())


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: Any = None, device: Any = None
) -> None:
    """Replaces the list's items on every other rank with those of rank `src`."""
    items = _received(object_list, src, group)
    if get_rank() != src:
        object_list[:] = items


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Copies rank i's `obj` into `object_list[i]`, on every rank."""
    object_list[:] = [_received(obj, rank, group) for rank in range(get_world_size())]
