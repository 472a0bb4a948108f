"""torch.save writes no pickle, and torch.load runs no code."""

import argparse
import collections
import dataclasses
import io
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import upslope as up
import upslope.torch as torch

FILES = Path(__file__).parents[1] / "data" / "torch_files"
FORMATS = ["zip.pt", "legacy.pt"]


@pytest.mark.parametrize("name", FORMATS)
def test_what_pytorch_wrote_is_read(name):
    saved = torch.load(FILES / name)
    assert saved["view"].tolist() == [[5, 9], [7, 11]]
    assert saved["repeated"].tolist() == [2, 2]
    assert saved["empty"].shape == (0, 4)
    assert (saved["bfloat16"].dtype, saved["bfloat16"].tolist()) == (up.bfloat16, [1.5, -3])
    assert saved["flags"].tolist() == [True, False]
    assert isinstance(saved["parameter"], up.nn.Parameter)
    assert saved["parameter"].requires_grad
    assert saved["state"]._metadata[""] == {"version": 2}
    assert up.nn.BatchNorm1d(1).load_state_dict(saved["state"]) == ([], [])
    assert saved["plain"] == [up.float16, (3, 4), "cpu", {1}, b"\xff", argparse.Namespace(rate=0.5)]
    assert [value.tolist() for value in saved["numpy"]] == [0.25, [[0, 2], [1, 3]]]
    assert name == "legacy.pt" or saved["uint16"].tolist() == [65535]
    saved["grid"].zero_()
    assert not saved["view"].any()


@pytest.mark.parametrize("name", [*FORMATS, "ours"])
@pytest.mark.parametrize(
    ("map_location", "device"),
    [
        ("meta", "meta"),
        (up.device("cpu"), "cpu"),
        ({"cpu": "meta"}, "meta"),
        ({"cuda:0": "meta"}, "cpu"),
        (lambda storage, location: storage, "cpu"),
    ],
)
def test_map_location(name, map_location, device):
    if name == "ours":
        torch.save({"view": up.ones(2, 2)}, file := io.BytesIO())
        file.seek(0)
    else:
        file = io.BytesIO((FILES / name).read_bytes())
    view = torch.load(file, map_location)["view"]
    assert (view.device, view.shape) == (device, (2, 2))


def with_pickle(change):
    """The zip file, with another pickle."""
    file = io.BytesIO()
    with zipfile.ZipFile(FILES / "zip.pt") as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, change(data) if name.endswith("data.pkl") else data)
    file.seek(0)
    return file


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"K\x03K\x04\x86", b"K\x04K\x04\x86", "outside its storage"),
        (b"K\x04K\x01\x86", b"J\xfc\xff\xff\xffK\x01\x86", "outside its storage"),
        (b"K\x0ct", b"K\x0dt", "cut short"),
        (b"K\x0ct", b"J\xff\xff\xff\x7ft", "larger than it is"),
        (b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:9", "map_location='cpu'"),
        (b"FloatStorage", b"ComplexFloatStorage", "names torch.ComplexFloatStorage"),
        (b"_rebuild_tensor_v2\n", b"_rebuild_tensor_v2\n}b", "sets the state of a function"),
    ],
)
def test_a_wrong_description_is_refused(old, new, cause):
    with pytest.raises(up.Error, match=cause):
        torch.load(with_pickle(lambda data: data.replace(old, new, 1)))


def test_torchscript_is_refused_by_name():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("model/constants.pkl", pickle.dumps(()))
    with pytest.raises(up.Error, match="this is TorchScript"):
        torch.load(io.BytesIO(file.getvalue()))


def test_no_code_runs(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for file in io.BytesIO(pickle.dumps(Touches())), with_pickle(lambda _: pickle.dumps(Touches())):
        with torch.serialization.safe_globals([Path.touch]), pytest.raises(up.Error, match="touch"):
            torch.load(file, weights_only=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", FORMATS)
def test_damage_gives_an_error_or_a_value(name, rng):
    whole, refusals = (FILES / name).read_bytes(), 0
    for at in rng.integers(len(whole), size=100):
        with pytest.raises(up.Error):
            torch.load(io.BytesIO(whole[:at]))
        try:
            repr(torch.load(io.BytesIO(whole[:at] + rng.bytes(1) + whole[at + 1 :])))
        except up.Error:
            refusals += 1
    assert refusals > 20


def test_a_checkpoint_keeps_its_types_and_is_one_of_upslopes(tmp_path):
    plain = [up.bfloat16, up.Size([2]), up.device("cuda:1"), {1}, b"", range(3), Path("a")]
    plain += [collections.Counter([5, 5]), argparse.Namespace(type=up.half), {(1, up.int8): None}]
    tensors = [up.nn.Parameter(up.ones(1), False), up.ones(1, requires_grad=True), np.ones(1)]
    with (tmp_path / "a.pt").open("wb") as file:
        torch.save((plain, tensors), file)
    plain_again, tensors_again = torch.load(tmp_path / "a.pt")
    assert plain_again == plain
    assert [*map(type, plain_again + tensors_again)] == [*map(type, plain + tensors)]
    assert [x.requires_grad for x in tensors_again[:2]] == [False, True]
    assert up.load(tmp_path / "a.pt")[0][:4] == ["bfloat16", (2,), "cuda:1", [1]]


def test_a_stored_checkpoint_keeps_its_types():
    plain, (frozen, leaf, labels) = torch.load(FILES.parent / "checkpoint_v1_types.safetensors")
    expected = [b"a", collections.Counter([5, 5]), collections.deque([1], 2), up.device("cuda:1")]
    expected += [up.int8, frozenset([1]), argparse.Namespace(a=1), Path("a"), range(3), {2}]
    expected += [SimpleNamespace(b=2), up.Size([2])]
    assert [(type(x), x) for x in plain] == [(type(x), x) for x in expected]
    assert (type(frozen), frozen.requires_grad, frozen.tolist()) == (up.nn.Parameter, False, [1])
    assert (leaf.requires_grad, labels.tolist()) == (True, ["a", "bc"])


def test_a_dataclass_comes_back_as_a_namespace(tmp_path):
    torch.save(dataclasses.make_dataclass("Config", ["width"])(8), tmp_path / "a.pt")
    assert torch.load(tmp_path / "a.pt") == argparse.Namespace(width=8)


def test_a_whole_module_is_refused_with_advice(tmp_path):
    with pytest.raises(up.Error, match=r"whole Linear; write torch.save\(model.state_dict\(\)"):
        torch.save({"model": up.nn.Linear(1, 1)}, tmp_path / "a.pt")
    with pytest.raises(FileNotFoundError):
        torch.load(tmp_path / "a.pt")


def test_the_hub_caches_a_file_and_checks_its_hash(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (source := tmp_path / "net-00000000.pth").write_bytes((FILES / "zip.pt").read_bytes())
    with pytest.raises(up.Error, match="SHA-256"):
        torch.hub.load_state_dict_from_url(source.as_uri(), check_hash=True)
    assert not list((tmp_path / "hub" / "checkpoints").iterdir())
    for _ in range(2):
        assert torch.utils.model_zoo.load_url(source.as_uri())["grid"].shape == (3, 4)
        source.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"PK\x05\x06" + bytes(18), "zip file that torch.save did not write"),
        (b"epoch,loss", "starts with b'epoch,loss'"),
    ],
)
def test_another_kind_of_file_is_named(content, cause):
    with pytest.raises(up.Error, match=cause):
        torch.load(io.BytesIO(content))


def test_a_file_can_be_read_before_it_is_closed(tmp_path):
    with (tmp_path / "a.pt").open("wb") as file:
        torch.save(collections.deque([1], 5), file)
        assert repr(torch.load(tmp_path / "a.pt")) == "deque([1], maxlen=5)"


def test_pytorchs_files_may_hold_the_usual_containers():
    value = [collections.defaultdict(list, a=[1]), collections.deque([2], 3), SimpleNamespace(a=1)]
    assert torch.load(with_pickle(lambda _: pickle.dumps(value, 2))) == value


def test_a_file_may_hold_the_version_of_pytorch(tmp_path):
    theirs = b"\x80\x02ctorch.torch_version\nTorchVersion\nX\x05\x00\x00\x002.6.0\x85\x81."
    assert torch.load(with_pickle(lambda _: theirs)) == "2.6.0"
    torch.save(torch.__version__, tmp_path / "a.pt")
    assert torch.load(tmp_path / "a.pt") == torch.__version__


def test_labels_and_settings_are_saved_but_a_storage_is_not(tmp_path):
    torch.save(SimpleNamespace(classes=np.array(["a", "bc"])), tmp_path / "a.pt")
    assert torch.load(tmp_path / "a.pt").classes.tolist() == ["a", "bc"]
    with pytest.raises(up.Error, match="cannot save a storage"):
        torch.save(up.ones(1).untyped_storage(), tmp_path / "a.pt")
