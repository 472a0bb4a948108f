"""Models that arrive quantized. The answers are NumPy's, in integers or step by step in float32."""

import numpy as np
import pytest

import upslope as up
from support import make_model, node, open_onnxruntime, operators_of

F = np.float32


def draw(rng, shape, dtype):
    """Over the type's whole range, with many at its ends."""
    info = np.iinfo(dtype)
    return rng.integers(info.min - 60, info.max + 60, shape).clip(info.min, info.max).astype(dtype)


def quantize(x, scale, zero):
    info = np.iinfo(zero.dtype)
    with np.errstate(over="ignore"):
        clipped = np.clip(np.round(x / scale) + F(zero), info.min, info.max)
    return np.nan_to_num(clipped).astype(zero.dtype)


def dequantize(x, scale, zero):
    return (x.astype(F) - F(zero)) * scale


def convolve(x, w, groups, stride, pad):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    windows = windows[:, :, ::stride, ::stride]
    by_group = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    filters = w.reshape(groups, -1, *w.shape[1:])
    sums = np.einsum("ngchwij,gocij->ngohw", by_group, filters, optimize=True)
    return sums.reshape(len(x), len(w), *sums.shape[3:])


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "size", "stride", "pad"),
    [
        (1, 5, 1, 3, 1, 1),
        (1, 17, 1, 3, 1, 1),
        (14, 2, 1, 3, 1, 1),
        (3, 16, 1, 7, 2, 3),
        (94, 70, 1, 3, 1, 1),
        (24, 130, 1, 1, 1, 0),
        (6, 32, 2, 3, 2, 2),
        (40, 140, 2, 2, 1, 1),
        (18, 18, 6, 3, 1, 1),
        (24, 48, 24, 3, 2, 1),
        (35, 21, 7, 1, 1, 0),
        (3, 3, 3, 3, 1, 1),
        (19, 19, 19, 3, 2, 1),
        (32, 32, 32, 2, 1, 0),
        (80, 80, 80, 5, 1, 2),
        (144, 144, 144, 3, 1, 1),
    ],
)
def test_weights_with_zero_points(
    open_model, rng, dtype, inputs, outputs, groups, size, stride, pad
):
    x = draw(rng, (2, inputs, 9, 13), dtype)
    w = draw(rng, (outputs, inputs // groups, size, size), dtype)
    weights = {"w": w, "xz": draw(rng, (), dtype), "wz": draw(rng, outputs, dtype)}
    conv = node("ConvInteger", "x w xz wz", strides=[stride] * 2, pads=[pad] * 4, group=groups)
    (actual,) = open_model(make_model([conv], {"x": x}, weights=weights)).run({"x": x})
    centered = x - float(weights["xz"]), w - weights["wz"].astype(float).reshape(-1, 1, 1, 1)
    assert actual.dtype == np.int32
    np.testing.assert_array_equal(actual, convolve(*centered, groups, stride, pad))


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize(("m", "k"), [(1, 7), (3, 1), (50, 333), (20, 32768), (2, 40_000)])
def test_sums_too_large_for_float32(open_model, rng, m, k):
    x, w = draw(rng, (m, k), np.uint8), draw(rng, (k, 19), np.uint8)
    x[0], w[:32768, 0], w[32768:, 0], w[:, 1] = 255, 255, 0, 1
    product = node("MatMulInteger", "x w xz wz")
    weights = {"w": w, "xz": np.uint8(0), "wz": np.uint8([0, *range(1, 255, 15), 255])}
    (actual,) = open_model(make_model([product], {"x": x}, weights=weights)).run({"x": x})
    np.testing.assert_array_equal(actual, x.astype(float) @ (w.astype(float) - weights["wz"]))


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize(("channels", "size"), [(3, 5), (37, 3), (6153, 1)])
def test_a_few_weights_would_saturate_int16(open_model, rng, channels, size):
    x = rng.choice([3, 254, 255], (1, channels, 7, 9)).astype(np.uint8)
    w = rng.choice([-64, 1, 64], (75, channels, size, size)).astype(np.int8)
    w.flat[::211] = rng.choice([-128, -65, 65, 127], len(w.flat[::211]))
    source = make_model([node("ConvInteger", "x w")], {"x": x}, weights={"w": w})
    expected = convolve(x.astype(float), w.astype(float), groups=1, stride=1, pad=0)
    np.testing.assert_array_equal(open_model(source).run({"x": x})[0], expected)


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 32), (37, 13, 2101), (1100, 64, 48)])
def test_sums_over_a_short_k(open_model, rng, m, k, n):
    x, w = draw(rng, (2, m, k), np.uint8), draw(rng, (k, n), np.int8)
    weights = {"w": w, "zero": np.uint8(77)}
    source = make_model([node("MatMulInteger", "x w zero")], {"x": x}, weights=weights)
    np.testing.assert_array_equal(open_model(source).run({"x": x})[0], (x - 77.0) @ w)


@pytest.mark.parametrize("k", [258, 259])
def test_a_product_of_two_activations_is_exact(open_model, k):
    feed = {"a": np.full((2, 3, k), 255, np.uint8), "b": np.full((2, k, 5), 255, np.uint8)}
    (actual,) = open_model(make_model([node("MatMulInteger", "a b")], feed)).run(feed)
    assert (actual == k * 255 * 255).all()


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_requantized_products(open_model, rng, dtype):
    x, w, zero = draw(rng, (37, 5), dtype), draw(rng, (5, 21), dtype), dtype(11)
    weights = {"w": w, "one": F(1), "z": zero, "s": F(256)}
    source = make_model([node("QLinearMatMul", "x one z w one z s z")], {"x": x}, weights=weights)
    expected = quantize((x - 11.0) @ (w - 11.0), 256, zero)
    np.testing.assert_array_equal(open_model(source).run({"x": x})[0], expected)


def test_a_dynamic_scale_and_a_bias_fold_into_the_convolution(compile_model, rng):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("ConvInteger", "q w z wz", "sums", pads=[1] * 4),
        node("Cast", "sums", "floats", to=1),
        node("Mul", "floats s", "scaled"),
        node("Add", "scaled bias", "biased"),
        node("Mul", "s biased"),
    ]
    feed = {"x": rng.standard_normal((1, 20, 8, 9), F)}
    weights = {
        "w": draw(rng, (7, 20, 3, 3), np.uint8),
        "wz": np.uint8(121),
        "bias": 100 * rng.standard_normal((7, 1, 1), F),
    }
    source = make_model(nodes, feed, weights=weights)
    path = compile_model(source)
    assert operators_of(path)["integer_conv"] == 1
    expected = open_onnxruntime(source)(feed)[0]
    np.testing.assert_allclose(up.Model(path).run(feed)[0], expected, atol=1e-3)


class Pairs:
    """A graph with a quantize and a dequantize node after each operator, and its values."""

    def __init__(self, dtype, **feed):
        self.dtype, self.feed, self.nodes, self.weights, self.values = dtype, feed, [], {}, {}
        for name, x in feed.items():
            self.values[name] = x
            self.pair(name, f"real_{name}", 0.04, 100)

    def pair(self, x, y, scale, zero):
        parameters = F(scale), self.dtype(zero + np.iinfo(self.dtype).min)
        self.weights |= dict(zip((f"{y}_s", f"{y}_z"), parameters, strict=True))
        self.nodes.append(node("QuantizeLinear", f"{x} {y}_s {y}_z", f"{y}_q"))
        self.nodes.append(node("DequantizeLinear", f"{y}_q {y}_s {y}_z", y))
        self.values[y] = dequantize(quantize(self.values[x], *parameters), *parameters)

    def add(self, op, inputs, y, function, scale=0.04, zero=100, **attributes):
        self.nodes.append(node(op, inputs, f"{y}_exact", **attributes))
        known = self.values | self.weights
        self.values[f"{y}_exact"] = function(*(known[name] for name in inputs.split()))
        self.pair(f"{y}_exact", y, scale, zero)

    def check(self, compile_model):
        path = compile_model(make_model(self.nodes, self.feed, weights=self.weights))
        np.testing.assert_array_equal(up.Model(path).run(self.feed)[0], self.values["y"])
        return path


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("length", [1, 12])
def test_chains_of_functions(compile_model, rng, dtype, length):
    graph = Pairs(dtype, x=4 * rng.standard_normal((3, 37, 101), F))
    x = "real_x"
    for i in range(length):
        graph.add("Softsign", x, f"gate{i}", lambda v: v / (1 + abs(v)), 1 / 127, 128)
        graph.add("Mul", f"{x} gate{i}", f"product{i}", np.multiply, 0.03, 3)
        graph.add("Sub", f"product{i} gate{i}", x := f"x{i}", np.subtract, 0.037, 60)
    graph.add("Neg", x, "y", np.negative, 0.05, 200)
    graph.check(compile_model)


def test_nan_inside_a_table_becomes_zero(compile_model, rng):
    graph = Pairs(np.uint8, x=4 * rng.standard_normal(999, F))
    with np.errstate(invalid="ignore"):
        graph.add("Sqrt", "real_x", "root", np.sqrt, 0.02, 9)
    graph.add("Neg", "root", "y", np.negative)
    assert operators_of(graph.check(compile_model)) == {"quantize": 1, "lookup": 1, "dequantize": 1}


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("shape", [(3, 37, 101), (37, 1), (3, 1, 101), (1,)])
@pytest.mark.parametrize(("op", "function"), [("Add", np.add), ("Mul", np.multiply)])
def test_two_operands(compile_model, rng, dtype, shape, op, function):
    a, b = (3 * rng.standard_normal(sizes, F) for sizes in ((3, 101, 37), shape))
    graph = Pairs(dtype, a=a, b=b)
    graph.add("Transpose", "real_a", "turned", lambda v: v.swapaxes(1, 2), perm=[0, 2, 1])
    graph.add(op, "turned real_b", "y", function, 0.08, 131)
    graph.check(compile_model)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_only_bytes_are_moved(compile_model, rng, dtype):
    graph = Pairs(dtype, x=3 * rng.standard_normal((1, 20, 6, 8), F))
    graph.weights |= {"doubled": F([1, 1, 2, 2]), "none": F([]), "pads": [0, 0, 0, 1] * 2}
    graph.add(
        "MaxPool", "real_x", "pooled", lambda v: v.reshape(1, 20, 3, 2, 4, 2).max((3, 5)),
        0.03, 20, kernel_shape=[2, 2], strides=[2, 2],
    )  # fmt: skip
    graph.add("Resize", "pooled none doubled", "large", lambda v, *_: v.repeat(2, 2).repeat(2, 3))
    graph.add("Concat", "large real_x", "both", lambda *parts: np.hstack(parts), axis=1)
    graph.add("Pad", "both pads", "y", lambda v, _: np.pad(v, [(0, 0)] * 3 + [(1, 1)]))
    counts = operators_of(graph.check(compile_model))
    assert (counts["quantize"], counts["dequantize"], counts["lookup"]) == (1, 1, 2)


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-7)])
@pytest.mark.parametrize("is_constant", [True, False])
def test_quantizing_ties_and_special_values(open_model, rng, zero, is_constant):
    x = (rng.integers(-700, 700, 3001) * F(0.15)).astype(F)
    x[[0, 77, 3000, 5, 6]] = np.nan, np.inf, -np.inf, 3e38, -0.0
    parameters = {"s": np.array(0.3, F), "z": np.array(zero)}
    feed, weights = ({"x": x}, parameters) if is_constant else ({"x": x} | parameters, {})
    nodes = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z")]
    q, y = open_model(make_model(nodes, feed, ("q", "y"), weights)).run(feed)
    np.testing.assert_array_equal(q, quantize(x, F(0.3), zero))
    np.testing.assert_array_equal(y, dequantize(q, F(0.3), zero))


@pytest.mark.usefixtures("simd")
def test_quantizing_rounds_as_division_does(open_model, rng):
    """Within a few units in the last place of every tie."""
    feed = {"x": np.zeros((7, 300), F), "s": np.array(1, F)}
    source = make_model([node("QuantizeLinear", "x s z")], feed, weights={"z": np.uint8(9)})
    model = open_model(source)
    for scale in F([*np.exp(rng.uniform(-9, 3, 200)), 1 - 2**-24, 1e-30, 1e30, -0.3]):
        ties = (np.arange(-20, 280, dtype=F) + F(0.5)) * scale
        x = (ties.view(np.int32) + np.arange(-3, 4, dtype=np.int32)[:, None]).view(F)
        (actual,) = model.run({"x": x, "s": np.array(scale)})
        np.testing.assert_array_equal(actual, quantize(x, scale, np.uint8(9)))


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (211, 173)])
def test_a_dynamic_scale(open_model, rng, shape):
    nodes = [node("Transpose", "x", "t"), node("DynamicQuantizeLinear", "t", "q s z")]
    source = make_model(nodes, {"x": shape}, ("s", "z", "q"))
    model, x = open_model(source), rng.standard_normal(shape, F)
    for place, value in ((0, 9), (-1, -11), (x.size // 2, np.inf), (-1, np.nan)):
        x.flat[place] = value
        span = x.max(initial=0) - x.min(initial=0)
        np.testing.assert_array_equal(model.run({"x": x})[0], span / F(255) if span != 0 else 1)
