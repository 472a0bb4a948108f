"""The bases of datasets, and datasets that are made of tensors or of other datasets."""

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from upslope import _operators as ops
from upslope._core import Error, Generator, Tensor

if TYPE_CHECKING:
    from typing import Generic
else:

    class Generic:
        """Lets any dataset's class take any subscript, which typing's would not."""

        def __class_getitem__(cls, item: object) -> type:
            return cls


T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """An optional base for datasets. Any object with `__len__` and `__getitem__` is one.

    If it also has `__getitems__(keys)`, a `DataLoader` fetches each batch's samples with that.
    """

    def __add__(self, other: "Dataset[Any]") -> "Dataset[Any]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """The base of datasets that are a stream of samples, which `__iter__` yields.

    Each worker of a `DataLoader` runs the whole stream; `get_worker_info` lets it pick its share.
    """

    def __add__(self, other: Dataset[Any]) -> Dataset[Any]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """A dataset over tensors or arrays of equal length. Sample i is a tuple of row i of each."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(map(ops.as_tensor, tensors))
        if len({len(tensor) for tensor in self.tensors}) != 1:
            raise Error(f"the tensors' lengths differ: {[len(t) for t in self.tensors]}")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)


class Subset(Dataset[T_co]):
    """The samples of a dataset at the given indices, in that order."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, list):
            return self.dataset[[self.indices[each] for each in index]]
        return self.dataset[self.indices[index]]


class ConcatDataset(Dataset[T_co]):
    """The samples of several datasets, one dataset after the other."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise Error("ConcatDataset needs at least one dataset")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise Error("ConcatDataset cannot index an IterableDataset; use ChainDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: int) -> Any:
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no sample {index} among {len(self)}")
        index = int(index) % len(self)
        which = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[which][index - (self.cumulative_sizes[which - 1] if which else 0)]


class ChainDataset(IterableDataset[Any]):
    """The streams of several iterable datasets, one after the other."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deals a dataset's samples at random into subsets of the given lengths.

    Lengths that add up to 1 are fractions. What rounding down leaves goes to the first subsets.
    """
    total = len(dataset)
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1) and min(lengths) >= 0:
        counts = [math.floor(total * share) for share in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: subset {counts.index(0)} is empty", stacklevel=2)
    elif counts != list(lengths) or sum(counts) != total or min(counts, default=0) < 0:
        raise Error(
            f"random_split: the lengths {list(lengths)} must be counts that add up to the "
            f"dataset's {total}, or fractions that add up to 1"
        )
    order = iter(ops.randperm(total, generator=generator, device="cpu").tolist())
    return [Subset(dataset, list(itertools.islice(order, count))) for count in counts]
