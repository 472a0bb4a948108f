"""Convolution, pooling and matmul at awkward sizes, on each instruction set, against float64."""

import itertools

import numpy as np
import pytest

from support import assert_close, make_model, node, open_onnxruntime

pytestmark = pytest.mark.usefixtures("simd")


def convolve(x, w, strides, dilations, pads, group):
    rank = len(strides)
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    reach = (np.array(w.shape[2:]) - 1) * dilations + 1
    counts = (np.array(x.shape[2:]) - reach) // strides + 1
    x = x.reshape(len(x), group, -1, *x.shape[2:])
    w = w.reshape(group, -1, *w.shape[1:])
    total = 0
    for tap in itertools.product(*map(range, w.shape[3:])):
        starts = np.array(tap) * dilations
        under = map(slice, starts, starts + (counts - 1) * strides + 1, strides)
        total += np.einsum("ngc...,goc->ngo...", x[(..., *under)], w[(..., *tap)])
    return total.reshape(len(x), -1, *counts)


def random_conv(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    group, inputs, outputs = [
        (1, rng.choice([1, 3, 17, 64, 130]), rng.choice([1, 15, 32, 65, 100])),
        (rng.choice([2, 3]), rng.choice([1, 4, 20]), rng.choice([2, 16, 33])),
        (rng.choice([3, 16, 40, 97]), 1, 1),
    ][rng.integers(3)]
    window = rng.choice([1, 2, 3, 3, 5], rank) if rng.integers(2) else np.full(rank, 3)
    is_plain = rng.integers(2)
    sliding = {
        "strides": (np.ones(rank, int) if is_plain else rng.integers(1, 4, rank)).tolist(),
        "dilations": (np.ones(rank, int) if is_plain else rng.integers(1, 3, rank)).tolist(),
        "pads": rng.integers(0, 3, 2 * rank).tolist(),
        "group": int(group),
    }
    sizes = (window - 1) * sliding["dilations"] + rng.integers(1, [0, 60, 20, 5][rank], rank)
    x = rng.standard_normal((rng.integers(1, 3), group * inputs, *sizes), np.float32)
    return x, rng.standard_normal((group * outputs, inputs, *window), np.float32), sliding


@pytest.mark.parametrize("seed", range(60))
def test_convolution(seed, open_model):
    rng = np.random.default_rng(seed)
    x, w, sliding = random_conv(rng)
    product = convolve(x, w, **sliding)
    bias = rng.standard_normal(len(w), np.float32)
    residual = rng.standard_normal(product.shape, np.float32)
    summed = product + bias.reshape(-1, *[1] * (x.ndim - 2)) + residual
    activation, expected = [("Relu", summed.clip(0)), ("Abs", abs(summed))][seed % 2]
    nodes = [node("Conv", "x w b", "c", **sliding), node("Add", "r c", "s"), node(activation, "s")]
    feed = {"x": x, "r": residual}
    source = make_model(nodes, feed, weights={"w": w, "b": bias})
    for optimize in (True, False):
        assert_close(open_model(source, optimize=optimize).run(feed)[0], expected, 2e-5)


@pytest.mark.parametrize("seed", range(30))
def test_pooling(seed, open_model):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 4)
    window = rng.integers(2, 5, rank)
    attributes = {
        "kernel_shape": window.tolist(),
        "strides": rng.integers(1, 4, rank).tolist(),
        "pads": rng.integers(0, np.tile(window, 2) // 2 + 1).tolist(),
        "ceil_mode": seed // 2 % 2,
    }
    if seed % 2:
        attributes["count_include_pad"] = seed // 4 % 2
    shape = (2, rng.choice([1, 5, 16, 70]), *(window + rng.integers(0, 7, rank)))
    feed = {"x": rng.standard_normal(shape, np.float32) - 2}
    pool = node("AveragePool" if seed % 2 else "MaxPool", "x", **attributes)
    source = make_model([pool], feed, opset=19)
    assert_close(open_model(source).run(feed)[0], open_onnxruntime(source)(feed)[0], 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 700), (700, 130)),
        ((7, 1), (1, 17)),
        ((101, 1200), (1200, 65)),
        ((3, 0), (0, 5)),
        ((2, 3, 13, 33), (33, 47)),
        ((2, 1, 5, 9), (3, 9, 18)),
        ((9,), (4, 9, 3)),
        ((4, 9), (9,)),
    ],
)
def test_matmul(left, right, dtype, open_model, rng):
    a, b = ((3 * rng.standard_normal(shape)).astype(dtype) for shape in (left, right))
    tolerance = {np.float16: 1e-3, np.float32: 1e-5, np.float64: 1e-13, np.int32: 0}[dtype]
    for feed, weights in [({"a": a}, {"b": b}), ({"a": a, "b": b}, {})]:
        model = open_model(make_model([node("MatMul", "a b")], feed, weights=weights))
        assert_close(model.run(feed)[0], a.astype(float) @ b.astype(float), tolerance)


def test_a_nan_survives_fused_activations_and_pooling(open_model):
    x = np.ones((1, 16, 4, 4), np.float32)
    x[0, 3, 0, 0] = np.nan
    pool = node("MaxPool", "r", kernel_shape=[2, 2], strides=[2, 2])
    nodes = [node("Conv", "x w", "c"), node("Relu", "c", "r"), pool]
    source = make_model(nodes, {"x": x}, weights={"w": np.ones((16, 16, 1, 1), np.float32)})
    expected = np.broadcast_to([[np.nan, 16], [16, 16]], (1, 16, 2, 2))
    np.testing.assert_array_equal(open_model(source).run({"x": x})[0], expected)


def convolve_and_add(open_model, x, w, activation="Relu", **sliding):
    """Both the model's result and the sum before the activation."""
    sliding = {"strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4, "group": 1} | sliding
    product = convolve(x, w, **sliding)
    residual = np.cos(np.arange(product.size, dtype=np.float32)).reshape(product.shape)
    nodes = [node("Conv", "x w", "c", **sliding), node("Add", "r c", "s"), node(activation, "s")]
    feed = {"x": x, "r": residual}
    return open_model(make_model(nodes, feed, weights={"w": w})).run(feed)[0], product + residual


@pytest.mark.parametrize("seed", range(12))
def test_3_by_3_convolutions_over_many_channels(seed, open_model):
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.choice([32, 37, 64, 100]), rng.choice([24, 33, 48, 64, 70])
    x = rng.standard_normal((rng.integers(1, 4), inputs, *rng.integers(7, 34, 2)), np.float32)
    w = rng.standard_normal((outputs, inputs, 3, 3), np.float32)
    activation = ["Relu", "Abs"][seed % 2]
    pads = rng.integers(0, 3, 4).tolist()
    result, summed = convolve_and_add(open_model, x, w, activation, pads=pads)
    assert_close(result, abs(summed) if seed % 2 else summed.clip(0), 1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_an_extreme_value_reaches_only_the_windows_that_hold_it(value, open_model, rng):
    x = rng.standard_normal((1, 64, 16, 16), np.float32)
    x[0, 5, 6, 9] = value
    w = rng.uniform(0.5, 1, (64, 64, 3, 3)).astype(np.float32)
    result, summed = convolve_and_add(open_model, x, w)
    np.testing.assert_allclose(result, summed.clip(0), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [3, 5, 7])
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_convolution(width, stride, open_model, rng):
    for channels, height, activation in ((19, 3, "Relu"), (48, width, "Abs")):
        x = rng.standard_normal((2, channels, 11, rng.integers(14, 40)), np.float32)
        w = rng.standard_normal((channels, 1, height, width), np.float32)
        sliding = {"strides": [3 - stride, stride], "pads": [1, 2, 0, 3], "group": channels}
        result, summed = convolve_and_add(open_model, x, w, activation, **sliding)
        assert_close(result, abs(summed) if activation == "Abs" else summed.clip(0), 1e-6)
