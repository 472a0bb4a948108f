import itertools
import os

import hypothesis
import numpy as np
import onnx
import pytest

import acl
import upslope
from acl_support import ok, run_tool
from cuda_support import StandIn
from support import make_model, node
from upslope import _core

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
os.environ["UPSLOPE_CACHE_MB"] = "0"  # the tests' models stay out of the user's cache


@pytest.fixture(params=_core._simd_targets(), scope="module")
def simd(request):
    """Runs the test on each instruction set that this CPU has."""
    _core._select_simd(request.param)
    yield
    _core._select_simd(_core._simd_targets()[0])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def compile_model(tmp_path_factory):
    """Takes an ONNX model through an .om file, and returns that file's path."""
    folder = tmp_path_factory.mktemp("models")
    numbers = itertools.count()

    def compile_model(model, **options):
        source, output = folder / "model.onnx", folder / f"{next(numbers)}.om"
        onnx.save(model, source)
        upslope.compile(source, output, **options)
        return output

    return compile_model


@pytest.fixture(scope="session")
def open_model(compile_model):
    def open_model(model, threads=None, **options):
        path = compile_model(model, **options)
        opened = upslope.Model(path, threads=threads)
        path.unlink()
        return opened

    return open_model


@pytest.fixture
def context():
    """AscendCL, ready for use on this thread."""
    ok(acl.init())
    handle = ok(acl.rt.create_context(0))
    yield handle
    acl.rt.destroy_context(handle)
    acl.finalize()
    acl.get_recent_err_msg()


@pytest.fixture
def first_generation_chip(monkeypatch):
    """Use it before `context`. Without it, the last model that any test loaded sets the chip."""
    monkeypatch.setenv("UPSLOPE_ACL_SOC", "Ascend910")


@pytest.fixture
def atc(tmp_path):
    """Runs atc on an ONNX model. The result has the .om file's path as `output`."""

    def atc(model, *flags, **variables):
        onnx.save(model, tmp_path / "m.onnx")
        required = [f"--model={tmp_path}/m.onnx", "--framework=5", "--soc_version=Ascend310P3"]
        result = run_tool("atc", *required, "--output", tmp_path / "m", *flags, **variables)
        result.output = tmp_path / "m.om"
        return result

    return atc


@pytest.fixture(scope="session")
def doubler(compile_model):
    """An .om file that doubles a float32 [2, 3]."""
    return compile_model(make_model([node("Add", "x x")], {"x": [2, 3]}))


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """For NVIDIA's driver."""
    return StandIn(tmp_path_factory.mktemp("stand_in"))
