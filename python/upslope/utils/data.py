"""Datasets, and batches of them. Loading happens on the caller's thread."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from upslope import _operators as ops
from upslope._core import Error, Tensor
from upslope.distributed import _world

__all__ = ["DataLoader", "Dataset", "DistributedSampler", "TensorDataset", "default_collate"]


class Dataset:
    """Anything with `__len__` and `__getitem__` will do."""

    def __class_getitem__(cls, item: object) -> type:
        return cls


class TensorDataset(Dataset):
    """Tensors or arrays, each with one entry for each sample along its first axis."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(map(ops.as_tensor, tensors))
        if len({len(tensor) for tensor in self.tensors}) != 1:
            raise Error(f"the tensors' lengths differ: {[len(t) for t in self.tensors]}")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks samples, keeping the form of their tuples, lists and dicts."""
    first = batch[0]
    if isinstance(first, Tensor | np.ndarray):
        return ops.stack([ops.as_tensor(sample) for sample in batch])
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, tuple | list):
        return [default_collate(column) for column in zip(*batch, strict=True)]
    return list(batch) if isinstance(first, str | bytes) else ops.tensor(batch)


class DataLoader:
    """Shuffles with Upslope's random numbers. `num_workers` and `pin_memory` change nothing."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        sampler: Any = None,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        if batch_size < 1:
            raise Error(f"the batch_size must be at least 1, not {batch_size}")
        if shuffle and sampler is not None:
            raise Error("a sampler sets the order itself; leave shuffle off")
        self.dataset, self.batch_size, self.shuffle, self.sampler = (
            dataset,
            batch_size,
            shuffle,
            sampler,
        )
        self.collate_fn, self.drop_last = collate_fn, drop_last
        self._rest = np.empty(0, np.int64)  # of this epoch's samples
        self._resumes = False

    def __len__(self) -> int:
        count = len(self.dataset if self.sampler is None else self.sampler)
        return count // self.batch_size if self.drop_last else -(-count // self.batch_size)

    def _new_order(self) -> Any:
        if self.sampler is not None:
            return np.fromiter(self.sampler, np.int64)
        return (ops.randperm if self.shuffle else ops.arange)(len(self.dataset)).numpy()

    def __iter__(self) -> Iterator[Any]:
        rest = self._rest if self._resumes else self._new_order()[: len(self) * self.batch_size]
        self._resumes = False
        while len(rest):
            picks, rest = rest[: self.batch_size], rest[self.batch_size :]
            self._rest = rest
            if self.collate_fn is None and type(self.dataset) is TensorDataset:
                yield list(self.dataset[picks])
            else:
                yield (self.collate_fn or default_collate)(
                    [self.dataset[i] for i in picks.tolist()]
                )

    def state_dict(self) -> dict[str, Any]:
        """The samples that are left of this epoch."""
        return {"rest": ops.tensor(self._rest)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next pass gives the rest of that epoch, if there is any."""
        self._rest = np.array(state_dict["rest"])
        self._resumes = len(self._rest) > 0


class DistributedSampler:
    """One rank's share of a dataset. The shares have one length, so a few samples may repeat."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = _world.get_world_size() if num_replicas is None else num_replicas
        self.rank = _world.get_rank() if rank is None else rank
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Each epoch has an order of its own."""
        self.epoch = epoch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.num_replicas)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        shared = np.resize(order, len(self) * self.num_replicas)
        yield from shared[self.rank :: self.num_replicas].tolist()
