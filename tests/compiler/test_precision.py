import itertools
import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import upslope as up
from support import assert_close, make_model, node, open_onnxruntime, operators_of, run_cli

SHAPE = (2, 3, 14, 13)


def residual_network():
    rng = np.random.default_rng(0)
    shapes = {
        "a": (20, 3, 3, 3),
        "b": (20, 1, 3, 3),
        "c": (70, 20, 1, 1),
        "d": (70, 20, 3, 3),
        "e": (70, 5),
    }
    weights = {
        k: rng.standard_normal(s, np.float32) / np.float32(np.prod(s[1:]) ** 0.5)
        for k, s in shapes.items()
    }
    nodes = [
        node("Conv", "x a bias", "t0", name="first", pads=[1] * 4),
        node("Relu", "t0", "t1"),
        node("MaxPool", "t1", "t2", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Conv", "t2 b", "t3", name="depthwise", pads=[1] * 4, group=20),
        node("Conv", "t3 c", "t4", name="pointwise"),
        node("Conv", "t2 d", "t5", name="shortcut", pads=[1] * 4),
        node("Add", "t4 t5", "t6"),
        node("Relu", "t6", "t7"),
        node("ReduceMean", "t7 axes", "t8", keepdims=0),
        node("MatMul", "t8 e", "y", name="head"),
    ]
    weights |= {"bias": rng.standard_normal(20, np.float32), "axes": [2, 3]}
    return make_model(nodes, {"x": SHAPE}, weights=weights)


def samples(count=8, seed=1):
    return [
        {"x": x} for x in np.random.default_rng(seed).standard_normal((count, *SHAPE), np.float32)
    ]


def rms_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize(
    ("precision", "bound"), [("fp16", 1e-3), ("bf16", 1e-2), ("int8", 2e-2), ("int8-dynamic", 2e-2)]
)
def test_each_precision_is_near_fp32(compile_model, capfd, precision, bound):
    source, feed = residual_network(), samples(1, seed=2)[0]
    model = up.Model(compile_model(source, precision=precision, calibration=iter(samples())))
    assert 0 < rms_error(model.run(feed)[0], open_onnxruntime(source)(feed)[0]) < bound
    assert "output 'y'" in capfd.readouterr().err


def test_activations_stay_8_bit(compile_model):
    path = compile_model(residual_network(), precision="int8", calibration=samples())
    assert operators_of(path) == {
        "quantize": 2,
        "narrow_conv+relu+quantize": 1,
        "max_pool": 1,
        "narrow_conv+quantize": 2,
        "narrow_conv+dequantize+add+relu": 1,
        "mean": 1,
        "narrow_matmul": 1,
    }


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize(
    "weights",
    [[-128, -1, 126, 127], *([-most, -1, most, most] for most in (32, 33, 64, 65))],
    ids=str,
)
@settings(max_examples=40)
@given(
    channels=st.sampled_from(
        [(1, 5, 1), (3, 16, 1), (64, 70, 1), (6, 32, 2), (8, 12, 4), (19, 19, 19), (80, 80, 80)]
    ),
    size=st.integers(1, 3),
    stride=st.integers(1, 2),
    pad=st.integers(0, 2),
    zero=st.sampled_from([0, 37, 255]),
)
def test_integer_convolutions_are_exact(open_model, channels, size, stride, pad, zero, weights):
    """Weights of 32 just fit 16-bit sums of four products, and those of 64 sums of two."""
    (inputs, outputs, groups), rng = channels, np.random.default_rng(0)
    x = rng.choice([0, 3, 254, 255], (2, inputs, 9, 13)).astype(np.uint8)
    w = rng.choice(weights, (outputs, inputs // groups, size, size)).astype(np.int8)
    conv = node(
        "ConvInteger", "x w zero", "sums", strides=[stride] * 2, pads=[pad] * 4, group=groups
    )
    source = make_model(
        [conv, node("Cast", "sums", to=1)], {"x": x}, weights={"w": w, "zero": np.uint8(zero)}
    )
    actual, expected = (
        open_model(source, optimize=is_on).run({"x": x})[0] for is_on in (True, False)
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("largest", [32, 64, 127])
@pytest.mark.parametrize(("channels", "size"), [(6153, 1), (700, 3)])
def test_integer_sums_carry_over_k_blocks(open_model, rng, channels, size, largest):
    """An odd number of words, cut within a tap and between taps."""
    x = rng.choice([0, 3, 254, 255], (1, channels, 6, 7)).astype(np.uint8)
    w = rng.choice([-largest, -1, largest], (70, channels, size, size)).astype(np.int8)
    nodes = [node("ConvInteger", "x w zero", "sums"), node("Cast", "sums", to=1)]
    source = make_model(nodes, {"x": x}, weights={"w": w, "zero": np.uint8(37)})
    windows = np.lib.stride_tricks.sliding_window_view(x - 37.0, (size, size), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, w, optimize=True).astype("f")
    np.testing.assert_array_equal(open_model(source).run({"x": x})[0], expected)


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("depth", [1, 7, 64, 3077])
def test_bfloat16_products(open_model, rng, depth):
    x, w = (
        rng.standard_normal(s).astype(ml_dtypes.bfloat16).astype("f")
        for s in ((29, depth), (depth, 83))
    )
    w /= 64 if depth > 64 else 1  # or the tanh would saturate, and hide errors
    source = make_model([node("MatMul", "x w", "p"), node("Tanh", "p")], {"x": x}, weights={"w": w})
    assert_close(
        open_model(source, precision="bf16").run({"x": x})[0], np.tanh(x.astype(float) @ w), 1e-5
    )


class Reader:
    def __init__(self):
        self.get_next = lambda feeds=iter(samples()): next(feeds, None)  # noqa: B008


@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "dynamic"])
def test_models_that_onnx_runtime_quantised(tmp_path, compile_model, form, is_signed):
    files, kind = (
        (tmp_path / "a.onnx", tmp_path / "b.onnx"),
        quantization.QuantType["QInt8" if is_signed else "QUInt8"],
    )
    source = residual_network()
    source.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, (2, 5)))
    onnx.save(source, files[0])
    if form == "QDQ":
        quantization.quantize_static(*files, Reader(), per_channel=True, activation_type=kind)
    else:
        quantization.quantize_dynamic(*files, ["MatMul"], per_channel=True, weight_type=kind)
    quantised, feed = onnx.load(files[1]), samples(1, seed=2)[0]
    path = compile_model(quantised)
    counts = operators_of(path).items()
    narrow = sum(count for name, count in counts if name.startswith(("narrow", "integer")))
    assert narrow == (5 if form == "QDQ" else 1)
    plain = up.Model(compile_model(quantised, optimize=False))
    assert_close(up.Model(path).run(feed)[0], plain.run(feed)[0], 0.01 if form == "QDQ" else 1e-5)


def test_qlinear_operators(compile_model, rng):
    weights = {
        "w": rng.integers(-127, 127, (9, 5, 3, 3), np.int8),
        "b": rng.integers(-999, 999, 9, np.int32),
    }
    weights |= {
        "s": np.float32(0.01),
        "z": np.uint8(100),
        "ws": rng.random(9, "f") / 999,
        "wz": np.zeros(9, np.int8),
    }
    x = rng.integers(0, 255, (1, 5, 8, 8), np.uint8)
    source = make_model(
        [node("QLinearConv", "x s z w ws wz s z b", pads=[1] * 4)], {"x": x}, weights=weights
    )
    path = compile_model(source)
    assert list(operators_of(path)) == ["narrow_conv+quantize"]
    np.testing.assert_allclose(
        up.Model(path).run({"x": x})[0], ReferenceEvaluator(source).run(None, {"x": x})[0], atol=1
    )


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    arrays = [feed["x"] for feed in samples()]
    np.save(tmp_path / "data/stack.npy", np.concatenate(arrays[:5]).astype(float))
    np.save(tmp_path / "data/one.npy", arrays[5][0])
    np.savez_compressed(tmp_path / "data/named.npz", x=arrays[6])
    return tmp_path


def test_atc_reads_a_config(atc, folder):
    config = {"samples": "data", "method": "minmax", "float_layers": ["head"]}
    (folder / "c.json").write_text("\ufeff" + json.dumps(config, indent=1), newline="\r\n")
    result = atc(residual_network(), "--quant_type=INFER_MODE", f"--calib_config={folder}/c.json")
    assert "Error against fp32" in result.stdout
    assert "matmul" in operators_of(result.output)
    report = json.loads(run_cli("compare", result.output, folder / "m.onnx", "--json").stdout)
    errors = {tensor["node"]: tensor["rms_error"] for tensor in report["tensors"]}
    assert all(0 < errors[layer] < 0.1 for layer in ("depthwise", "pointwise", "shortcut", "head"))


def test_percentiles_resist_an_outlier(open_model, tmp_path, rng):
    x = rng.standard_normal((4000, 64), np.float32)
    x[0, 0] = 300
    np.save(tmp_path / "x.npy", x)
    source = make_model(
        [node("MatMul", "x w")], {"x": ["n", 64]}, weights={"w": np.eye(64, dtype="f")}
    )
    errors = {}
    for method in ("minmax", "percentile"):
        (tmp_path / "c.json").write_text(json.dumps({"samples": ["x.npy"], "method": method}))
        model = open_model(source, precision="int8", calibration=tmp_path / "c.json")
        errors[method] = rms_error(model.run({"x": x[1:]})[0], x[1:])
    assert errors["percentile"] < 0.02 < 0.2 < errors["minmax"]


@pytest.mark.parametrize(
    ("config", "array", "message"),
    [
        ({}, None, "int8 needs samples"),
        ({"samples": "nowhere"}, None, "nowhere: there is no such"),
        ({"sample": "data"}, None, "c.json: the key 'sample' is unknown"),
        ({"preprocessing": {"crop": "big"}}, None, "c.json: preprocessing: crop"),
        ({"samples": "data", "float_layers": ["tail"]}, None, "no layer 'tail'"),
        ({"samples": "data"}, np.ones((2, 3, 5)), r"bad.npy: its shape is \[2, 3, 5\]"),
        ({"samples": "data"}, np.full(SHAPE, np.nan), "bad.npy: it has a NaN"),
    ],
)
def test_bad_calibration(compile_model, folder, config, array, message):
    (folder / "c.json").write_text(json.dumps(config))
    if array is not None:
        np.save(folder / "data/bad.npy", array)
    with pytest.raises(up.Error, match=message):
        compile_model(residual_network(), precision="int8", calibration=folder / "c.json")


def test_float16_has_a_range(atc, compile_model):
    def scaling(gain):
        weights = {"w": np.full((2, 2), gain, "f")}
        return make_model([node("MatMul", "x w", name="big")], {"x": [1, 2]}, weights=weights)

    with pytest.raises(up.Error, match=r"node 'big'.*beyond float16"):
        compile_model(scaling(1e5), precision="fp16")
    result = atc(scaling(6e4), "--precision_mode=force_fp16")
    assert "estimate" in result.stdout
    feed = {"x": np.ones((1, 2), "f")}
    assert np.isinf(up.Model(result.output).run(feed)[0]).all()
    assert up.Model(compile_model(scaling(6e4), precision="fp16")).run(feed)[0].tolist() == [
        [12e4] * 2
    ]


def quantized_matmul(x, w, nodes=(), **weights):
    steps = [node("DequantizeLinear", f"{name} one", f"real_{name}") for name in "xw"]
    steps.append(node("MatMul", "real_x real_w", "p" if nodes else "y"))
    return make_model([*steps, *nodes], {"x": x}, weights={"w": w, "one": np.float32(1), **weights})


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("places", list(itertools.combinations([0, 1, 2, 4, 5, 7, 8], 2)))
def test_two_large_weights_are_exact_wherever_they_lie(open_model, places, sign):
    x, w = np.full((5, 11), 255, np.uint8), np.zeros((11, 3), np.int8)
    w[places, 1] = sign * 65, sign * 64
    assert (
        open_model(quantized_matmul(x, w)).run({"x": x})[0].tolist() == [[0, sign * 32895, 0]] * 5
    )


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_the_bias_makes_up_for_rounded_weights(open_model, rng, op):
    w, x = np.full((1, 200), 0.003, "f"), rng.uniform(0.9, 1, (50, 200)).astype("f")
    w[0, 0] = 1  # beside which the others round to zero
    expected = x.astype(float) @ w.T
    x, w = (x, w.T.copy()) if op == "MatMul" else (x[..., None], w[..., None])
    source = make_model([node(op, "x w")], {"x": x}, weights={"w": w})
    model = open_model(source, precision="int8", calibration=[{"x": x}])
    assert_close(model.run({"x": x})[0].reshape(-1, 1), expected, 0.005)


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("zero", [0, 1, 37])
def test_ties_go_to_even_before_the_zero_point_is_added(open_model, zero):
    x, w = np.arange(40, dtype=np.uint8)[:, None], np.int8([[1, -1]])
    rounding = node("QuantizeLinear", "p two zero")
    source = quantized_matmul(x, w, [rounding], two=np.float32(2), zero=np.uint8(zero))
    expected = np.clip(np.round(x.astype(int) @ w / 2) + zero, 0, 255)
    np.testing.assert_array_equal(open_model(source).run({"x": x})[0], expected)


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic"])
def test_large_embeddings_are_stored_as_bytes(compile_model, rng, precision):
    table = (rng.standard_normal((5000, 64)) * np.logspace(-3, 3, 5000)[:, None]).astype("f")
    feed = {"ids": np.array([[0, 4999, -2, 77]])}
    source = make_model([node("Gather", "table ids")], feed, weights={"table": table})
    path = compile_model(source, precision=precision, calibration=[feed])
    assert path.stat().st_size < 0.3 * table.nbytes
    for row, index in zip(up.Model(path).run(feed)[0][0], feed["ids"][0], strict=True):
        assert_close(row, table[index], 0.5 / 126)


def test_int8_with_padding_that_follows_an_open_size(open_model, rng):
    conv = node("Conv", "x w", auto_pad="SAME_UPPER", strides=[2, 2])
    weights = {"w": rng.standard_normal((5, 3, 3, 3), np.float32)}
    source = make_model([conv], {"x": ["n", 3, "h", "w"]}, weights=weights)
    feeds = [{"x": rng.random((1, 3, side, 9), np.float32)} for side in (7, 8)]
    model = open_model(source, precision="int8", calibration=feeds)
    for feed in feeds:
        assert rms_error(model.run(feed)[0], open_onnxruntime(source)(feed)[0]) < 0.02


def test_a_sum_too_long_for_32_bits(open_model):
    x, w = np.full((1, 70_000), 255, np.uint8), np.full((70_000, 1), 127, np.int8)
    assert_close(open_model(quantized_matmul(x, w)).run({"x": x})[0], [[70_000 * 255 * 127.0]])


def test_deeply_nested_settings_are_refused(compile_model, tmp_path):
    (tmp_path / "c.json").write_text('{"percentile": ' + "[" * 500_000 + "]" * 500_000 + "}")
    with pytest.raises(up.Error, match="nested too deeply"):
        compile_model(residual_network(), precision="int8", calibration=tmp_path / "c.json")


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_a_small_quantized_convolution_is_not_rounded_again(precision, open_model, rng):
    feed = {"x": rng.integers(0, 256, (1, 3, 20, 20), np.uint8)}
    weights = {"w": rng.integers(0, 256, (8, 3, 3, 3), np.uint8), "zero": np.uint8(7)}
    weights |= {"scale": np.float32(0.013)}
    nodes = [node("ConvInteger", "x w zero zero", "sums"), node("Cast", "sums", "wide", to=1)]
    source = make_model([*nodes, node("Mul", "wide scale")], feed, weights=weights)
    model = open_model(source, precision=precision, calibration=[feed])
    assert_close(model.run(feed)[0], open_onnxruntime(source)(feed)[0], 1e-6)


@pytest.mark.parametrize("last", ["Identity", "ReduceMax"])
def test_a_cast_to_float16_and_back_rounds(last, open_model, rng):
    nodes = [node("Mul", "x x", "a"), node("Cast", "a", "b", to=10), node("Cast", "b", "c", to=1)]
    x = rng.standard_normal(100, np.float32)
    (actual,) = open_model(make_model([*nodes, node(last, "c")], {"x": x})).run({"x": x})
    rounded = (x * x).astype(np.float16)
    np.testing.assert_array_equal(actual, rounded if last == "Identity" else rounded.max())
