"""The DataLoader."""

import collections.abc
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from upslope import _operators as ops
from upslope._core import Error, Generator, _default_generator
from upslope.utils.data._collate import default_collate, default_convert
from upslope.utils.data._datasets import IterableDataset
from upslope.utils.data._fetching import Epoch, Fetcher, key_array
from upslope.utils.data._samplers import (
    RandomSampler,
    SequentialSampler,
    check_count,
    count_batches,
)

if TYPE_CHECKING:
    import typing_extensions

    from upslope.utils.data._workers import WorkerPool

    # Without a default, a type checker asks for an annotation on each loader.
    T_co = typing_extensions.TypeVar("T_co", covariant=True, default=Any)
else:
    T_co = TypeVar("T_co", covariant=True)


class _EpochKeys:
    """The keys that are left of one epoch: the array `rest`, then what `unread` still yields."""

    def __init__(self, rest: Any, unread: Iterator[Any] | None = None) -> None:
        self.rest, self.unread = rest, unread

    @classmethod
    def of(cls, sampler: Any, max_keys: int) -> "_EpochKeys":
        if type(sampler) is SequentialSampler:
            return cls(np.arange(len(sampler)))
        is_shuffle = type(sampler) is RandomSampler and not sampler.replacement
        if is_shuffle and len(sampler) == len(sampler.data_source):
            order = ops.randperm(len(sampler), generator=sampler.generator, device="cpu")
            return cls(order.numpy())
        # Reading ahead lets a checkpoint hold the order. One more key is asked for, to find a
        # sampler that yields more than its length.
        keys = iter(sampler)
        count = len(sampler) if max_keys and isinstance(sampler, Sized) else -1
        count = count if count <= max_keys else -1
        known = list(itertools.islice(keys, count + 1))
        return cls(key_array(known), keys if len(known) > count else None)

    def batches(self, size: int, drop_last: bool) -> Iterator[Any]:
        while True:
            keys, self.rest = self.rest[:size], self.rest[size:]
            if self.unread is not None:
                more = key_array(list(itertools.islice(self.unread, size - len(keys))))
                keys = np.concatenate([keys, more])
                if len(keys) < size:
                    self.unread = None
            if len(keys) < (size if drop_last else 1):
                return
            yield keys


class DataLoader(Generic[T_co]):
    """Iterates over a dataset in batches.

    - `batch_size`: with None, each sample comes alone.
    - `shuffle`: takes the samples in a new random order in each epoch, which the seed fixes: that
      of `generator`, or else `manual_seed`'s. The order does not depend on `num_workers`.
    - `sampler`: an iterable of the dataset's keys, which sets the order instead. If it has a
      length, it is read whole when an epoch starts.
    - `batch_sampler`: an iterable of lists of keys, which sets the batches too.
    - `collate_fn`: makes a batch from a list of samples. The default is `default_collate`.
    - `drop_last`: leaves out a last batch that is smaller than `batch_size`.
    - `pin_memory` and `pin_memory_device` have no effect.

    With `num_workers`, that many processes fetch the batches, each up to `prefetch_factor` ahead,
    which by default is 2. They are forked, unless `multiprocessing_context` or `set_start_method`
    says otherwise, and end with the epoch, unless they are `persistent_workers`. `timeout` limits
    the wait for a batch, in seconds. Without `in_order`, the first batch that is ready comes next.

    Workers seed Upslope, `random` and NumPy anew for each batch, so that a resumed epoch draws the
    same numbers. With an `IterableDataset` or a `worker_init_fn`, each seeds them just once, and
    then calls `worker_init_fn(id)`.

    ```python
    for images, labels in DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True):
        ...
    ```
    """

    _max_keys_ahead = 2**28  # a sampler that claims more is taken to be endless

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        if shuffle and sampler is not None:
            raise Error("a sampler sets the order itself; leave shuffle off")
        if is_stream and (shuffle or sampler is not None or batch_sampler is not None):
            raise Error("an IterableDataset sets the order itself; leave out shuffle and samplers")
        if batch_sampler is not None:
            if batch_size != 1 or shuffle or sampler is not None or drop_last:
                raise Error(
                    "a batch_sampler sets the batches itself; leave out batch_size, shuffle, "
                    "sampler and drop_last"
                )
            batch_size = None
        elif batch_size is not None:
            check_count("batch_size", batch_size)
        elif drop_last:
            raise Error("drop_last needs a batch_size")
        if timeout < 0:
            raise Error(f"the timeout must be at least 0, not {timeout}")
        check_count("num_workers", num_workers, least=0)
        if prefetch_factor is not None:
            check_count("prefetch_factor", prefetch_factor)

        self.dataset, self.collate_fn, self.generator = dataset, collate_fn, generator
        self.batch_size, self.drop_last = batch_size, drop_last
        self.shuffle, self.sampler, self.batch_sampler = shuffle, sampler, batch_sampler
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.multiprocessing_context, self.in_order = multiprocessing_context, in_order
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers = persistent_workers
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self._progress = _EpochKeys(np.empty(0, np.int64)), Epoch(iter(()))
        self._resumes = False
        self._pool: WorkerPool | None = None

    def __len__(self) -> int:
        if self._has_own_batches():
            return len(self.batch_sampler)
        count = len(self.dataset if self.sampler is None else self.sampler)
        return count_batches(count, self.batch_size or 1, self.drop_last)

    def __iter__(self) -> collections.abc.Generator[Any, None, None]:
        return _Batches(self)

    def __getstate__(self) -> dict[str, Any]:
        keys, epoch = self._progress
        progress = keys, dataclasses.replace(epoch, batches=iter(()))
        return vars(self) | {"_progress": progress, "_pool": None}

    # The attributes stay as they were given, and are read anew for each epoch.

    def _sampler_in_use(self) -> Any:
        if self.sampler is not None or isinstance(self.dataset, IterableDataset):
            return self.sampler
        if self.shuffle:
            return RandomSampler(self.dataset, generator=self.generator)
        return SequentialSampler(self.dataset)

    def _collate_in_use(self) -> Callable[[Any], Any]:
        return self.collate_fn or (default_collate if self._is_batched() else default_convert)

    def _is_batched(self) -> bool:
        return self.batch_size is not None or self.batch_sampler is not None

    def _has_own_batches(self) -> bool:
        return self.batch_size is None and self.batch_sampler is not None

    def state_dict(self) -> dict[str, Any]:
        """The keys that are left of this epoch, for a checkpoint in the middle of one.

        Raises `Error` if they are not known, as with a sampler that has no length.
        """
        if self._has_own_batches() or isinstance(self.dataset, IterableDataset):
            raise Error("the place in a batch_sampler or an IterableDataset cannot be saved")
        keys, epoch = self._progress
        if keys.unread is not None:
            raise Error(
                "the rest of this epoch is not known, so it cannot be saved; give the sampler a "
                "__len__ that counts all of its samples"
            )
        rest = np.concatenate([*(batch for _, batch in epoch.under_way), keys.rest])
        rest = rest[:0] if self.drop_last and len(rest) < (self.batch_size or 1) else rest
        state = {"rest": rest.tolist() if rest.dtype == object else ops.tensor(rest)}
        if epoch.entropy is not None:
            state["draws"] = epoch.entropy, epoch.requested - len(epoch.under_way)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iteration finish the saved epoch, if any of it was left."""
        rest = state_dict["rest"]
        keys = _EpochKeys(key_array(rest) if isinstance(rest, list) else np.array(rest))
        self._progress = keys, Epoch(iter(()), *state_dict.get("draws", ()))
        self._resumes = len(rest) > 0


class _Batches(collections.abc.Generator[Any, None, None]):
    """One pass over a loader. It starts when the first batch is asked for.

    Unlike a generator function's, it has a length, and goes on after a batch that has failed.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self._progress: tuple[_EpochKeys, Epoch] | None = None
        self._pool: WorkerPool | None = None
        self._is_over = False

    def __len__(self) -> int:
        return len(self._loader)

    def send(self, value: None) -> Any:
        if self._is_over:
            raise StopIteration
        self._loader._progress = self._progress = self._progress or self._start()
        epoch = self._progress[1]
        try:
            if self._pool is None:
                return self._fetcher.fetch(next(epoch.batches))
            return self._pool.next_batch(epoch)
        except StopIteration:
            self._end()
            raise

    def throw(self, *exception: Any) -> Any:
        """`close` calls this too."""
        self._end()
        return super().throw(*exception)

    def _end(self) -> None:
        self._is_over = True
        if self._pool is not None and self._pool is not self._loader._pool:
            self._pool.stop()

    def _start(self) -> tuple[_EpochKeys, Epoch]:
        loader = self._loader
        size, drop_last = loader.batch_size, loader.drop_last
        self._fetcher = Fetcher(
            loader.dataset, loader._collate_in_use(), loader._is_batched(), size, drop_last
        )
        keys, saved = loader._progress
        if isinstance(loader.dataset, IterableDataset):
            epoch = Epoch(itertools.repeat(None))
        elif loader._has_own_batches():
            epoch = Epoch(key_array(list(batch)) for batch in loader.batch_sampler)
        elif loader._resumes:
            epoch = Epoch(keys.batches(size or 1, drop_last), saved.entropy, saved.requested)
        else:
            keys = _EpochKeys.of(loader._sampler_in_use(), loader._max_keys_ahead)
            epoch = Epoch(keys.batches(size or 1, drop_last))
        loader._resumes = False
        if loader.num_workers > 0:
            self._start_workers(epoch)
        return keys, epoch

    def _start_workers(self, epoch: Epoch) -> None:
        # Here, to keep them out of the time that `import upslope` takes.
        import multiprocessing

        from upslope.utils.data._workers import WorkerPool

        loader = self._loader
        # A subclass without a state has no use for a seed for each batch.
        seeds_batches = hasattr(loader, "state_dict")
        if loader.worker_init_fn or isinstance(loader.dataset, IterableDataset):
            seeds_batches = False
        # Rows of tensors are taken in less time than a worker would need to send them. And a
        # daemon, such as a worker of a process pool, may have no children.
        elif self._fetcher.is_indexing_alone() or multiprocessing.current_process().daemon:
            return
        entropy = (loader.generator or _default_generator)._derive_entropy()
        epoch.entropy = (epoch.entropy or entropy) if seeds_batches else None
        self._pool = loader._pool
        if self._pool is None or not self._pool.workers:
            self._pool = WorkerPool(loader, self._fetcher, entropy)
        loader._pool = self._pool if loader.persistent_workers else None
        self._pool.start(epoch)
