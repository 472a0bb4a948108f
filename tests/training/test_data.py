import itertools
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import upslope as up
from upslope.utils.data import DataLoader, DistributedSampler, TensorDataset, default_collate

Sample = namedtuple("Sample", ["time", "label"])


def test_collating_keeps_precision_and_kinds():
    batch = default_collate([OrderedDict(x=Sample(1.7e9 + i, np.float32(i))) for i in range(2)])
    assert type(batch) is OrderedDict
    assert batch["x"].time.tolist() == [1.7e9, 1.7e9 + 1]
    assert (batch["x"].time.dtype, batch["x"].label.dtype) == (up.float64, up.float32)
    assert [default_collate([x]).dtype for x in (1, True)] == [up.int64, up.bool]
    with pytest.raises(up.Error, match="pad them"):
        default_collate([[1], [1, 2]])


class Endless:
    def __iter__(self):
        return itertools.cycle([2, 0, 1])


class Understated(Endless):
    def __len__(self):
        return 3


@pytest.mark.parametrize("sampler", [Endless(), Understated()])
def test_a_sampler_need_not_end(sampler):
    loader = DataLoader(TensorDataset(up.arange(3)), 2, sampler=sampler)
    batches = [x.tolist() for (x,) in itertools.islice(loader, 4)]
    assert batches == [[2, 0], [1, 2], [0, 1], [2, 0]]
    with pytest.raises(up.Error, match="__len__"):
        loader.state_dict()


@pytest.mark.parametrize("keys", [["a", "b", "c"], [0.5, 1.5, 2.5], [(0, 1), (1, 0), (1, 1)]])
def test_keys_reach_the_dataset_as_they_are(tmp_path, keys):
    dataset = {key: number for number, key in enumerate(keys)}
    loader, resumed = (DataLoader(dataset, 2, sampler=keys[::-1]) for _ in range(2))
    assert next(iter(loader)).tolist() == [2, 1]
    up.save(loader.state_dict(), tmp_path / "c")
    resumed.load_state_dict(up.load(tmp_path / "c"))
    assert [[batch.tolist() for batch in resumed] for _ in range(2)] == [[[0]], [[2, 1], [0]]]


def test_what_drop_last_drops_is_not_left_to_resume():
    loader = DataLoader(range(5), 2, drop_last=True)
    assert [batch.tolist() for batch in itertools.islice(loader, 2)] == [[0, 1], [2, 3]]
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 2


def test_subclasses_of_datasets_and_samplers():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)[0]

    class Batched(TensorDataset):
        def __getitems__(self, indices):
            return [-index for index in indices]

    class Short(DistributedSampler):
        def __init__(self, dataset):
            super().__init__(dataset, 2, 1, shuffle=False)
            self.num_samples -= 1

    for kind, expected in ((Doubled, [2, 6]), (Batched, [-1, -3])):
        dataset = kind(up.arange(6))
        assert [x.tolist() for x in DataLoader(dataset, 4, sampler=Short(dataset))] == [expected]
    with pytest.raises(up.Error, match="no rank 2 among 2"):
        DistributedSampler(range(4), 2, 2)
