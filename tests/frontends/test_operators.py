"""Attributes and sizes that ONNX's own cases leave out, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import upslope as up
from support import assert_close, assert_matches_onnxruntime, make_model, node

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def case(op, *constants, outputs="y", opset=20, axes=("n", 4, "h", "w"), **attributes):
    """The first input is x. A constant of None is an input that is left out."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    step = node(op, "x", outputs, **attributes)
    step.input.extend(names)
    weights = {name: value for name, value in zip(names, constants, strict=True) if name}
    model = make_model([step], {"x": list(axes)}, outputs.split(), weights, opset)
    return pytest.param(model, axes, id=f"{op}-{'-'.join(map(str, attributes.values()))}")


PLACINGS = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
CASES = [
    *(
        case(
            "Resize",
            None,
            np.float32([1, 1, *scales]),
            mode=mode,
            coordinate_transformation_mode=placing,
        )
        for mode, placing, scales in itertools.product(
            ("nearest", "linear", "cubic"), PLACINGS, ((2, 2), (0.7, 1.5))
        )
    ),
    *(
        case("Resize", None, None, ints(2, 4, 4, 13), axes=(2, 4, "h", "w"), nearest_mode=mode)
        for mode in ("floor", "ceil", "round_prefer_ceil")
    ),
    case("Resize", np.float32([1, 1, 2, 3]), opset=10, mode="linear"),
    case("Resize", np.float32([1, 1, 0.6, 1.7]), opset=10),
    case("Upsample", opset=7, scales=[1.0, 1.0, 2.0, 2.0]),
    case("ConvTranspose", normal(4, 3, 2, 2), normal(3), strides=[2, 2]),
    case(
        "ConvTranspose",
        normal(4, 3, 3, 4),
        normal(6),
        strides=[2, 3],
        pads=[1, 0, 0, 2],
        group=2,
        output_padding=[1, 2],
    ),
    case("ConvTranspose", normal(4, 1, 3, 3), normal(4), strides=[3, 1], dilations=[2, 3], group=4),
    case("ConvTranspose", normal(4, 2, 1, 1), normal(2), strides=[2, 2], output_padding=[1, 1]),
    case("ConvTranspose", normal(4, 2, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", normal(4, 2, 16), strides=[8], pads=[4, 4], axes=("n", 4, "w")),
    case(
        "MaxPool",
        outputs="y i",
        kernel_shape=[3, 2],
        strides=[2, 2],
        pads=[1, 1, 1, 0],
        ceil_mode=1,
    ),
    case("MaxPool", outputs="y i", kernel_shape=[2, 2], dilations=[2, 1], storage_order=1),
    *(case("Pad", ints(0, 0, 2, 1, 0, 0, 3, 4), mode=mode) for mode in ("edge", "reflect", "wrap")),
    case("Pad", ints(0, 0, -1, 2, 0, 0, 2, -1), mode="edge"),
    case("TopK", ints(3), outputs="y i", axis=2, largest=0),
    case("TopK", outputs="y i", opset=9, k=2),
    case("CumSum", np.int64(2), exclusive=1, reverse=1),
    case("Trilu", np.int64(-1), upper=0),
    case("Tile", ints(2, 1, 1, 3)),
    case("DepthToSpace", blocksize=2, mode="CRD"),
    case("InstanceNormalization", normal(4), normal(4)),
    case("GroupNormalization", normal(4), normal(4), num_groups=2, opset=21),
    case("LRN", size=3, alpha=0.3),
    case("LpPool", kernel_shape=[2, 3], p=3, pads=[1, 0, 0, 1]),
    case("Hardmax", opset=11, axis=2),
    case("Einsum", normal(4, 3), equation="nchw,cd->wdn"),
    case("Einsum", normal(4, 4), normal(4), equation="nc...,cc,d"),
    case("Slice", ints(-1, 1), ints(-(2**63), 2**63 - 1), ints(2, 3), ints(-2, 3)),
    *(
        case(
            "GridSample",
            0.9 * normal(2, 3, 4, 2),
            axes=(2, 4, "h", "w"),
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
        )
        for mode, padding, corners in itertools.product(
            ("linear", "nearest"), ("zeros", "border", "reflection"), (0, 1)
        )
    ),
    case(
        "RoiAlign",
        np.float32([[0, 1, 6, 4], [-3, 2, 2, 30]]),
        ints(0, 0),
        output_height=2,
        output_width=3,
    ),
    *(
        case(
            op,
            normal(2, 3 * gates, 4),
            normal(2, 3 * gates, 3),
            normal(2, 6 * gates),
            lengths,
            axes=("h", 2, 4),
            outputs="y state",
            hidden_size=3,
            direction="bidirectional",
            **attributes,
        )
        for lengths in (None, np.int32([5, 2]))
        for op, gates, attributes in (
            (
                "RNN",
                1,
                {
                    "activations": ["LeakyRelu", "HardSigmoid"],
                    "activation_alpha": [0.3, 0.1],
                    "activation_beta": [0.4],
                },
            ),
            ("GRU", 3, {"linear_before_reset": 1}),
            ("GRU", 3, {"clip": 0.7}),
            ("LSTM", 4, {"clip": 0.7}),
            ("LSTM", 4, {"input_forget": 1}),
        )
    ),
]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("model", "axes"), CASES)
def test_one_file_serves_several_sizes(model, axes, optimize, open_model):
    feeds = [
        {"x": normal(*(sizes.get(axis, axis) for axis in axes))}
        for sizes in ({"n": 1, "h": 5, "w": 8}, {"n": 2, "h": 9, "w": 7})
    ]
    assert_matches_onnxruntime(model, open_model(model, optimize=optimize), feeds)


def test_int64_is_exact(open_model):
    nodes = [
        node("Add", "x big", "sum"),
        node("CumSum", "sum axis", "running"),
        node("TopK", "running k", "y i"),
        node("Div", "y three", "third"),
    ]
    weights = {"big": 2**60 + 1, "axis": 0, "k": [2], "three": 3}
    x = ints(1, -3, 2)
    y, third = open_model(make_model(nodes, {"x": x}, ["y", "third"], weights)).run({"x": x})
    assert y.tolist() == [3 * 2**60 + 3, 2**61]
    assert third.tolist() == [2**60 + 1, 2**61 // 3]


def test_random_numbers_differ_between_runs_unless_seeded(open_model):
    nodes = [
        node("RandomNormalLike", "x", mean=3.0, scale=2.0),
        node("RandomUniform", "", "u", shape=[50], seed=1.0, low=4.0, high=5.0),
    ]
    model, feed = open_model(make_model(nodes, {"x": ["n"]}, ["y", "u"])), {"x": normal(20000)}
    (first, seeded), (second, again) = model.run(feed), model.run(feed)
    np.testing.assert_allclose([first.mean(), first.std()], [3, 2], atol=0.1)
    assert not np.array_equal(first, second)
    assert np.array_equal(seeded, again)
    assert 4 <= seeded.min() < seeded.max() <= 5


def test_a_window_that_is_mostly_padding(open_model, rng):
    x = rng.standard_normal((1, 3, 32, 32), np.float32)
    pool = node("MaxPool", "x", kernel_shape=[4001, 65535], auto_pad="SAME_LOWER")
    (actual,) = open_model(make_model([pool], {"x": x})).run({"x": x})
    np.testing.assert_array_equal(actual, np.broadcast_to(x.max((2, 3), keepdims=True), x.shape))


def test_a_split_of_an_open_axis_must_cover_it(open_model):
    split = node("Split", "x lengths", "a b")
    model = open_model(make_model([split], {"x": ["n"]}, "ab", {"lengths": [1, 1]}))
    assert [part.tolist() for part in model.run({"x": np.float32([4, 5])})] == [[4], [5]]
    with pytest.raises(up.Error, match="3 elements are not 2"):
        model.run({"x": np.float32([4, 5, 6])})


def test_a_split_by_many_lengths_that_are_data(open_model, rng):
    lengths = rng.integers(0, 4, 100)
    names = [f"part{i}" for i in range(len(lengths))]
    feed = {"x": normal(2, lengths.sum()), "lengths": lengths}
    model = open_model(
        make_model([node("Split", "x lengths", " ".join(names), axis=1)], feed, names)
    )
    expected = np.split(feed["x"], lengths.cumsum()[:-1], 1)
    for actual, wanted in zip(model.run(feed), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("seed", range(20))
def test_col2im(seed, open_model):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 4)
    window, strides, dilations = (rng.integers(1, top, rank) for top in (5, 4, 2 + (seed % 5 == 0)))
    pads = rng.integers(0, 3, (2, rank))
    reach = (window - 1) * dilations + 1
    image = reach + rng.integers(0, 6, rank)
    count = ((image + pads.sum(0) - reach) // strides + 1).prod()
    feed = {"x": rng.standard_normal((1, 2 * window.prod(), count), np.float32)}
    sliding = {
        "strides": strides.tolist(),
        "dilations": dilations.tolist(),
        "pads": pads.ravel().tolist(),
    }
    source = make_model(
        [node("Col2Im", "x image window", **sliding)],
        feed,
        weights={"image": image, "window": window},
    )
    # ONNX Runtime departs from the reference for dilated windows of three axes.
    assert_close(open_model(source).run(feed)[0], ReferenceEvaluator(source).run(None, feed)[0])


def test_the_exported_phase_of_a_short_stft_is_that_of_atan2(open_model):
    """A constant signal has bins whose imaginary part, or both parts, can come out as exactly 0."""
    x = np.linspace(-0.1, 0.1, 50, dtype=np.float32)[:, None].repeat(20, 1)
    weights = {"step": np.int64(5), "window": np.hanning(21)[:20].astype(np.float32)}
    source = make_model([node("STFT", "x step window")], {"x": x}, weights=weights)
    real, imaginary = open_model(source).run({"x": x})[0][:, 0].T
    with np.errstate(divide="ignore"):
        phase = np.arctan(imaginary / real) + (real < 0) * np.where(imaginary > 0, np.pi, -np.pi)
    assert np.isfinite(phase).all()
    np.testing.assert_allclose(phase[0], np.arctan2(0, x[:, 0]), atol=1e-6)
