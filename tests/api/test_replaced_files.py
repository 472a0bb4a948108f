"""A file that is replaced keeps its permissions, and a link keeps its target."""

import os
import stat
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest

import upslope as up
from support import make_model, node, run_cli
from upslope import _core


@pytest.fixture(params=["m.om", "c.safetensors", "exported.onnx", "exported.om", "y.npy"])
def written(request, tmp_path):
    """A path, and what writes to it."""
    source, path = tmp_path / "m.onnx", tmp_path / request.param
    onnx.save(make_model([node("Neg", "x")], {"x": [2]}), source)
    np.save(tmp_path / "x.npy", np.float32([1, 2]))
    writers = {
        "m": lambda: up.compile(source, path),
        "c": lambda: up.save({"a": up.ones(2)}, path),
        "exported": lambda: up.export(up.neg, (up.ones(2),), path),
        "y": lambda: run_cli("run", source, "-i", "x.npy", cwd=tmp_path).check_returncode(),
    }
    previous = os.umask(0o022)
    yield path, writers[path.stem]
    os.umask(previous)


def test_the_mode_stays(written):
    path, write = written
    write()
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    for mode in (0o600, 0o666, 0o440):
        path.chmod(mode)
        write()
        assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_link_is_written_through(written):
    path, write = written
    target = path.parent / "store" / "target"
    target.parent.mkdir()
    path.symlink_to("store/target")
    write()
    target.chmod(0o640)
    write()
    assert path.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_the_new_file_is_private_while_it_is_written(tmp_path):
    def pieces():
        for link in Path("/proc/self/fd").iterdir():
            if link.resolve().is_relative_to(tmp_path):
                yield oct(stat.S_IMODE(link.stat().st_mode)).encode()

    (tmp_path / "file").touch(0o640)
    _core._replace_file(tmp_path / "file", pieces())
    assert (tmp_path / "file").read_text() == "0o600"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_and_group_stay(tmp_path):
    path = tmp_path / "c.safetensors"
    path.touch()
    os.chown(path, 1234, 5678)
    up.save({"a": up.ones(2)}, path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_an_access_list_stays(tmp_path):
    path, name = tmp_path / "c.safetensors", "system.posix_acl_access"
    # The owner, one named user, the group, the mask and the others: tag, rights and id.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    rights = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    path.touch()
    try:
        os.setxattr(path, name, rights)
    except OSError:
        pytest.skip("this file system has no access lists")
    up.save({"a": up.ones(2)}, path)
    assert os.getxattr(path, name) == rights
