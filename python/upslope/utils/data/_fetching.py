"""Makes one batch at a time, in the caller's process or in a worker."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from upslope._core import Error, Tensor
from upslope.utils.data._collate import default_collate
from upslope.utils.data._datasets import IterableDataset, Subset, TensorDataset
from upslope.utils.data._samplers import in_batches

# A generator's seed, its count of draws, and how many epochs have begun since its last draw.
Entropy = tuple[int, int, int]


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a `DataLoader`'s worker: its `id`, `seed` and copy of the `dataset`, and `num_workers`.

    In any other process it is None.
    """
    return this_worker


def _is_whole_number(key: Any) -> bool:
    if isinstance(key, Tensor):
        return key.ndim == 0 and not key.is_floating_point()
    return isinstance(key, int | np.integer)


def key_array(keys: list[Any]) -> Any:
    """The keys as a vector of int64 if they are whole numbers, and else of objects."""
    are_numbers = set(map(type, keys)) == {int} or all(map(_is_whole_number, keys))
    return np.fromiter(keys, np.int64 if are_numbers else object, len(keys))


@dataclasses.dataclass
class Epoch:
    """The `key_array` of each batch to come. One that is under way also has its worker's id."""

    batches: Iterator[Any]
    # If workers seed each batch, they do so from these two.
    entropy: Entropy | None = None
    requested: int = 0
    under_way: list[tuple[int, Any]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Fetcher:
    """All that a worker needs to know of a loader."""

    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: int | None  # this and `drop_last` serve only an iterable dataset
    drop_last: bool
    _stream: Iterator[Any] | None = None

    def is_indexing_alone(self) -> bool:
        """Whether a batch is just some rows of tensors, with no code of the user's to run."""
        dataset = self.dataset
        while type(dataset) is Subset:
            dataset = dataset.dataset
        return type(dataset) is TensorDataset and self.collate is default_collate

    def restart(self) -> None:
        self._stream = None

    def fetch(self, keys: Any) -> Any:
        """Takes a `key_array`. An iterable dataset needs none, and ends with `StopIteration`."""
        if isinstance(self.dataset, IterableDataset):
            if self._stream is None:
                self._stream = iter(self.dataset)
                if self.batch_size is not None:
                    self._stream = in_batches(self._stream, self.batch_size, self.drop_last)
            return self.collate(next(self._stream))
        try:
            if self.is_batched:
                return self._fetch_batch(keys)
            return self.collate(self.dataset[keys.item()])
        except StopIteration as stop:  # which would end the epoch early
            raise Error("the dataset or the collate_fn raised StopIteration") from stop

    def _fetch_batch(self, keys: Any) -> Any:
        dataset = self.dataset
        while type(dataset) is Subset:
            keys = key_array([dataset.indices[key] for key in keys.tolist()])
            dataset = dataset.dataset
        if keys.dtype != object and self.is_indexing_alone():
            return list(dataset[keys])
        if getattr(dataset, "__getitems__", None):
            return self.collate(dataset.__getitems__(keys.tolist()))
        return self.collate([dataset[key] for key in keys.tolist()])
