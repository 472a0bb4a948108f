"""Datasets, and batches of them. Loading happens on the caller's thread."""

import copy
import itertools
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from upslope import _operators as ops
from upslope._core import Error, Tensor
from upslope.distributed import _world

__all__ = ["DataLoader", "Dataset", "DistributedSampler", "TensorDataset", "default_collate"]


class Dataset:
    """An optional base for datasets. Any object with `__len__` and `__getitem__` is one.

    If it also has `__getitems__(keys)`, a `DataLoader` fetches each batch's samples with that.
    """

    def __class_getitem__(cls, item: object) -> type:
        return cls


class TensorDataset(Dataset):
    """A dataset over tensors or arrays of equal length. Sample i is a tuple of row i of each."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(map(ops.as_tensor, tensors))
        if len({len(tensor) for tensor in self.tensors}) != 1:
            raise Error(f"the tensors' lengths differ: {[len(t) for t in self.tensors]}")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks a list of samples into a batch, along a new first axis.

    Tensors, arrays and numbers become one tensor, of float64 for Python's floats. Strings stay a
    list. Dicts, named tuples and other sequences are collated field by field, the last into a list.
    """
    first = batch[0]
    if isinstance(first, Tensor | np.ndarray):
        return ops.stack([ops.as_tensor(sample) for sample in batch])
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Mapping):
        columns = {key: default_collate([sample[key] for sample in batch]) for key in first}
        if not isinstance(first, dict | UserDict):  # a copy of another Mapping may share storage
            return columns
        collated = copy.copy(first)
        for key, column in columns.items():
            collated[key] = column
        return collated
    if isinstance(first, Sequence):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise Error(f"the samples' lengths differ: {sorted(lengths)}; pad them in a collate_fn")
        fields = [default_collate(column) for column in zip(*batch, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    return ops.tensor(np.array(batch, np.float64) if isinstance(first, float) else batch)


def _is_whole_number(key: Any) -> bool:
    if isinstance(key, Tensor):
        return key.ndim == 0 and not key.is_floating_point()
    return isinstance(key, int | np.integer)


class _EpochKeys:
    """The keys that are left of one epoch: the array `rest`, then what `unread` still yields."""

    def __init__(self, known: Any, unread: Iterator[Any] | None = None) -> None:
        if isinstance(known, list):
            are_numbers = unread is None and all(map(_is_whole_number, known))
            known = np.fromiter(known, np.int64 if are_numbers else object, len(known))
        self.rest, self.unread = known, unread

    def take(self, count: int) -> Any:
        """The next `count` keys, as an array; fewer at the end of the epoch."""
        keys, self.rest = self.rest[:count], self.rest[count:]
        if self.unread is not None:
            more = np.fromiter(itertools.islice(self.unread, count - len(keys)), object)
            keys = np.concatenate([keys, more])
            if len(keys) < count:
                self.unread = None
        return keys


class DataLoader:
    """Iterates over a dataset in batches, on the caller's thread.

    - `shuffle`: takes the samples in a new random order in each epoch, which `manual_seed` fixes.
    - `sampler`: an iterable of the dataset's keys, which sets the order instead. If it has a
      length, it is read whole when an epoch starts.
    - `collate_fn`: makes a batch from a list of samples. The default is `default_collate`.
    - `drop_last`: leaves out a last batch that is smaller than `batch_size`.
    - `num_workers` and `pin_memory` have no effect.

    ```python
    for images, labels in DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True):
        ...
    ```
    """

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
        self._epoch_keys = _EpochKeys(np.empty(0, np.int64))
        self._resumes = False

    def __len__(self) -> int:
        count = len(self.dataset if self.sampler is None else self.sampler)
        return count // self.batch_size if self.drop_last else -(-count // self.batch_size)

    def _new_epoch_keys(self) -> _EpochKeys:
        if self.sampler is None:
            return _EpochKeys(
                (ops.randperm if self.shuffle else ops.arange)(len(self.dataset)).numpy()
            )
        # Reading ahead lets a checkpoint hold the order. One more key is asked for, to find a
        # sampler that yields more than its length.
        keys = iter(self.sampler)
        count = len(self.sampler) if isinstance(self.sampler, Sized) else -1
        known = list(itertools.islice(keys, count + 1))
        return _EpochKeys(known, keys if len(known) > count else None)

    def _fetch_batch(self, keys: Any) -> Any:
        if self.collate_fn is None and type(self.dataset) is TensorDataset and keys.dtype != object:
            return list(self.dataset[keys])
        collate = self.collate_fn or default_collate
        if getattr(self.dataset, "__getitems__", None):
            return collate(self.dataset.__getitems__(keys.tolist()))
        return collate([self.dataset[key] for key in keys.tolist()])

    def __iter__(self) -> Iterator[Any]:
        epoch = self._epoch_keys = self._epoch_keys if self._resumes else self._new_epoch_keys()
        self._resumes = False
        while len(keys := epoch.take(self.batch_size)) >= self._smallest_batch():
            self._epoch_keys = epoch
            yield self._fetch_batch(keys)

    def _smallest_batch(self) -> int:
        return self.batch_size if self.drop_last else 1

    def state_dict(self) -> dict[str, Any]:
        """The keys that are left of this epoch, for a checkpoint in the middle of one.

        Raises `Error` if they are not known, as with a sampler that has no length.
        """
        if self._epoch_keys.unread is not None:
            raise Error(
                "the rest of this epoch is not known, so it cannot be saved; give the sampler a "
                "__len__ that counts all of its samples"
            )
        rest = self._epoch_keys.rest
        rest = rest if len(rest) >= self._smallest_batch() else rest[:0]
        return {"rest": rest.tolist() if rest.dtype == object else ops.tensor(rest)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iteration finish the saved epoch, if any of it was left."""
        rest = state_dict["rest"]
        self._epoch_keys = _EpochKeys(rest if isinstance(rest, list) else np.array(rest))
        self._resumes = len(rest) > 0


class DistributedSampler:
    """A sampler that yields one rank's share of a dataset.

    `num_replicas` and `rank` default to the job's. All shares have one length: a few samples are
    repeated to that end, or with `drop_last` left out. `seed` must be the same on every rank.
    """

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
        if not 0 <= self.rank < self.num_replicas:
            raise Error(f"there is no rank {self.rank} among {self.num_replicas}")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Selects the shuffled order. Call it before each epoch, or they all get the same one."""
        self.epoch = epoch

    def __getattr__(self, name: str) -> int:
        """Computes `num_samples` and `total_size` from the dataset, unless a subclass sets them."""
        if name == "total_size":
            return self.num_samples * self.num_replicas
        if name != "num_samples":
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")
        whole, rest = divmod(len(self.dataset), self.num_replicas)
        return whole + (rest > 0 and not self.drop_last)

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        shared = np.resize(order, vars(self).get("total_size", len(self) * self.num_replicas))
        yield from shared[self.rank :: self.num_replicas].tolist()
