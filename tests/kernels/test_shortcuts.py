"""The kernels that do less arithmetic, on each instruction set, against float64 and integers."""

import os

import numpy as np
import pytest

import upslope as up
from support import assert_close, disabled, make_model, node, open_onnxruntime, run_cli
from upslope.nn import functional as F

pytestmark = pytest.mark.usefixtures("simd")


def normal(rng, *shape, zeros=0.0):
    return rng.standard_normal(shape, np.float32) * (rng.random(shape) >= zeros)


def layer(x, weights, bias=None):
    if bias is None:
        return make_model([node("MatMul", "x w")], {"x": x}, weights={"w": weights})
    nodes = [node("Gemm", "x w b", "p"), node("Add", "p r", "s"), node("Relu", "s")]
    inputs = {"x": x, "r": [len(x), len(bias)]}
    return make_model(nodes, inputs, weights={"w": weights, "b": bias})


def assert_as_accurate_as_a_plain_sum(actual, x, weights):
    """Each element is held to the size of its own products, however small they are."""
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    assert (np.abs(actual - x @ weights) <= 2e-5 * np.sqrt(x**2 @ weights**2) + 1e-44).all()


@pytest.mark.parametrize("zeros", [0, 0.6, 0.95, 1])
def test_layers_of_awkward_sizes(zeros, open_model, rng):
    for _ in range(8):
        m, n, k = (int(rng.integers(*span)) for span in ((30, 450), (130, 420), (100, 1700)))
        x, weights, bias = normal(rng, m, k, zeros=zeros), normal(rng, k, n), normal(rng, n)
        feed = {"x": x, "r": normal(rng, m, n)}
        source = layer(x, weights, bias)
        (result,) = open_model(source).run(feed)
        exact = np.maximum(x.astype(np.float64) @ weights + bias + feed["r"], 0)
        assert_close(result, exact, 3e-6)
        assert open_model(source, threads=1).run(feed)[0].tobytes() == result.tobytes()


@pytest.mark.parametrize("zeros", [0, 0.9])
@pytest.mark.parametrize(
    ("channels", "window", "options"),
    [
        (96, (3, 3), {"pads": [1] * 4}),
        (70, (3, 3), {"pads": [1] * 4, "strides": [2, 2]}),
        (410, (1, 3), {"pads": [0, 2, 0, 2], "dilations": [1, 2]}),
        (100, (2, 5), {"group": 2}),
    ],
)
def test_convolutions(channels, window, options, zeros, open_model, rng):
    x = normal(rng, 2, channels, 13, 15, zeros=zeros)
    weights = {"w": normal(rng, 270, channels // options.get("group", 1), *window)}
    source = make_model([node("Conv", "x w", **options)], {"x": x}, weights=weights)
    (result,) = open_model(source).run({"x": x})
    assert_close(result, open_onnxruntime(source)({"x": x})[0], 1e-5)
    assert open_model(source, threads=1).run({"x": x})[0].tobytes() == result.tobytes()


def test_skipping_zeros_gives_the_plain_bytes(open_model, rng):
    x, weights = normal(rng, 90, 1900, zeros=0.85), normal(rng, 1900, 300)
    results = []
    for names in ("fast-inner-product", "fast-inner-product, skip-zeros"):
        with disabled(names):
            results.append(open_model(layer(x, weights)).run({"x": x})[0].tobytes())
    assert results[0] == results[1]


def test_gradients_behind_a_relu(rng):
    x = up.tensor(normal(rng, 2, 256, 9, 9), requires_grad=True)
    weights, bias = up.tensor(normal(rng, 192, 256, 1, 1)), up.full((192,), -20.0)
    y = F.conv2d(x, weights, bias).relu()
    assert 0 < (y > 0).float().mean() < 0.2
    y.square().sum().backward()
    exact = np.einsum(
        "nohw,oi->nihw", 2.0 * y.detach().double().numpy(), weights[..., 0, 0].numpy()
    )
    assert_close(x.grad.numpy(), exact, 1e-5)


@pytest.mark.parametrize("zeros", [0, 0.9])
def test_infinities_and_nans_reach_just_their_own_results(zeros, open_model, rng):
    x, weights = normal(rng, 120, 300, zeros=zeros), normal(rng, 300, 256)
    x[3, 7], x[50, 299], x[51, 0] = np.nan, np.inf, -np.inf
    for is_finite in (True, False):
        if not is_finite:
            weights[100, 5], weights[299, 200] = np.inf, np.nan
        with np.errstate(invalid="ignore"):
            exact = np.einsum("mk,kn->mn", x.astype(np.float64), weights)
        assert_close(open_model(layer(x, weights)).run({"x": x})[0], exact, 1e-5)


def spread(rng, *shape, digits):
    return (10 ** rng.uniform(-digits, digits, shape)).astype(np.float32)


@pytest.mark.parametrize("kind", ["rows", "columns", "features", "positive", "unused", "blocks"])
def test_unequal_scales_cost_no_accuracy(kind, open_model, rng):
    x, weights = normal(rng, 70, 384), normal(rng, 384, 256)
    if kind == "rows":
        x *= spread(rng, 70, 1, digits=30)
        x[5] = 0
    elif kind == "columns":
        weights[:, ::50] *= spread(rng, 6, digits=6)
    elif kind == "features":
        scales = spread(rng, 384, digits=5)
        x[::2] *= scales
        weights /= scales[:, None]
    elif kind == "positive":
        x += 1000
    elif kind == "unused":
        x[::3, 17], weights[17] = 1e9, 0
    else:
        x[:, ::2] *= 1e6
        weights[::2, ::2] = 0
    assert_as_accurate_as_a_plain_sum(open_model(layer(x, weights)).run({"x": x})[0], x, weights)


def test_rows_and_columns_that_need_the_plain_sum_together(open_model, rng):
    weights = normal(rng, 256, 256)
    weights[17], weights[:, 40] = 0, 0
    model = open_model(layer(normal(rng, 128, 256), weights))
    for _ in range(300):
        x = normal(rng, 128, 256)
        x[rng.random(128) < rng.uniform(0, 0.3), 17] = 1e9
        assert_close(model.run({"x": x})[0], x @ weights, 1e-5)


def test_a_matrix_that_picks_its_inputs_is_exact(open_model, rng):
    x, order = normal(rng, 100, 256), rng.permutation(256)
    weights = np.eye(256, dtype=np.float32)[:, order]
    np.testing.assert_array_equal(open_model(layer(x, weights)).run({"x": x})[0], x[:, order])


def integer_conv(x, weights, zero_point, **options):
    """Its sums, in int64."""
    top, left, bottom, right = options.get("pads", [0] * 4)
    edges = (0, 0), (0, 0), (top, bottom), (left, right)
    padded = np.pad(x.astype(np.int64) - zero_point, edges)
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[2:], (2, 3))
    down, across = options.get("strides", (1, 1))
    sums = np.tensordot(windows[:, :, ::down, ::across], weights * 1.0, ([1, 4, 5], [1, 2, 3]))
    return sums.astype(np.int64).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(("zeros", "zero_point"), [(0, 0), (0.2, 131), (0.8, 0), (0.97, 0)])
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 64, 19, 37), (50, 3, 3), {"pads": [1] * 4}),
        ((1, 192, 22, 16), (144, 3, 3), {"pads": [0, 2, 1, 0]}),
        ((1, 100, 15, 15), (250, 3, 3), {"pads": [1] * 4, "strides": [2, 2]}),
        ((3, 644, 9, 9), (300, 1, 1), {}),
    ],
)
def test_integer_convolutions_are_exact(
    image, filters, options, zeros, zero_point, open_model, rng
):
    x = rng.integers(0, 256, image, np.uint8) * (rng.random(image) >= zeros)
    weights = rng.integers(-128, 128, (filters[0], image[1], *filters[1:]), np.int8)
    sums = integer_conv(x, weights, zero_point, **options)
    constants = {"w": weights, "zero": np.uint8(zero_point), "none": np.int8(0)}
    constants |= {"one": np.float32(1), "scale": np.float32(1024), "offset": np.uint8(77)}
    nodes = [
        node("ConvInteger", "x w zero", "sums", **options),
        node("QLinearConv", "x one zero w one none scale offset", **options),
    ]
    results = open_model(make_model(nodes, {"x": x}, ["sums", "y"], constants)).run({"x": x})
    np.testing.assert_array_equal(results[0], sums)
    np.testing.assert_array_equal(results[1], np.clip(np.round(sums / 1024) + 77, 0, 255))


@pytest.mark.parametrize("channels", [64, 128])  # whose sums just fit in 26 bits, and do not
def test_the_largest_integer_sums(channels, open_model, rng):
    x = np.full((1, channels, 24, 24), 255, np.uint8)
    x[..., 12:] = rng.choice([0, 255], (24, 12))
    weights = np.repeat(rng.choice(np.int8([-128, 127]), (64, 1, 3, 3)), channels, 1)
    weights[0], weights[1] = -128, 127
    source = make_model([node("ConvInteger", "x w")], {"x": x}, weights={"w": weights})
    np.testing.assert_array_equal(open_model(source).run({"x": x})[0], integer_conv(x, weights, 0))


def test_an_unknown_shortcut_is_refused(doubler):
    result = run_cli("bench", doubler, env={**os.environ, "UPSLOPE_DISABLE": "skip-zeros,zeroes"})
    assert result.returncode == 1
    assert "UPSLOPE_DISABLE: there is no 'zeroes'" in result.stderr
