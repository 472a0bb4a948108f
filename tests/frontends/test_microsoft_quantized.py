"""The quantised operators of ONNX Runtime's own domain, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import upslope
from support import assert_close, make_model, open_onnxruntime, operators_of

RNG = np.random.default_rng(0)
INTEGER_GEMMS = {"narrow_matmul", "narrow_conv", "integer_matmul", "integer_conv"}


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def scales(*shape):
    return np.array(RNG.uniform(0.005, 0.015, shape), np.float32)


def numbers(dtype, *shape, spread=128):
    """Around the middle of the type."""
    middle = 128 if dtype == np.uint8 else 0
    return np.array(middle + RNG.integers(-spread, spread, shape), dtype)


def weights(dtype, *shape):
    """Without VNNI, ONNX Runtime's sums saturate if int8 weights take all 8 bits."""
    return numbers(dtype, *shape, spread=64 if dtype == np.int8 else 128)


def grid(dtype, scale=0.03):
    """A scale and a zero point."""
    return [np.array(scale, np.float32), numbers(dtype, spread=20)]


def activation(dtype, *shape):
    return [numbers(dtype, *shape), *grid(dtype)]


def qlinear_cases(t):
    x = activation(t, 2, 4, 6, 5)
    for op in ("QLinearAdd", "QLinearMul"):
        yield op, [*x, *activation(t, 4, 1, 5), *grid(t, 0.05)], {}
        yield op, [*x, *activation(t), grid(t)[0]], {}
    yield "QLinearSigmoid", [*x, *grid(t, 0.008)], {}
    yield "QLinearLeakyRelu", [*x, *grid(t)], {"alpha": 0.2}
    for opset in (11, 13):
        output = [np.float32(1 / 256), t(np.iinfo(t).min)]
        yield "QLinearSoftmax", [*x, *output], {"axis": 2, "opset": opset}
    yield "QLinearConcat", [*grid(t), *x, *activation(t, 2, 4, 1, 5)], {"axis": -2}
    yield "QLinearWhere", [normal(6, 5) > 0, *x, *activation(t, 5), *grid(t)], {}
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    for last in ({"channels_last": 0}, {"channels_last": 1}):
        yield "QLinearGlobalAveragePool", [*x, *grid(t, 0.01)], last
        for more in ({}, {"count_include_pad": 1}, {"ceil_mode": 1}):
            yield "QLinearAveragePool", [*x, *grid(t)], window | last | more
        filters = [weights(t, 24, 4 + last["channels_last"], 3, 2), scales(24), grid(t)[1]]
        bias = RNG.integers(-3000, 3000, 24, np.int32)
        yield "QLinearConv", [*x, *filters, *grid(t, 0.1), bias], window | last
    yield "NhwcMaxPool", x[:1], window | {"ceil_mode": 1}


def lstm_case(t, directions, columns):
    count = 2 if directions == "bidirectional" else 1
    matrices = [weights(t, count, 8, 24), weights(t, count, 6, 24)]
    zero_points = np.full((count, *columns), 120 if t == np.uint8 else 0, t)
    grids = [scales(count, *columns), zero_points, scales(count, *columns), zero_points]
    state = [normal(count, 3, 6), normal(count, 3, 6), normal(count, 18)]
    rest = [normal(count, 48), np.int32([5, 2, 4]), *state] if columns else [None] * 5
    inputs = [normal(5, 3, 8), *matrices, *rest, *grids]
    return "DynamicQuantizeLSTM", inputs, {"hidden_size": 6, "direction": directions}


def product_cases(t):
    a, a_scale, a_zero = activation(np.uint8, 2, 5, 8)
    b, bias = weights(t, 8, 24), normal(24)
    for columns in ((), (24,)):
        b_scale, b_zero = scales(*columns), numbers(t, *columns, spread=9)
        yield "DynamicQuantizeMatMul", [normal(2, 5, 8), b, b_scale, b_zero, bias], {}
        yield "MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, bias], {}
        c = RNG.integers(-3000, 3000, 24, np.int32)
        yield "QGemm", [a[0], a_scale, a_zero, b, b_scale, b_zero], {}
        inputs = [a[0].T, a_scale, a_zero, b.T, b_scale, b_zero, c, *grid(np.uint8)]
        yield "QGemm", inputs, {"transA": 1, "transB": 1, "alpha": 0.5}
        inputs = [a, b, bias, a_scale, b_scale, np.int32([5, 3]), a_zero, b_zero]
        yield "QAttention", inputs, {"num_heads": 2}
        inputs = [*inputs[:5], None, a_zero, b_zero, normal(2, 2, 2, 3, 4)]
        yield "QAttention", inputs, {"num_heads": 2, "unidirectional": 1}
        for directions in ("forward", "bidirectional"):
            yield lstm_case(t, directions, columns)
    yield "DynamicQuantizeMatMul", [normal(8), b, scales(1)], {}
    yield "MatMulIntegerToFloat", [a, b, scales(24), scales(1)], {}


def other_cases():
    tokens, segments = RNG.integers(0, 2, (2, 2, 5), np.int32)
    tables = [numbers(np.uint8, *shape) for shape in [(7, 8), (9, 8), (2, 8), (8,), (8,)]]
    grids = [*(scales() for _ in tables), *(grid(np.uint8)[1] for _ in tables)]
    mask = np.int32([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
    yield "QEmbedLayerNormalization", [tokens, segments, *tables, mask, *grids], {"epsilon": 1e-5}
    for t in (np.uint8, np.int8, np.uint16, np.int16):
        yield "QuantizeLinear", [normal(3, 4), scales(3), t([1, 2, 3])], {"axis": 0}
        yield "DequantizeLinear", [RNG.integers(0, 99, (3, 4), t), scales(), t(7)], {}


BYTES = np.uint8, np.int8
PRODUCTS = [case for t in BYTES for case in product_cases(t)]
CASES = [*(case for t in BYTES for case in qlinear_cases(t)), *PRODUCTS, *other_cases()]


def one_node_model(op, inputs, attributes, is_all_fed=False):
    """Returns the model and its feed. The inputs that are not fed are weights."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    stored = {name: np.array(value) for name, value in zip(names, inputs, strict=True) if name}
    fed = list(stored) if is_all_fed else ["x2" if op == "QLinearConcat" else "x0"]
    feed = {name: stored.pop(name) for name in fed}
    count = {"DynamicQuantizeLSTM": 3, "QEmbedLayerNormalization": 2}.get(op, 1)
    outputs = ["y", "y1", "y2"][: 2 if op == "QAttention" and len(inputs) == 9 else count]
    step = helper.make_node(op, names, outputs, domain="com.microsoft", **attributes)
    source = make_model([step], feed, outputs, stored)
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return source, feed


@pytest.mark.parametrize("is_all_fed", [False, True])
@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[c[0] for c in CASES])
def test_matches_onnxruntime(op, inputs, attributes, is_all_fed, open_model):
    source, feed = one_node_model(op, inputs, attributes, is_all_fed)
    results = zip(open_model(source).run(feed), open_onnxruntime(source)(feed), strict=True)
    for actual, expected in results:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            # The range of an LSTM's state depends on which finished sequences are still in it.
            assert_close(actual, expected, 0.03 if op == "DynamicQuantizeLSTM" else 1e-4)
        else:
            np.testing.assert_allclose(actual.astype(int), expected, atol=1)  # ties may differ


GEMMS = PRODUCTS + [case for case in CASES if case[0] == "QLinearConv"]


@pytest.mark.parametrize(("op", "inputs", "attributes"), GEMMS[::3], ids=[c[0] for c in GEMMS[::3]])
def test_products_run_on_integers(op, inputs, attributes, compile_model):
    path = compile_model(one_node_model(op, inputs, attributes)[0])
    operators = {name.split("+")[0] for name in operators_of(path)}
    assert operators & INTEGER_GEMMS
    assert not operators & {"matmul", "conv"}


def test_reduce_mean(open_model):
    """ONNX Runtime defines it, but has no kernel for it."""
    x, scale, zero = activation(np.uint8, 3, 4, 5)
    attributes = {"axes": [0, 2], "keepdims": 0}
    source, feed = one_node_model("QLinearReduceMean", [x, scale, zero, scale, zero], attributes)
    np.testing.assert_allclose(open_model(source).run(feed)[0], x.mean((0, 2)), atol=0.501)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("QLinearSigmoid", [normal(3), *grid(np.uint8) * 2], "must hold integers"),
        ("QLinearSigmoid", activation(np.uint8, 3), "input 3 is missing"),
        ("QLinearConcat", [*grid(np.uint8), numbers(np.uint8, 3)], "needs a scale"),
        ("QGemm", activation(np.uint8, 3) * 2, "must be a matrix"),
    ],
)
def test_refusals_name_the_cause(op, inputs, message, open_model):
    with pytest.raises(upslope.Error, match=message):
        open_model(one_node_model(op, inputs, {})[0])
