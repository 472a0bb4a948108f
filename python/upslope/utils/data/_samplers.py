"""Samplers, which yield the keys of a dataset in the order in which a loader fetches them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from upslope import _operators as ops
from upslope._core import Error, Generator, _dtype_named
from upslope.distributed import _world

T_co = TypeVar("T_co", covariant=True)


def check_count(name: str, count: Any, least: int = 1) -> None:
    if not hasattr(count, "__index__") or count < least:
        raise Error(f"the {name} must be at least {least} and a whole number, not {count!r}")


def in_batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while len(batch := list(itertools.islice(rest, size))) >= (size if drop_last else 1):
        yield batch


def count_batches(count: int, size: int, drop_last: bool) -> int:
    return count // size if drop_last else -(-count // size)


def _shuffled(count: int, generator: Generator | None) -> list[int]:
    return ops.randperm(count, generator=generator, device="cpu").tolist()  # type: ignore[no-any-return]


class Sampler(Generic[T_co]):
    """An optional base for samplers. Any iterable of a dataset's keys is one.

    `data_source` is not used.
    """

    def __init__(self, data_source: Any = None) -> None:
        pass

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Yields a dataset's indices in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))


class RandomSampler(Sampler[int]):
    """Yields `num_samples` of a dataset's indices at random; by default as many as it has.

    Without `replacement`, none comes again until all have come.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if num_samples is not None:
            check_count("num_samples", num_samples)
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples

    @property
    def num_samples(self) -> int:
        """How many indices an epoch has."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        count, left = len(self.data_source), self.num_samples
        if left > 0 and count == 0:
            raise Error(f"RandomSampler cannot draw {left} samples from an empty dataset")
        while left > 0:
            if self.replacement:  # in pieces, since a huge num_samples is a way to say "endless"
                size = (min(left, 4096),)
                keys = ops.randint(count, size, generator=self.generator, device="cpu").tolist()
            else:
                keys = _shuffled(count, self.generator)[:left]
            left -= len(keys)
            yield from keys


class SubsetRandomSampler(Sampler[int]):
    """Yields the given indices in a new random order each time."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        yield from map(self.indices.__getitem__, _shuffled(len(self.indices), self.generator))


class WeightedRandomSampler(Sampler[int]):
    """Yields `num_samples` indices, each with a probability in proportion to its weight."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        check_count("num_samples", num_samples)
        self.weights = ops.as_tensor(weights, dtype=_dtype_named("float64"))
        if self.weights.ndim != 1:
            raise Error(
                f"the weights must be one list of numbers, not of shape {list(self.weights.shape)}"
            )
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        drawn = self.weights.multinomial(
            self.num_samples, self.replacement, generator=self.generator
        )
        yield from drawn.tolist()


class BatchSampler(Sampler[list[Any]]):
    """Yields another sampler's keys in lists of `batch_size`. `drop_last` drops a short one."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        check_count("batch_size", batch_size)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)


class DistributedSampler(Sampler[T_co]):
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

    def __iter__(self) -> Iterator[Any]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        shared = np.resize(order, vars(self).get("total_size", len(self) * self.num_replicas))
        yield from shared[self.rank :: self.num_replicas].tolist()
