"""The collectives: calls that all ranks make together."""

import enum
import zlib
from typing import Any

import numpy as np

from upslope._core import Error, Tensor
from upslope.distributed._world import world


class ReduceOp(enum.Enum):
    """How `all_reduce` combines elements: `SUM`, `AVG`, `PRODUCT`, `MIN` or `MAX`."""

    SUM = "SUM"
    AVG = "AVG"
    PRODUCT = "PROD"
    MIN = "MIN"
    MAX = "MAX"


def check_agreement(call: str) -> None:
    """Raises unless all ranks pass the same text. On a mismatch MPI would hang or mix up data."""
    job, digest = world(), zlib.crc32(call.encode())
    extremes = np.array([digest, -digest], np.int64)
    job.wait(job.start("Iallreduce", job.mpi.IN_PLACE, extremes, job.mpi.MAX))
    if extremes[0] != -extremes[1]:
        raise Error(f"rank {job.rank} calls {call[:200]}, but another rank calls something else")


def _for_sending(tensor: Tensor, call: str) -> Any:
    """A dense copy in a type that MPI has."""
    check_agreement(f"{call} on {tensor.dtype.name} {list(tensor.shape)}")
    array = tensor.detach().numpy()
    return np.array(
        array, {"float16": np.float32, "bool": np.int32}.get(array.dtype.name), order="C"
    )


def broadcast(tensor: Tensor, src: int = 0) -> None:
    """Overwrites the tensor on every rank with its values on rank `src`."""
    job, array = world(), _for_sending(tensor, f"broadcast from {src}")
    if not 0 <= src < job.size:
        raise Error(f"broadcast: there is no rank {src} among {job.size}")
    job.wait(job.start("Ibcast", array, src))
    tensor.detach().copy_(array)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM) -> None:
    """Combines the ranks' tensors element by element, and overwrites each with the result.

    The tensors must have one shape and type. `ReduceOp.AVG` needs a floating type. The write is not
    recorded for backward.
    """
    job, array = world(), _for_sending(tensor, f"all_reduce with {op.name}")
    averages = op is ReduceOp.AVG
    if averages and not tensor.is_floating_point():
        raise Error(f"all_reduce: a tensor of {tensor.dtype.name} cannot hold an average")
    combine = getattr(job.mpi, "SUM" if averages else op.value)
    job.wait(job.start("Iallreduce", job.mpi.IN_PLACE, array, combine))
    tensor.detach().copy_(array / job.size if averages else array)


def all_gather(tensor_list: list[Tensor], tensor: Tensor) -> None:
    """Copies rank i's `tensor` into `tensor_list[i]`, on every rank.

    The list must hold one tensor of that shape for each rank.
    """
    job, array = world(), _for_sending(tensor, "all_gather")
    if len(tensor_list) != job.size:
        raise Error(f"all_gather: the list needs {job.size} tensors, not {len(tensor_list)}")
    if other := [list(x.shape) for x in tensor_list if x.shape != tensor.shape]:
        raise Error(f"all_gather: the list's tensors must be {list(tensor.shape)}, not {other[0]}")
    gathered = np.empty((job.size, *array.shape), array.dtype)
    job.wait(job.start("Iallgather", array, gathered))
    for target, values in zip(tensor_list, gathered, strict=True):
        target.detach().copy_(values)


def barrier() -> None:
    """Waits until every rank has called it."""
    check_agreement("barrier")
