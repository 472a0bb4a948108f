import multiprocessing
import os
import random
import signal
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import upslope as up
from support import run_python
from upslope.utils.data import DataLoader, IterableDataset, get_worker_info

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Computed:
    def __init__(self, length, function):
        self.length, self.function = length, function

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


def lists(batches):
    return [batch.tolist() for batch in batches]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_change_neither_the_order_nor_later_numbers(persistent):
    def run(workers):
        up.manual_seed(0)
        loader = DataLoader(range(23), 2, True, num_workers=workers, persistent_workers=persistent)
        abandoned = next(iter(loader))
        return lists([abandoned, *loader, *loader, up.rand(1)])

    assert run(3) == run(0)


def test_a_checkpoint_holds_the_batches_that_are_under_way():
    loader, resumed = (DataLoader(range(12), 2, num_workers=2) for _ in range(2))
    assert next(iter(loader)).tolist() == [0, 1]
    resumed.load_state_dict(loader.state_dict())
    assert up.cat(list(resumed)).tolist() == list(range(2, 12))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("stop", [3, 4])
def test_a_dataset_that_draws_resumes_exactly(tmp_path, shuffle, stop):
    def run(workers, saved=None):
        up.manual_seed(0)
        dataset = Computed(4, lambda _: up.rand(()))
        loader, numbers = DataLoader(dataset, 1, shuffle, num_workers=workers), []
        if saved:
            loader.load_state_dict(saved["loader"])
            up.set_rng_state(saved["random"])
            numbers = saved["numbers"]
        while len(numbers) < 12:
            for batch in loader:
                numbers.append(batch.item())
                if len(numbers) == 4 + stop:
                    state = {"loader": loader.state_dict(), "random": up.get_rng_state()}
                    up.save(state | {"numbers": numbers}, tmp_path / "c")
        return numbers

    whole = run(2)
    assert len(set(whole)) == 12
    assert run(1, up.load(tmp_path / "c")) == whole


def test_a_worker_init_fn_keeps_its_seed():
    dataset = Computed(2, lambda _: random.random())
    loader, expected = (
        DataLoader(dataset, num_workers=1, worker_init_fn=random.seed),
        random.Random(0),
    )
    assert lists(loader) == [[expected.random()], [expected.random()]]


@pytest.mark.parametrize("workers", [0, 1])
def test_an_iterator_is_closed(workers):
    before = set(multiprocessing.active_children())
    batches = iter(DataLoader(range(9), num_workers=workers))
    next(batches)
    batches.close()
    assert (list(batches), set(multiprocessing.active_children())) == ([], before)


def sum_batches(count):
    return sum(DataLoader(range(count), num_workers=1)).item()


def test_a_daemon_loads_by_itself():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(sum_batches, (4,)) == 6


def test_every_kind_of_value_arrives():
    tensors = [
        up.arange(10**6).view(1000, -1).t(),
        up.tensor(2.5).bfloat16(),
        up.ones(0, 2).bool(),
        up.ones(2, requires_grad=True),
    ]
    tensors[1].note = "kept"
    (batch,) = DataLoader([0], collate_fn=lambda _: (tensors, tensors[0], "text"), num_workers=1)
    for got, sent in zip(batch[0], tensors, strict=True):
        assert got.equal(sent)
        assert (got.dtype, got.requires_grad, vars(got)) == (
            sent.dtype,
            sent.requires_grad,
            vars(sent),
        )
    assert batch[1] is batch[0][0]


def test_a_batch_is_freed_as_soon_as_it_is_dropped():
    batches = iter(DataLoader(range(2), num_workers=1))
    batch = weakref.ref(next(batches))
    assert batch() is None


def test_each_worker_and_epoch_has_its_own_random_numbers():
    def run():
        up.manual_seed(0)
        dataset = Computed(2, lambda _: [up.rand(1).item(), random.random(), np.random.rand()])
        return [
            x.item()
            for _ in range(2)
            for batch in DataLoader(dataset, num_workers=2)
            for x in batch
        ]

    numbers = run()
    assert len(set(numbers)) == 12
    assert run() == numbers


class Sharded(IterableDataset[int]):
    def __iter__(self):
        return iter(self.share)


def take_share(number):
    info = get_worker_info()
    assert (info.id, info.num_workers, up.get_num_threads()) == (number, 2, 1)
    info.dataset.share = range(10 * number, 10 * number + (1, 5)[number])


def test_workers_share_a_stream():
    loader = DataLoader(
        Sharded(), 2, num_workers=2, worker_init_fn=take_share, persistent_workers=True
    )
    older = iter(loader)
    next(older)
    assert lists(loader) == lists(loader) == [[0], [10, 11], [12, 13], [14]]
    assert get_worker_info() is None
    with pytest.raises(up.Error, match="one iterator at a time"):
        next(older)


def test_a_slow_batch_is_overtaken_without_in_order():
    release = multiprocessing.Event()
    dataset = Computed(4, lambda index: index if index or release.wait(30) else -1)
    batches = iter(DataLoader(dataset, num_workers=2, in_order=False))
    assert lists([next(batches), next(batches)]) == [[1], [3]]
    release.set()
    assert lists(batches) == [[0], [2]]


def test_an_exception_is_raised_in_its_turn():
    batches = iter(DataLoader(Computed(3, lambda index: 2 // (index - 1)), num_workers=2))
    assert next(batches).item() == -2
    with pytest.raises(ZeroDivisionError) as caught:
        next(batches)
    assert "worker 1" in str(caught.value.__cause__)
    assert lists(batches) == [[2]]


class TwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


def fail_oddly(_):
    raise TwoArguments("cannot be ", "rebuilt")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _: os._exit(3), "exited with code 3"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), "memory may have run out"),
        (lambda _: time.sleep(60), "timed out"),
        (fail_oddly, "raised TwoArguments: cannot be rebuilt"),
    ],
)
def test_a_failure_is_reported(function, message):
    with pytest.raises(up.Error, match=message):
        list(
            DataLoader(
                Computed(9, function), num_workers=1, timeout=0.2 if "timed" in message else 0
            )
        )


def test_workers_are_spawned():
    assert lists(DataLoader(range(3), 2, num_workers=1, multiprocessing_context="spawn")) == [
        [0, 1],
        [2],
    ]


def test_workers_end_with_their_parent():
    ids = run_python("""
        import multiprocessing, os, upslope as up
        batches = iter(up.utils.data.DataLoader(range(99), num_workers=2))
        next(batches)
        print(*(child.pid for child in multiprocessing.active_children()), flush=True)
        os._exit(0)
    """).split()  # this returns once the workers too have closed their output
    assert len(ids) == 2
    assert not any(Path(f"/proc/{each}/fd/1").exists() for each in ids)
