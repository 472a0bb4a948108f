"""Attributes that only a `symbolic` can set survive the way back to ONNX."""

import numpy as np
import onnx
import pytest

import upslope as up
from support import assert_close, make_model, node, open_onnxruntime


def export_node(path, x, result, op, **attributes):
    class Single(up.Function):
        forward = staticmethod(lambda ctx, x: up.tensor(result))
        symbolic = staticmethod(lambda g, x: g.op(op, x, **attributes))

    up.export(lambda x: Single.apply(x), up.tensor(x), path)
    exported = onnx.load(path)
    onnx.checker.check_model(exported, full_check=True)
    return exported


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 0, 1, 2]])
@pytest.mark.parametrize(
    ("op", "extra"),
    [
        ("MaxPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {}),
    ],
)
def test_a_dilated_pool(tmp_path, rng, op, extra, pads, ceil_mode):
    x = rng.standard_normal((1, 2, 8, 10), np.float32)
    attributes = {"kernel_shape": [2, 3], "dilations": [3, 2], "strides": [3, 2]}
    attributes |= {"pads": pads, "ceil_mode": ceil_mode, **extra}
    source = make_model([node(op, "x", **attributes)], {"x": x}, opset=19)
    (expected,) = open_onnxruntime(source)({"x": x})
    given = {f"{name}_i": value for name, value in attributes.items()}
    exported = export_node(tmp_path / "m.onnx", x, expected, op, **given)
    assert_close(open_onnxruntime(exported)({"x": x})[0], expected)


@pytest.mark.parametrize(("op", "pick"), [("MaxPool", np.fmax), ("AveragePool", np.add)])
def test_pads_as_long_as_a_dilated_window(tmp_path, rng, op, pick):
    x = rng.uniform(1, 2, (1, 1, 7)).astype(np.float32)
    padded = np.pad(x, [(0, 0), (0, 0), (2, 2)])
    expected = pick(padded[..., :-4], padded[..., 4:]) / (1 if op == "MaxPool" else 2)
    extra = {} if op == "MaxPool" else {"count_include_pad_i": 1}
    window = {"kernel_shape_i": [2], "dilations_i": [4], "pads_i": [2, 2]}
    exported = export_node(tmp_path / "m.onnx", x, expected, op, **window, **extra)
    assert_close(open_onnxruntime(exported)({"x": x})[0], expected)


@pytest.mark.filterwarnings("ignore:.*random numbers")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ["RandomUniformLike", "RandomNormalLike"])
def test_a_seed(tmp_path, open_model, op, dtype):
    x = np.zeros(9, dtype)
    (expected,) = open_model(make_model([node(op, "x", seed=0.3)], {"x": x})).run({"x": x})
    exported = export_node(tmp_path / "m.onnx", x, expected, op, seed_f=0.3)
    np.testing.assert_array_equal(open_model(exported).run({"x": x})[0], expected)
    assert open_onnxruntime(exported)({"x": x})[0].dtype == dtype
