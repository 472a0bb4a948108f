import multiprocessing
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import upslope
from support import assert_close, make_model, node, run_cli

WEIGHTS = np.random.default_rng(0).standard_normal((300, 200), np.float32)


def linear(weights=WEIGHTS):
    return make_model([node("MatMul", "x w")], {"x": ["batch", 300]}, weights={"w": weights})


@pytest.fixture
def source(tmp_path):
    onnx.save(linear(), tmp_path / "linear.onnx")
    return tmp_path / "linear.onnx"


@pytest.fixture
def x(rng):
    return rng.standard_normal((64, 300), np.float32)


def test_describes_itself(open_model):
    source = linear()
    onnx.helper.set_model_props(source, {"task": "test"})
    model = open_model(source)
    described = [(info.name, info.dtype, info.shape) for info in model.inputs + model.outputs]
    assert described == [("x", np.float32, ("batch", 300)), ("y", np.float32, ("batch", 200))]
    assert model.metadata == {"task": "test"}


def test_shapes_fix_and_open_sizes(open_model):
    assert open_model(linear(), shapes={"x": (4, 300)}).outputs[0].shape == (4, 200)
    fixed = make_model([node("Relu", "x")], {"x": [1, 3]})
    opened = open_model(fixed, shapes={"x": (-1, 3)})
    assert opened.run({"x": np.ones((5, 3), np.float32)})[0].shape == (5, 3)


def test_opens_an_onnx_file(source, x):
    assert_close(upslope.Model(source).run({"x": x})[0], x.astype(float) @ WEIGHTS)


def test_takes_any_strides_and_byte_order(source, x):
    model = upslope.Model(source)
    for array in [np.asfortranarray(x), x[::-2], x.astype(">f4"), x[:0]]:
        assert_close(model.run({"x": array})[0], array.astype(float) @ WEIGHTS)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, "input 'x' .* is missing"),
        ({"z": np.ones((1, 300), np.float32)}, "no input 'z'; its inputs are: 'x'"),
        ({"x": np.ones((1, 300))}, "is float64, but the model takes float32"),
        ({"x": np.ones((1, 30), np.float32)}, "axis 1 must be 300"),
        ({"x": np.ones(300, np.float32)}, "2 axes, not 1"),
        ({"x": "text"}, "an array of numbers is needed"),
    ],
)
def test_refuses_wrong_inputs(source, feed, message):
    with pytest.raises(upslope.Error, match=message):
        upslope.Model(source).run(feed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"z": (1, 300)}}, "the model's inputs are: 'x'"),
        ({"shapes": {"x": (1, 30)}}, r"cannot multiply \[1, 30\] by \[300, 200\]"),
        ({"precision": "fp8"}, "precision 'fp8' is not supported"),
    ],
)
def test_refuses_wrong_options(compile_model, options, message):
    with pytest.raises(upslope.Error, match=message):
        compile_model(linear(), **options)


def test_refuses_an_unknown_device(source):
    with pytest.raises(upslope.Error, match="no device 'npu'; the devices are: cpu"):
        upslope.Model(source, device="npu")


def test_threads_share_one_model(source, x):
    model = upslope.Model(source)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: model.run({"x": x[: n % 64]})[0], range(200)))
    for n, result in enumerate(results):
        assert_close(result, x[: n % 64].astype(float) @ WEIGHTS)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_runs_in_a_forked_child(source, x):
    model = upslope.Model(source)
    expected = model.run({"x": x})[0]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(model.run({"x": x})[0], expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_recompiling_leaves_an_open_model_alone(source, tmp_path, x):
    upslope.compile(source, tmp_path / "m.om")
    old = upslope.Model(tmp_path / "m.om")
    onnx.save(linear(-WEIGHTS), source)
    upslope.compile(source, tmp_path / "m.om")
    assert_close(old.run({"x": x})[0], x.astype(float) @ WEIGHTS)
    assert_close(upslope.Model(tmp_path / "m.om").run({"x": x})[0], x.astype(float) @ -WEIGHTS)


def test_a_compile_that_fails_while_writing_leaves_the_earlier_file(source, tmp_path):
    output = tmp_path / "m.om"
    output.write_bytes(b"earlier")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    result = run_cli("compile", source, "-o", output, preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert "m.om" in result.stderr
    assert output.read_bytes() == b"earlier"
    assert set(tmp_path.iterdir()) == {source, output}
