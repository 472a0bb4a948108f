import itertools

import hypothesis
import numpy as np
import onnx
import pytest

import upslope
from upslope import _core

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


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
