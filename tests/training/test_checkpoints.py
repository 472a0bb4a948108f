import concurrent.futures
import multiprocessing
import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import upslope as up
from upslope import nn
from upslope.utils.data import DataLoader, TensorDataset

TYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64"


def everything():
    tensors = {name: up.arange(6).to(name).view(2, 3).T for name in TYPES.split()}
    rest = [
        None,
        "名前",
        (1, 2.5, float("inf")),
        {3: up.tensor(1.5).bfloat16(), (1, 2): np.ones(0)},
    ]
    return {"a": tensors, "a.bool": up.tensor(True), "rest": rest}


def test_a_round_trip(tmp_path):
    up.save(everything(), tmp_path / "c")
    assert repr(up.load(tmp_path / "c")) == repr(everything())


def test_the_first_format_opens():
    assert repr(up.load(Path(__file__).parents[1] / "data/checkpoint_v1.safetensors")) == repr(
        everything()
    )


def test_a_state_dict_is_plain_safetensors(tmp_path):
    layer = nn.Linear(2, 3)
    up.save(layer.state_dict(), tmp_path / "ours")
    save_file(
        {name: x + 1 for name, x in load_file(tmp_path / "ours").items()}, tmp_path / "theirs"
    )
    assert up.equal(up.load(tmp_path / "theirs")["weight"], layer.weight + 1)


def test_bad_files_and_values(tmp_path):
    path = tmp_path / "c"
    up.save(up.ones(100), path)
    with pytest.raises(up.Error, match=r"'model', of type Linear; save its state_dict"):
        up.save({"model": nn.Linear(1, 1)}, path)
    with pytest.raises(up.Error, match="mask"):
        up.save(np.ma.array([1, 2], mask=[False, True]), path)
    whole = path.read_bytes()
    for content, cause in (
        (whole[:-1], "not a whole safetensors file"),
        (pickle.dumps([1]), "pickle"),
        (whole.replace(b'version\\": 1', b'version\\": 2'), "later release"),
        (whole.replace(b"value", b"vague"), "damaged"),
    ):
        path.write_bytes(content)
        with pytest.raises(up.Error, match=cause):
            up.load(path)


@pytest.mark.parametrize("shape", [(700_001,), (3, 300_000), (300_000, 3), (2, 1, 600, 500)])
def test_values_that_are_written_in_pieces(tmp_path, shape, rng):
    array = rng.standard_normal(shape, np.float32)
    values = {"plain": up.tensor(array), "turned": array.T, "swapped": array[::-1].astype(">f8")}
    values["repeated"] = up.tensor(array > 0).expand(2, *shape)
    up.save(values, tmp_path / "c")
    for loaded in (up.load(tmp_path / "c"), load_file(tmp_path / "c")):
        assert all(np.array_equal(loaded[name], value) for name, value in values.items())


MEASURE = """
import sys, numpy as np, upslope as up
def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
value = eval(sys.argv[1])
before = peak()
up.save(value, sys.argv[2]) if value is not None else up.load(sys.argv[2])
print((peak() - before) // 1024)
"""


@pytest.mark.parametrize(
    "value",  # of 64 MB
    [
        "up.ones(1 << 25, dtype=up.bfloat16)",
        "up.ones(1 << 12, 1 << 12).T",
        "np.ones(1 << 26, bool)[::-1]",
    ],
)
def test_saving_takes_no_memory_and_loading_only_the_values(tmp_path, value):
    saving, loading = (
        int(subprocess.check_output([sys.executable, "-c", MEASURE, each, tmp_path / "c"]))
        for each in (value, "None")
    )
    assert saving < 24
    assert loading < 64 + 24


def test_a_replaced_checkpoint_keeps_its_permissions(tmp_path):
    (path := tmp_path / "c").touch(0o600)
    up.save(1, path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_checkpoint_is_read_from_a_pipe(tmp_path):
    up.save({"x": up.ones(2)}, tmp_path / "c")
    with subprocess.Popen(["cat", tmp_path / "c"], stdout=subprocess.PIPE) as child:
        assert up.load(f"/dev/fd/{child.stdout.fileno()}")["x"].tolist() == [1, 1]


def test_a_kill_leaves_a_whole_checkpoint(tmp_path):
    path = tmp_path / "c"
    code = (
        "import sys, upslope as up\nx = up.ones(1 << 22)\n"
        "while True: up.save(x, sys.argv[1]); print(flush=True)"
    )
    for delay in (0.003, 0.01, 0.02):
        with subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            time.sleep(delay)
            child.kill()
        assert up.load(path).sum() == 1 << 22


def train(seed, steps, path=None, resumes=False):
    up.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    optimizer = up.optim.AdamW(model.parameters(), 0.1)
    schedule = up.optim.lr_scheduler.WarmupCosineLR(optimizer, 2, 12)
    loader = DataLoader(
        TensorDataset(up.arange(60.0).view(20, 3).sin(), up.arange(20) % 2), 4, True
    )
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}
    if resumes:
        saved = up.load(path)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        up.set_rng_state(saved["random"])
    batches = (batch for _ in range(steps) for batch in loader)
    for _, (x, y) in zip(range(steps), batches, strict=False):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        schedule.step()
    if path:
        up.save(
            {name: part.state_dict() for name, part in parts.items()}
            | {"random": up.get_rng_state()},
            path,
        )
    return [tensor.tolist() for tensor in model.state_dict().values()]


@pytest.mark.parametrize("first", [5, 7])
def test_a_resumed_run_repeats_an_unbroken_one(tmp_path, first):
    train(0, first, tmp_path / "c")
    assert train(1, 12 - first, tmp_path / "c", resumes=True) == train(0, 12)


def test_a_loader_collates_samples():
    samples = [{"x": np.full(2, i, np.float32), "y": (i, str(i))} for i in range(5)]
    batches = list(DataLoader(samples, 2))
    assert [len(batch["x"]) for batch in batches] == [2, 2, 1]
    assert (batches[1]["y"][0].tolist(), batches[1]["y"][1]) == ([2, 3], ["2", "3"])


def test_a_model_goes_to_other_processes_by_its_path(doubler):
    model, x = up.Model(doubler, threads=1), np.ones((2, 3), np.float32)
    assert len(pickle.dumps(model)) < 1000
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(model.run, {"x": x}).result()[0].tolist() == (2 * x).tolist()
