"""Configuring the build where PATH has generators of other releases, as an active conda has."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import upslope

ROOT = Path(__file__).parents[2]


@pytest.fixture
def configure(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, header in {"protoc": "check.pb.h", "flatc": "check_generated.h"}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '#include <newer.h>' > {header}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def configure(*options):
        command = ["cmake", "-GNinja", "-S", ROOT, "-B", tmp_path / "build", "-DUPSLOPE_PYTHON=OFF"]
        command += [f"-DPython_EXECUTABLE={sys.executable}", *options]
        path = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
        return subprocess.run(command, env=os.environ | path, capture_output=True, text=True)

    return configure


def test_generators_come_from_the_prefix_of_their_library(configure):
    result = configure()
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["protoc", "flatc"])
def test_a_generator_that_disagrees_stops_it_at_once(name, configure, tmp_path):
    result = configure(f"-D{name.upper()}={tmp_path}/bin/{name}")
    assert result.returncode == 1
    assert f"{name} does not match the" in " ".join(result.stderr.split())


def test_the_libraries_let_conda_choose_the_cxx_library():
    """The loader ignores the executable's RPATH for a library that has a RUNPATH."""
    for library in (upslope._core.__file__, Path(upslope.__path__[0], "lib/libascendcl.so")):
        entries = subprocess.check_output(["readelf", "-d", library], text=True)
        assert ("(RPATH)" in entries, "(RUNPATH)" in entries) == (True, False)
