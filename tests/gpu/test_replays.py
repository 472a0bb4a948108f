"""From its second run on the same buffers, a plan is replayed. Runs also overlap with the host."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import upslope as up
from support import assert_close, make_model, node

RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((256, 256), np.float32) / 16


@pytest.fixture
def model(device, tmp_path):
    """It has two steps that can fault, one for the library, and one that falls back to the CPU."""
    nodes = [
        node("Gather", "table i", "e"),
        node("MatMul", "e table", "p"),
        node("CumSum", "p axis", "c"),
        node("Tanh", "c", "t"),
        node("Gather", "t j", "picked"),
        node("Softmax", "picked"),
    ]
    inputs = {"i": np.zeros(256, np.int64), "j": np.zeros(3, np.int64)}
    source = make_model(nodes, inputs, weights={"table": TABLE, "axis": np.int64(0)})
    onnx.save(source, tmp_path / "m.onnx")
    return up.Model(tmp_path / "m.onnx", device)


def new_feed():
    return {"i": RNG.integers(0, 256, 256), "j": RNG.integers(0, 256, 3)}


def expected_for(feed):
    scores = np.exp(np.tanh((TABLE[feed["i"]].astype(float) @ TABLE).cumsum(0))[feed["j"]])
    return scores / scores.sum(-1, keepdims=True)


def test_a_replay_reads_new_data_and_names_the_node_that_faults(model):
    for bad, name in [(None, "")] * 4 + [("i", "e"), (None, ""), ("j", "picked"), (None, "")]:
        feed = new_feed()
        if bad is None:
            assert_close(model.run(feed)[0], expected_for(feed))
            continue
        feed[bad][1] = 256
        with pytest.raises(up.Error, match=f"node '{name}': an index is out of range"):
            model.run(feed)


def test_outputs_stay_on_the_device_and_outlive_later_runs(model, device):
    feeds = [new_feed() for _ in range(6)]
    moved = ({name: up.tensor(x, device=device) for name, x in feed.items()} for feed in feeds)
    outputs = [model.run_on_device(feed)[0] for feed in moved]
    for feed, output in zip(feeds, outputs, strict=True):
        assert output.device == device
        assert_close((output + 0).numpy(), expected_for(feed))


def test_the_first_of_two_faults_is_reported(device, tmp_path):
    nodes = [node("Div", "a b", "q"), node("Gather", "a b")]
    inputs = {"a": np.zeros(2, np.int64), "b": np.zeros(2, np.int64)}
    onnx.save(make_model([*nodes, node("Add", "q y", "z")], inputs, ["z"]), tmp_path / "m.onnx")
    with pytest.raises(up.Error, match="node 'y': an index"):
        up.Model(tmp_path / "m.onnx", device).run({"a": np.int64([1, 1]), "b": np.int64([0, 5])})


def test_a_compiled_step_updates_nothing_after_a_bad_index(device):
    weights = up.ones(3, device=device)
    step = up.jit(lambda index: weights.add_(weights[index].sum() * 0 + 1))
    for _ in range(4):
        step(up.tensor([0, 1], device=device))
    with pytest.raises(up.Error, match="out of range"):
        step(up.tensor([0, 3], device=device))
    assert weights.tolist() == [5, 5, 5]


def test_a_fault_reaches_only_its_own_thread(device):
    x = up.arange(3, device=device)
    indices = [up.tensor([index], device=device) for index in (1, 7)]

    def count_errors(index):
        errors = 0
        for _ in range(300):
            try:
                x[index]
            except up.Error:
                errors += 1
        return errors

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(count_errors, indices)) == [0, 300]
