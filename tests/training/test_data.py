import copy
import itertools
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import upslope as up
from upslope.utils import data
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


def lists(loader):
    return [batch.tolist() for batch in loader]


def test_shuffling_takes_one_permutation_from_the_seed():
    up.manual_seed(3)
    expected = [up.randperm(5).tolist() for _ in range(2)]
    up.manual_seed(3)
    for generator in (None, up.Generator().manual_seed(3)):
        loader = DataLoader(range(5), 5, shuffle=True, generator=generator)
        assert lists(loader) + lists(loader) == expected


def test_a_loader_is_copied_in_the_middle_of_an_epoch():
    loader = DataLoader(range(5), 2)
    batches = iter(loader)
    assert (len(batches), next(batches).tolist()) == (3, [0, 1])
    assert copy.deepcopy(loader).state_dict()["rest"].tolist() == [2, 3, 4]


def test_batches_of_the_users_making():
    loader = DataLoader(range(9), batch_sampler=[[8], np.array([1, 2])])
    assert (len(loader), lists(loader)) == (2, [[8], [1, 2]])
    with pytest.raises(up.Error, match="cannot be saved"):
        loader.state_dict()
    rows = np.arange(5)
    assert lists(DataLoader(rows, None, sampler=data.BatchSampler(range(5), 2, True))) == [
        [0, 1],
        [2, 3],
    ]
    ((text, numbers),) = DataLoader([("a", {"x": rows, "y": 1.5})], None)
    assert (text, numbers["x"].dtype, numbers["y"]) == ("a", up.int64, 1.5)


def test_datasets_of_datasets():
    parts = data.random_split(TensorDataset(up.arange(11)), [0.5, 0.25, 0.25], up.Generator())
    assert [len(part) for part in parts] == [6, 3, 2]
    assert [x.tolist() for (x,) in DataLoader(data.Subset(parts[0], [2, 0]), 2)] == [
        [parts[0].indices[2], parts[0].indices[0]]
    ]
    whole = parts[0] + data.ConcatDataset([[], *parts[1:]])
    assert sorted(x.item() for (x,) in whole) == list(range(11))
    assert whole[-1] == parts[2][1]
    assert lists(DataLoader(data.ChainDataset([range(2), range(3)]), 3)) == [[0, 1, 0], [1, 2]]


def test_samplers():
    up.manual_seed(0)
    keys = list(data.RandomSampler(range(4), num_samples=10))
    assert (len(keys), sorted(keys[:4]), sorted(keys[4:8])) == (10, [0, 1, 2, 3], [0, 1, 2, 3])
    endless = DataLoader(range(3), 99, sampler=data.RandomSampler(range(3), True, 10**15))
    assert set(next(iter(endless)).tolist()) == {0, 1, 2}
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    assert np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 4000))) == pytest.approx(
        [1000, 0, 3000], rel=0.1
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DataLoader([], 0), "batch_size must be at least 1"),
        (lambda: DataLoader([], 2, batch_sampler=[]), "sets the batches itself"),
        (lambda: DataLoader(data.ChainDataset([]), shuffle=True), "sets the order itself"),
        (lambda: DataLoader([], num_workers=-1), "at least 0"),
        (lambda: data.random_split(range(5), [2, 2]), "add up to the dataset's 5"),
        (lambda: default_collate([None]), "NoneType cannot be put in a batch"),
        (lambda: list(DataLoader([iter(())], collate_fn=lambda x: next(x[0]))), "StopIteration"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(up.Error, match=message):
        call()
