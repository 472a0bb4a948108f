"""Opsets 1 to 6 against NumPy, and the experimental operators against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import upslope
from support import assert_close, assert_matches_onnxruntime, make_model, node
from upslope import onnx_backend

RNG = np.random.default_rng(0)
# Three axes have one size, so that a misread axis gives wrong numbers rather than an error.
X = RNG.standard_normal((2, 3, 3, 3), np.float32)
V, M = np.float32([0.5, 2, 3]), RNG.standard_normal((3, 3), np.float32)
CHANNELS = V[:, None, None]
BY_CHANNEL = {"broadcast": 1, "axis": 1}
NORMALIZED = (X - CHANNELS) / np.sqrt(CHANNELS + 1e-5) * CHANNELS + CHANNELS
CASES = [
    (1, "Add", [X, V], BY_CHANNEL | {"consumed_inputs": [0, 0]}, X + CHANNELS),
    (6, "Sub", [X, V], {"broadcast": 1}, X - V),
    (6, "Mul", [X, M], BY_CHANNEL, X * M[..., None]),
    (6, "Div", [X, np.float32([[2]])], {"broadcast": 1, "axis": 3}, X / 2),
    (6, "Add", [X, X], {"broadcast": 0}, X + X),
    (1, "Pow", [abs(X), V], BY_CHANNEL, abs(X) ** CHANNELS),
    (1, "Less", [X, V], BY_CHANNEL, X < CHANNELS),
    (1, "Equal", [np.int32(X), np.int32(V)], BY_CHANNEL, np.int32(X) == np.int32(CHANNELS)),
    (1, "Xor", [X > 0, V > 1], BY_CHANNEL, (X > 0) ^ (CHANNELS > 1)),
    (1, "Relu", [X], {"consumed_inputs": [1]}, X.clip(0)),
    (1, "Selu", [X], {}, 1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))),
    (6, "PRelu", [X, V], {}, np.where(X > 0, X, X * CHANNELS)),
    (7, "PRelu", [X, V], {}, np.where(X > 0, X, X * V)),
    (6, "Gemm", [M, M, V], {"broadcast": 1, "transB": 1}, M @ M.T + V),
    (6, "BatchNormalization", [X, V, V, V, V], {"is_test": 1}, NORMALIZED),
    (6, "BatchNormalization", [X, V, V, V, V], {"is_test": 1, "spatial": 0}, NORMALIZED),
    (6, "Dropout", [X], {"is_test": 1, "ratio": 0.3}, X),
    (1, "Cast", [X * 9], {"to": "INT32"}, np.int32(X * 9)),
    (4, "Reshape", [X], {"shape": [0, -1, 3]}, X.reshape(2, 9, 3)),
    (3, "Concat", [X, -X], {}, np.concatenate([X, -X], 1)),
    (1, "Pad", [M], {"paddings": [0, 1, 2, 0]}, np.pad(M, [(0, 2), (1, 0)])),
    (5, "Tile", [X, np.int64(2), np.int64(1)], {}, np.tile(X, (1, 2, 1, 1))),
    (1, "Tile", [M, np.float32(3), np.float32(1)], {}, np.tile(M, (1, 3))),
    (1, "Split", [X, np.float32([3])], {"axis": 1}, X),
    (1, "Upsample", [X], {"height_scale": 2.0, "width_scale": 3.0}, X.repeat(2, 2).repeat(3, 3)),
    (1, "GlobalLpPool", [X], {"p": 1.5}, (abs(X) ** 1.5).sum((2, 3), keepdims=True) ** (1 / 1.5)),
    (
        1,
        "RNN",
        [X[0, :1], M[None], M[None]],
        {"hidden_size": 3, "output_sequence": 1},
        np.tanh(X[:1, :1] @ M.T),
    ),
]


def old_model(opset, op, inputs, attributes):
    weights = {f"w{i}": value for i, value in enumerate(inputs[1:])}
    step = node(op, " ".join(["x", *weights]), **attributes)
    return make_model([step], {"x": inputs[0]}, weights=weights, opset=opset)


@pytest.mark.parametrize("has_types", [True, False])
@pytest.mark.parametrize("case", CASES, ids=[c[1] for c in CASES])
def test_old_forms(case, has_types):
    *arguments, expected = case
    source = old_model(*arguments)
    for attribute in [] if has_types else source.graph.node[0].attribute:
        attribute.ClearField("type")
    (y,) = onnx_backend.run_model(source, arguments[2][0])
    assert y.dtype == expected.dtype
    assert_close(y, expected, 2e-6)


@pytest.mark.parametrize(
    ("opset", "op", "inputs", "attributes", "message"),
    [
        (6, "Add", [X, M], {"broadcast": 1, "axis": 3}, "does not fit"),
        (7, "Add", [X, V], BY_CHANNEL, "not supported in opset 7"),
        (6, "Relu", [X], {"consumed_inputs": [0]}, "not supported in opset 6"),
        (6, "BatchNormalization", [X, V, V, V, V], {"is_test": 0}, "training mode"),
        (1, "Cast", [X], {"to": "REAL"}, "'REAL' is not an element type"),
        (4, "Reshape", [X, np.int64([-1])], {}, "only from opset 5"),
        (9, "Crop", [X], {"border": [2, 0, 2, 0]}, "reach outside"),
        (9, "ImageScaler", [X], {"bias": [1.0, 2.0]}, "3 channels"),
    ],
)
def test_refusals_name_the_cause(opset, op, inputs, attributes, message):
    with pytest.raises(upslope.Error, match=message):
        onnx_backend.prepare(old_model(opset, op, inputs, attributes))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Affine", [X], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [X], {"alpha": 2.0, "beta": 0.5}),
        ("ScaledTanh", [X], {"alpha": 2.0, "beta": 0.5}),
        ("Scale", [X], {"scale": 3.0}),
        ("ImageScaler", [X], {"scale": 3.0, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [X], {"border": [1, 0, 0, 2]}),
        ("Crop", [X], {"border": [0, 1, 0, 0], "scale": [1, 2]}),
        ("DynamicSlice", [X, np.int64([1, -2]), np.int64([9, -1]), np.int64([3, 1])], {}),
        ("MeanVarianceNormalization", [X], {"across_channels": 1}),
        ("MeanVarianceNormalization", [X], {"normalize_variance": 0}),
        ("ThresholdedRelu", [X], {"alpha": 0.5}),
    ],
)
def test_experimental_operators(op, inputs, attributes, open_model):
    source = old_model(8, op, inputs, attributes)
    assert_matches_onnxruntime(source, open_model(source), [{"x": X}])


# Releases of onnx after 1.22 may leave these files out, and then there are no cases.
EXPORTS = sorted(Path(onnx.__file__).parent.glob("backend/test/data/pytorch-*/*/model.onnx"))


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.parent.name)
def test_early_pytorch_exports(path):
    def arrays(kind):
        files = sorted(path.parent.glob(f"test_data_set_0/{kind}_*.pb"))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]

    results = onnx_backend.run_model(onnx.load(path), arrays("input"))
    for actual, expected in zip(results, arrays("output"), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)
