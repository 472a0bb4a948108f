"""The float8, 4-bit and 2-bit types, against ml_dtypes and ONNX's reference implementation."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import upslope
from support import make_model, node, operators_of
from upslope import onnx_backend

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
ALL = [*FLOAT8, "float8_e8m0fnu", "float4_e2m1fn", *INTEGERS]


def code_of(name):
    return helper.np_dtype_to_tensor_dtype(np.dtype(name))


def all_values(name):
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(name).bits
    return np.arange(1 << bits, dtype=np.uint8).view(name)


def around_each_tie(name, dtype):
    """The type's values, the points midway between them, and the neighbours of both."""
    values = all_values(name).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    beyond = values[-1] + (values[-1] - values[-2]) * np.array([0.5, 0.9])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, beyond]).astype(dtype)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


def run(nodes, feed, weights=None):
    return onnx_backend.run_model(make_model(nodes, feed, weights=weights, opset=25), feed)[0]


def assert_same(actual, expected):
    """Tells 0 from -0."""
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize("name", ALL)
def test_every_stored_value_is_read_exactly(name, is_raw):
    values = np.concatenate([all_values(name), all_values(name)[1:2]])  # part of a byte is left
    stored = numpy_helper.from_array(values)
    if not is_raw:
        stored.int32_data.extend(stored.raw_data)
        stored.ClearField("raw_data")
    assert_same(run([node("Constant", "", value=stored)], {}), values)


@pytest.mark.parametrize("name", ALL)
def test_arrays_go_in_and_come_out_in_their_own_type(name):
    feed = {"x": all_values(name).reshape(2, -1)}
    source = make_model([node("Transpose", "x")], feed, opset=25)
    source.graph.output[0].type.tensor_type.elem_type = code_of(name)
    (y,) = onnx_backend.run_model(source, feed)
    assert y.dtype.name == name
    assert_same(y, feed["x"].T)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", [*FLOAT8, "float4_e2m1fn"])
def test_cast_rounds_to_even(name, saturate, dtype, simd):
    with np.errstate(over="ignore"):
        x = np.concatenate([around_each_tie(name, dtype), dtype([np.inf, 6e4, 0])])
    x = np.concatenate([x, -x, dtype([np.nan] if name in FLOAT8 else [])])
    highest = float(ml_dtypes.finfo(name).max)
    expected = (x.clip(-highest, highest) if saturate else x).astype(name)
    assert_same(run([node("Cast", "x", to=code_of(name), saturate=saturate)], {"x": x}), expected)


def test_a_float64_is_rounded_only_once():
    x = np.array([17 + 1e-12, 17, 19 - 1e-12])
    y = run([node("Cast", "x", to=TensorProto.FLOAT8E4M3FN)], {"x": x})
    np.testing.assert_array_equal(y, [18, 16, 18])


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_cast_to_powers_of_two(mode, saturate):
    x = around_each_tie("float8_e8m0fnu", np.float32)
    x = np.concatenate([x, np.float32([0, np.inf, np.nan])])
    fraction, exponent = np.frexp(x.astype(np.float64).clip(2.0**-127, 2.0**127))
    rises = {"up": fraction > 0.5, "down": 0, "nearest": fraction >= 0.75}[mode]
    is_valid = ~np.isnan(x) if saturate else (x >= 2.0**-127) & (x <= 2.0**127)
    step = node("Cast", "x", to=TensorProto.FLOAT8E8M0, round_mode=mode, saturate=saturate)
    assert_same(run([step], {"x": x}), np.where(is_valid, 2.0 ** (exponent - 1 + rises), np.nan))


@pytest.mark.parametrize("name", INTEGERS)
def test_cast_to_integers_rounds_and_wraps(name):
    for x in np.arange(-40, 40, 0.25, np.float32), np.arange(-40, 40, dtype=np.int8):
        y = run([node("Cast", "x", to=code_of(name))], {"x": x})
        assert_same(y, np.rint(x).astype(np.int32).astype(name))


@pytest.mark.parametrize("name", ["int4", "float8_e5m2"])
def test_the_type_passes_through_operators_that_move_elements(name):
    nodes = [
        node("Constant", "", "a", value=numpy_helper.from_array(np.zeros((2, 1), name))),
        node("Concat", "a a", "b", axis=1),
        node("Transpose", "b", "c"),
        node("Gather", "c first", "d"),
        node("Identity", "d", "e"),
        node("CastLike", "x e"),
    ]
    x = np.int32([9, 100, -11])
    assert_same(run(nodes, {"x": x}, {"first": np.int64(0)}), x.astype(name))


@pytest.mark.parametrize("block_size", [0, 4])
@pytest.mark.parametrize("name", [*FLOAT8, "float4_e2m1fn", *INTEGERS])
def test_quantize_and_dequantize(name, block_size, rng, open_model):
    feed = {"x": rng.standard_normal((6, 10), np.float32) * 4}
    scale = rng.uniform(0.2, 1, (6, 3) if block_size else 10).astype(np.float32)
    zero = rng.integers(0, 2 if name in INTEGERS else 1, scale.shape).astype(name)
    nodes = [
        node("QuantizeLinear", "x scale zero", "q", block_size=block_size),
        node("DequantizeLinear", "q scale zero", block_size=block_size),
    ]
    source = make_model(nodes, feed, weights={"scale": scale, "zero": zero}, opset=25)
    (expected,) = ReferenceEvaluator(source).run(None, feed)
    np.testing.assert_allclose(open_model(source).run(feed)[0], expected, rtol=1e-6)


def test_requantizing_bytes_to_4_bits_still_saturates():
    nodes = [
        node("DequantizeLinear", "x scale wide", "real"),
        node("QuantizeLinear", "real scale z"),
    ]
    weights = {"scale": np.float32(0.5), "wide": np.int8(0), "z": np.zeros((), "int4")}
    x = np.arange(-20, 20, dtype=np.int8)
    np.testing.assert_array_equal(run(nodes, {"x": x}, weights), x.clip(-8, 7))


def test_4_bit_weights_run_on_the_integer_kernels(rng, compile_model):
    nodes = [
        node("DequantizeLinear", "x scale", "a"),
        node("DequantizeLinear", "w scale", "b"),
        node("MatMul", "a b"),
    ]
    x, w = rng.integers(0, 256, (3, 40), np.uint8), rng.integers(-8, 8, (40, 24))
    weights = {"w": w.astype("int4"), "scale": np.float32(0.5)}
    path = compile_model(make_model(nodes, {"x": x}, weights=weights, opset=21))
    assert "narrow_matmul" in operators_of(path)
    np.testing.assert_array_equal(upslope.Model(path).run({"x": x})[0], x @ w / 4)


@pytest.mark.parametrize("dims", [[9], [5], [1 << 40], [-3]])
def test_packed_data_must_fit_its_shape(dims):
    stored = TensorProto(data_type=TensorProto.INT4, dims=dims, raw_data=bytes(4))
    with pytest.raises(upslope.Error, match=str(dims[0])):
        run([node("Constant", "", value=stored)], {})


@pytest.mark.parametrize(
    "step",
    [node("BitCast", "x", to=TensorProto.FLOAT8E5M2), node("EyeLike", "x", dtype=TensorProto.INT4)],
)
def test_other_operators_refuse_to_make_them(step):
    with pytest.raises(upslope.Error, match="float8, 4-bit or 2-bit"):
        run([step], {"x": np.zeros((2, 2), np.float32)})
