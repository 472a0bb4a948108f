"""Pools, resizing and convolutions, with their gradients, in each layout and instruction set."""

import itertools

import numpy as np
import pytest

import upslope as up
import upslope.nn.functional as F
from support import assert_close, assert_matches_onnxruntime, make_model, node, open_onnxruntime

pytestmark = pytest.mark.usefixtures("simd")
TOLERANCES = {np.float16: 4e-3, np.float32: 2e-5, np.float64: 1e-12}


def laid_out(values, rng):
    """A tensor that is channels-first, channels-last, or cut from wider rows."""
    kind = rng.integers(3)
    if kind == 0:
        return up.tensor(values)
    if kind == 1:
        return up.tensor(np.moveaxis(values, 1, -1).copy()).movedim(-1, 1)
    return up.tensor(np.concatenate([values, values[..., :3]], -1))[..., : values.shape[-1]]


def random_images(rng, rank, channels, least=1):
    dtype = rng.choice([np.float32, np.float32, np.float32, np.float64, np.float16])
    sizes = least + rng.integers(0, [0, 700, 60, 12][rank], rank)
    return rng.standard_normal((rng.integers(1, 4), channels, *sizes)).astype(dtype)


def check(function, inputs, expected, gradients_of, rng):
    """`gradients_of` takes the result's gradient to the inputs'."""
    dtype = inputs[0].dtype
    leaves = [laid_out(x, rng).detach() if x.ndim > 1 else up.tensor(x) for x in inputs]
    with up.no_grad():
        assert_close(function(*leaves).numpy(), expected, TOLERANCES[dtype.type])
    result = function(*(leaf.requires_grad_() for leaf in leaves))
    assert_close(result.detach().numpy(), expected, TOLERANCES[dtype.type])
    seed = rng.standard_normal(expected.shape).astype(dtype)
    found = up.autograd.grad(result, leaves, laid_out(seed, rng))
    for actual, wanted in zip(found, gradients_of(seed.astype(float)), strict=True):
        assert_close(actual.numpy(), wanted, TOLERANCES[dtype.type])


def along_axes(x, matrices):
    for axis, matrix in enumerate(matrices, 2):
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ matrix.T, -1, axis)
    return x


def check_linear(function, x, matrices, rng):
    transposed = [matrix.T for matrix in matrices]
    expected = along_axes(x.astype(float), matrices)
    check(function, [x], expected, lambda seed: [along_axes(seed, transposed)], rng)


def check_maximum(function, x, windows, rng):
    """`windows` has, for each axis, the positions that each output reads."""
    places = np.arange(x.size).reshape(x.shape)
    for axis, listed in reversed(list(enumerate(windows, 2))):
        parts = [places.take(window, axis) for window in listed]
        firsts = [np.take_along_axis(p, x.take(p).argmax(axis, keepdims=True), axis) for p in parts]
        places = np.concatenate(firsts, axis)

    def gradients_of(seed):
        return [np.bincount(places.ravel(), seed.ravel(), x.size).reshape(x.shape)]

    check(function, [x], x.take(places).astype(float), gradients_of, rng)


def indicator(windows, size):
    return np.array([np.isin(np.arange(size), window) for window in windows], float)


@pytest.mark.parametrize("seed", range(24))
def test_pools(seed):
    rng = np.random.default_rng(seed)
    rank, is_max = seed % 3 + 1, seed % 2
    size, stride = int(rng.choice([2, 3, 7])), int(rng.integers(1, 4))
    pad, step = int(rng.integers(size // 2 + 1)), int(rng.integers(1, 3)) if is_max else 1
    x = random_images(rng, rank, rng.choice([1, 3, 6, 9, 37]), size * step).round()  # with ties
    windows = [
        [
            [i for i in range(start, start + size * step, step) if 0 <= i < n]
            for start in range(-pad, n + pad - (size - 1) * step, stride)
        ]
        for n in x.shape[2:]
    ]
    pool = getattr(F, f"{'max' if is_max else 'avg'}_pool{rank}d")
    if is_max:
        check_maximum(lambda x: pool(x, size, stride, pad, step), x, windows, rng)
    else:
        matrices = [indicator(w, n) / size for w, n in zip(windows, x.shape[2:], strict=True)]
        check_linear(lambda x: pool(x, size, stride, pad), x, matrices, rng)


@pytest.mark.parametrize("seed", range(18))
def test_adaptive_pools(seed):
    rng = np.random.default_rng(seed)
    rank, is_max = seed % 3 + 1, seed % 2
    x = random_images(rng, rank, rng.choice([1, 3, 6, 9, 37])).round()
    sizes = rng.integers(2, 12, rank).tolist()
    windows = [
        [range(j * n // count, -(-(j + 1) * n // count)) for j in range(count)]
        for n, count in zip(x.shape[2:], sizes, strict=True)
    ]
    pool = getattr(F, f"adaptive_{'max' if is_max else 'avg'}_pool{rank}d")
    if is_max:
        check_maximum(lambda x: pool(x, sizes), x, windows, rng)
    else:
        ones = map(indicator, windows, x.shape[2:])
        check_linear(lambda x: pool(x, sizes), x, [m / m.sum(1, keepdims=True) for m in ones], rng)


def test_long_adaptive_windows_stay_accurate():
    result = F.adaptive_avg_pool1d(up.full((1, 5, 300_001), 0.1), 2)
    assert_close(result.numpy(), np.full((1, 5, 2), 0.1), 1e-7)


@pytest.mark.parametrize("channels", [1, 20])
@pytest.mark.parametrize("side", [3, 9])
def test_the_first_nan_takes_a_max_pools_gradient(channels, side):
    values = np.ones((1, channels, side, side), np.float32)
    values[..., 0, 0], values[..., 1, 2], values[..., 2, 0] = np.inf, np.nan, np.nan
    x = up.tensor(values, requires_grad=True)
    result = F.max_pool2d(x, side)
    result.sum().backward()
    assert result.isnan().all()
    assert x.grad[..., 1, 2].sum() == x.grad.sum() == channels


@pytest.mark.parametrize("seed", range(24))
def test_interpolation(seed):
    rng = np.random.default_rng(seed)
    rank, is_linear = seed % 3 + 1, seed % 2
    x = random_images(rng, rank, rng.choice([1, 3, 6, 8, 37]))
    # Ratios that are exact in binary, so that float32 finds the same positions.
    x = x[(..., *[slice([0, 150, 15, 4][rank])] * rank)].repeat(4, -1)
    factors = [*rng.choice([1, 2, 4], rank - 1), rng.choice([0.25, 0.5, 2])]
    matrices = []
    for n, factor in zip(x.shape[2:], factors, strict=True):
        steps = np.arange(int(n * factor))[:, None]
        at = ((steps + 0.5) / factor - 0.5).clip(0, n - 1) if is_linear else steps // factor
        matrices.append((1 - abs(at - np.arange(n))).clip(0))
    mode = ["linear", "bilinear", "trilinear"][rank - 1] if is_linear else "nearest"
    sizes = [len(matrix) for matrix in matrices]
    check_linear(lambda x: F.interpolate(x, sizes, mode=mode), x, matrices, rng)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int16, np.int32, np.int64])
def test_nearest_keeps_every_bit(dtype, rng):
    for channels in (3, 16):
        pixels = rng.integers(-(2**63), 2**63, (2, 5, 9, channels)).astype(dtype)
        result = F.interpolate(up.tensor(pixels).movedim(-1, 1), scale_factor=2)
        expected = np.moveaxis(pixels.repeat(2, 1).repeat(2, 2), -1, 1)
        np.testing.assert_array_equal(result.numpy(), expected)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [(0.3, 0.45), (2.5, 0.5), (0.5, 3), (2, 1.7)])
def test_resize_of_many_bands(mode, scales, open_model, rng):
    feed = {"x": rng.standard_normal((1, 2, 211, 180), np.float32)}
    resize = node("Resize", "x s", mode=mode, antialias=int(mode != "nearest"))
    resize.input.insert(1, "")
    source = make_model([resize], feed, weights={"s": np.float32([1, 1, *scales])}, opset=19)
    assert_close(open_model(source).run(feed)[0], open_onnxruntime(source)(feed)[0], 1e-4)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_agrees_with_its_body(mode, padding, open_model, rng):
    """Only float32 has a kernel."""
    x, grid = rng.standard_normal((2, 19, 5, 9)), rng.integers(-150, 150, (2, 7, 6, 2)) / 64
    x[0, 0, 0, 0], grid[0, 0, :3, 0] = np.inf, [np.nan, np.inf, -np.inf]
    for aligns in (0, 1):
        sample = node("GridSample", "x g", mode=mode, padding_mode=padding, align_corners=aligns)
        feeds = [{"x": x.astype(t), "g": grid.astype(t)} for t in (np.float32, np.float64)]
        results = [open_model(make_model([sample], f, opset=20)).run(f)[0] for f in feeds]
        assert_close(*results, 1e-5)


class Convolution:
    """In float64. The images are seen as [batch, group, channel, ...]."""

    def __init__(self, image, weights, stride, pad, step, groups):
        self.image, self.groups, rank = image, groups, len(image) - 2
        self.pads = [(0, 0)] * 2 + [(pad, pad)] * rank
        self.inside = (..., *(slice(pad, pad + n) for n in image[2:]))
        reach = (np.array(weights[2:]) - 1) * step + 1
        self.counts = (np.array(image[2:]) + 2 * pad - reach) // stride + 1
        self.taps = []
        for tap in itertools.product(*map(range, weights[2:])):
            starts = np.array(tap) * step
            under = map(slice, starts, starts + (self.counts - 1) * stride + 1, [stride] * rank)
            self.taps.append(((..., *tap), (..., *under)))

    def split(self, x, axis=1):
        return x.astype(float).reshape(*x.shape[:axis], self.groups, -1, *x.shape[axis + 1 :])

    def forward(self, x, w):
        x, w = self.split(np.pad(x, self.pads)), self.split(w, 0)
        total = sum(np.einsum("ngc...,goc->ngo...", x[under], w[tap]) for tap, under in self.taps)
        return total.reshape(len(x), -1, *self.counts)

    def transposed(self, y, w):
        x, y, w = (
            self.split(np.pad(np.zeros(self.image), self.pads)),
            self.split(y),
            self.split(w, 0),
        )
        for tap, under in self.taps:
            x[under] += np.einsum("ngo...,goc->ngc...", y, w[tap])
        return x[self.inside].reshape(self.image)

    def filter_gradient(self, x, y, w):
        x, y, total = self.split(np.pad(x, self.pads)), self.split(y), self.split(0 * w, 0)
        for tap, under in self.taps:
            flat = [a.reshape(*a.shape[:3], -1) for a in (x[under], y)]
            total[tap] = np.einsum("ngcp,ngop->goc", *flat)
        return total.reshape(w.shape)


GROUPS = [
    (1, 1, 1),
    (1, 5, 3),
    (1, 17, 18),
    (3, 1, 1),
    (19, 1, 1),
    (21, 1, 2),
    (5, 8, 8),
    (9, 2, 4),
]
GROUPS += [(3, 7, 7), (2, 3, 16), (4, 6, 2)]


def random_convolution(rng, seed):
    groups, inputs, outputs = GROUPS[seed % len(GROUPS)]
    rank = rng.choice([1, 2, 2, 3])
    size, stride, step, pad = (
        int(rng.choice(c)) for c in ([1, 2, 3, 3, 5], [1, 2, 3], [1, 1, 2], 3)
    )
    x = random_images(rng, rank, groups * inputs, (size - 1) * step + 1)
    x = x[(..., *[slice([0, 700, 40, 10][rank])] * rank)].copy()
    w = rng.standard_normal((groups * outputs, inputs, *[size] * rank)).astype(x.dtype) / size
    options = {"stride": stride, "padding": pad, "dilation": step, "groups": groups}
    return x, w, options, Convolution(x.shape, w.shape, stride, pad, step, groups)


def channel_sums(y):
    return y.sum((0, *range(2, y.ndim)))


@pytest.mark.parametrize("seed", range(33))
def test_convolution(seed):
    rng = np.random.default_rng(seed)
    x, w, options, exact = random_convolution(rng, seed)
    bias = rng.standard_normal(len(w)).astype(x.dtype)
    check(
        lambda *operands: getattr(F, f"conv{x.ndim - 2}d")(*operands, **options),
        [x, w, bias],
        exact.forward(x, w) + bias.reshape(-1, *[1] * (x.ndim - 2)),
        lambda y: [exact.transposed(y, w), exact.filter_gradient(x, y, w), channel_sums(y)],
        rng,
    )


@pytest.mark.parametrize(
    ("image", "filters", "stride", "step", "groups"),
    [
        ((9, 16, 8, 8), (64, 16, 4, 4), 2, 1, 1),
        ((2, 37, 11, 23), (273, 37, 2, 3), 2, 2, 1),
        ((3, 36, 200), (134, 18, 7), 1, 1, 2),
        ((1, 100, 101), (70, 100, 1), 1, 1, 1),
    ],
)
def test_convolution_over_many_channels(image, filters, stride, step, groups, rng):
    x, w = (rng.standard_normal(shape).astype(np.float32) / 4 for shape in (image, filters))
    exact = Convolution(image, filters, stride, 1, step, groups)
    check(
        lambda x, w: getattr(F, f"conv{x.ndim - 2}d")(x, w, None, stride, 1, step, groups),
        [x, w],
        exact.forward(x, w),
        lambda y: [exact.transposed(y, w), exact.filter_gradient(x, y, w)],
        rng,
    )


@pytest.mark.parametrize("seed", range(22))
def test_transposed_convolution(seed):
    rng = np.random.default_rng(100 + seed)
    x, w, options, exact = random_convolution(rng, seed)
    y = rng.standard_normal((len(x), len(w), *exact.counts)).astype(x.dtype)
    bias = rng.standard_normal(x.shape[1]).astype(x.dtype)
    reach = (exact.counts - 1) * options["stride"] + (w.shape[-1] - 1) * options["dilation"] + 1
    options["output_padding"] = (x.shape[2:] - reach + 2 * options["padding"]).tolist()
    check(
        lambda *operands: getattr(F, f"conv_transpose{x.ndim - 2}d")(*operands, **options),
        [y, w, bias],
        exact.transposed(y, w) + bias.reshape(-1, *[1] * (x.ndim - 2)),
        lambda x: [exact.forward(x, w), exact.filter_gradient(x, y, w), channel_sums(x)],
        rng,
    )


@pytest.mark.parametrize("seed", range(len(GROUPS)))
def test_fused_convolution(seed, open_model):
    """The first layer leaves the second a channels-last input."""
    rng = np.random.default_rng(200 + seed)
    x, w, options, exact = random_convolution(rng, seed)
    rank, channels = x.ndim - 2, x.shape[1]
    expected = exact.forward(x, w)
    residual = rng.standard_normal(expected.shape).astype(x.dtype)
    sliding = {name: [options[name[:-1]]] * rank for name in ("strides", "dilations")}
    sliding |= {"pads": [options["padding"]] * 2 * rank, "group": options["groups"]}
    rest = [node("Conv", "i w", "c", **sliding), node("Add", "c r", "s"), node("Abs", "s")]
    weights = {"w": w, "eye": np.eye(channels, dtype=x.dtype).reshape(channels, -1, *[1] * rank)}
    feed = {"x": x, "r": residual}
    for first in (node("Identity", "x", "i"), node("Conv", "x eye", "i")):
        model = open_model(make_model([first, *rest], feed, weights=weights))
        assert_close(model.run(feed)[0], abs(expected + residual), TOLERANCES[x.dtype.type])


@pytest.mark.parametrize(
    ("window", "stride", "pads", "extra"),
    [(1, 2, [0, 0], 1), (3, 2, [1, 1], 1), (3, 2, [2, 0], 0), (5, 3, [4, 4], 2), (4, 3, [0, 3], 0)],
)
def test_transposed_convolution_in_a_model(window, stride, pads, extra, open_model, rng):
    weights = {"w": rng.standard_normal((80, 17, window, window), np.float32)}
    weights["b"] = rng.standard_normal(34, np.float32)
    sliding = {"strides": [stride] * 2, "pads": np.repeat(pads, 2).tolist()}
    layer = node("ConvTranspose", "x w b", group=2, output_padding=[extra, 0], **sliding)
    source = make_model([layer], {"x": [2, 80, "height", 6]}, weights=weights)
    feeds = [{"x": rng.standard_normal((2, 80, n, 6), np.float32)} for n in (3, 8)]
    assert_matches_onnxruntime(source, open_model(source), feeds)


@pytest.mark.parametrize("shape", [(2, 3, 150, 170), (1, 24, 70, 60)])
def test_results_do_not_depend_on_the_threads(shape, rng):
    x = up.tensor(rng.standard_normal(shape, np.float32), requires_grad=True)
    w = up.tensor(rng.standard_normal((shape[1], 1, 3, 3), np.float32), requires_grad=True)

    def compute(threads):
        up.set_num_threads(threads)
        y = F.interpolate(x, scale_factor=1.3, mode="bicubic")
        y = F.conv2d(F.max_pool2d(F.avg_pool2d(y, 3, 1), 2), w, None, 2, groups=len(w))
        return [t.detach().numpy() for t in (y, *up.autograd.grad(y.square().sum(), [x, w]))]

    before = up.get_num_threads()
    np.testing.assert_equal(compute(1), compute(max(before, 2)))
    up.set_num_threads(before)


def test_a_channels_first_result_can_be_viewed_as_channels_last(rng):
    y = F.max_pool2d(up.tensor(rng.standard_normal((2, 3, 4, 40))), 2).relu()
    expected = np.moveaxis(y.tolist(), 1, -1).ravel()
    flat = y.permute(0, 2, 3, 1).view(-1)
    assert flat.tolist() == expected.tolist()
    flat.zero_()
    assert not y.any()


def test_an_infinity_stays_out_of_other_taps_gradients():
    values = np.ones((1, 1, 4, 21), np.float32)
    values[..., -1] = np.inf
    w = up.ones(1, 1, 1, 3, requires_grad=True)
    F.conv2d(up.tensor(values), w).sum().backward()
    assert w.grad.flatten().tolist() == [76, 76, np.inf]


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w: F.interpolate(x, (7, 3), mode="bicubic"),
        lambda x, w: F.adaptive_avg_pool2d(x, 3),
        lambda x, w: F.adaptive_max_pool2d(x, 3),
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 0, 1, 2),
        lambda x, w: F.conv_transpose2d(x[..., :1, :1], w, groups=2),
    ],
)
def test_second_derivatives(layer, rng):
    x, w = (
        up.tensor(rng.standard_normal(s), requires_grad=True) for s in [(1, 2, 4, 5), (2, 1, 3, 3)]
    )

    def gradient(x, w):
        return up.autograd.grad((layer(x, w) ** 3).sum(), x, create_graph=True)[0] + w.sum()

    assert up.gradcheck(gradient, (x, w))


def test_a_transposed_convolution_whose_outputs_hold_only_the_bias():
    x, weight, bias = (
        up.ones(*shape, requires_grad=True) for shape in [(1, 1, 1), (1, 1, 1), (1,)]
    )
    up.conv_transpose1d(x, weight, bias, 5, 2, 4).sum().backward()
    assert [t.grad.item() for t in (x, weight, bias)] == [0, 0, 1]


def filter_gradient_of(x, seed, pad):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwyx,nohw->ocyx", windows, seed.astype(float), optimize=True)


@pytest.mark.parametrize(
    ("shape", "outputs", "pad"),
    [((3, 33, 13, 18), 37, 1), ((2, 70, 12, 9), 81, 0), ((37, 32, 14, 15), 48, 2)],
)
@pytest.mark.parametrize("spoiled", [None, "input", "gradient"])
def test_the_gradient_of_wide_3_by_3_filters(shape, outputs, pad, spoiled, rng):
    """Winograd's method computes these, unless it meets an infinity."""
    x = 1 + rng.standard_normal(shape, np.float32)
    sizes = (size + 2 * pad - 2 for size in shape[2:])
    seed = rng.standard_normal((shape[0], outputs, *sizes), np.float32)
    if spoiled:
        (x if spoiled == "input" else seed)[-1, -2, -1, -1] = np.inf
    w = up.zeros(outputs, shape[1], 3, 3, requires_grad=True)
    F.conv2d(laid_out(x, rng), w, padding=pad).backward(laid_out(seed, rng))
    with np.errstate(invalid="ignore"):
        expected = filter_gradient_of(x, seed, pad)
    largest = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(w.grad.numpy(), expected, 0, 1e-5 * largest)
