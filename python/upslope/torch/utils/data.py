"""`torch.utils.data`."""

import functools
from typing import Any, TypeVar

from upslope import Error
from upslope.utils import data as _data
from upslope.utils.data import *  # noqa: F403
from upslope.utils.data._fetching import WorkerInfo as WorkerInfo

__all__ = [*_data.__all__, "StackDataset"]

_T_co = TypeVar("_T_co", covariant=True)


class DataLoader(_data.DataLoader[_T_co]):  # type: ignore[no-redef]
    """Upslope's loader without `state_dict`, which libraries would call if they found it.

    So it need not read a sampler ahead, which matters to one that changes during an epoch.
    """

    _max_keys_ahead = 0
    # The first makes `hasattr` false, and the second a runtime Protocol's `isinstance`.
    state_dict: Any = property()
    load_state_dict: Any = None

    @functools.wraps(_data.DataLoader.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Libraries read the defaults back from these.
        self.sampler, self.collate_fn = self._sampler_in_use(), self._collate_in_use()
        if self.batch_size is not None:
            self.batch_sampler = _data.BatchSampler(self.sampler, self.batch_size, self.drop_last)


class StackDataset(_data.Dataset[Any]):
    """Datasets of one length, side by side. A sample is a tuple of theirs, or a dict if named."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        lengths = {len(dataset) for dataset in (*args, *kwargs.values())}
        if (args and kwargs) or len(lengths) != 1:
            raise Error("StackDataset needs datasets of one length, either all named or none")
        self.datasets: Any = args or kwargs
        self._length = lengths.pop()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)
