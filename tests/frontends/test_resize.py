"""Which pixel a nearest Resize takes, where its coordinate is a whole number or a half."""

import math
from fractions import Fraction

import numpy as np
import pytest

from support import make_model, node, open_onnxruntime

HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
}
PLACINGS = (
    "asymmetric",
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
    "half_pixel_symmetric",
)
# float32 goes wrong at each of these in some mode, but for the last three.
SIZES = [
    (26, 64), (14, 2), (14, 38), (38, 12), (26, 28), (7, 1), (7, 39), (7, 19), (28, 62), (30, 9),
    (3, 11), (14, 39), (33, 39), (5, 5), (1, 4), (8, 16),
]  # fmt: skip


def exact_pixels(placing, rounding, old, new, scale):
    def coordinate(i):
        centre = (i + HALF) / scale - HALF
        return {
            "asymmetric": i / scale,
            "half_pixel": centre,
            "pytorch_half_pixel": centre if new > 1 else 0,
            "align_corners": Fraction(i * (old - 1), max(new - 1, 1)),
            "tf_half_pixel_for_nn": centre + HALF,
            "half_pixel_symmetric": centre + old * HALF * (1 - new / (old * scale)),
        }[placing]

    pixels = [i if scale == 1 else ROUNDINGS[rounding](coordinate(i)) for i in range(new)]
    return np.clip(pixels, 0, old - 1)


def resize(placing, rounding, given, weights=None, **attributes):
    """Of the matrix x, by the sizes or the scales s."""
    step = node(
        "Resize", "x", coordinate_transformation_mode=placing, nearest_mode=rounding, **attributes
    )
    step.input.extend(["", "s"] if given.dtype == np.float32 else ["", "", "s"])
    inputs = {"x": ["h", "w"]} | ({} if weights else {"s": given})
    return make_model([step], inputs, weights=weights, opset=19)


def ramp(length):
    return np.arange(length, dtype=np.float32)[None]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("placing", PLACINGS)
def test_sizes_give_the_exact_pixel(open_model, placing, rounding):
    model = open_model(resize(placing, rounding, np.int64([1, 1])))
    for old, new in SIZES:
        (actual,) = model.run({"x": ramp(old), "s": np.int64([1, new])})
        expected = exact_pixels(placing, rounding, old, new, Fraction(new, old))
        np.testing.assert_array_equal(actual[0], expected, f"{old} to {new}")


@pytest.mark.parametrize(("old", "new"), [(26, 64), (16000, 44100)])
@pytest.mark.parametrize("is_fixed", [False, True])
def test_constant_sizes(open_model, old, new, is_fixed):
    sizes = np.int64([1, new])
    source = resize("asymmetric", "floor", sizes, {"s": sizes})
    model = open_model(source, shapes={"x": (1, old)} if is_fixed else None)
    np.testing.assert_array_equal(model.run({"x": ramp(old)})[0][0], np.arange(new) * old // new)


@pytest.mark.parametrize("placing", ["asymmetric", "half_pixel_symmetric"])
@pytest.mark.parametrize(("policy", "rows"), [("not_larger", 99), ("not_smaller", 2)])
def test_a_kept_aspect_ratio_is_exact_too(open_model, placing, policy, rows):
    sizes = np.int64([rows, 64])
    model = open_model(resize(placing, "floor", sizes, keep_aspect_ratio_policy=policy))
    x = np.arange(15 * 26, dtype=np.float32).reshape(15, 26)
    down, across = (
        exact_pixels(placing, "floor", old, new, Fraction(64, 26))
        for old, new in ((15, 37), (26, 64))
    )
    np.testing.assert_array_equal(model.run({"x": x, "s": sizes})[0], x[down][:, across])


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("placing", PLACINGS[:5])
def test_scales_give_onnxruntimes_pixel(open_model, placing, rounding):
    for scale in np.float32([2 / 7, 0.6, 1.2, 38 / 7, 3]):
        scales = np.float32([1, scale])
        source = resize(placing, rounding, scales, {"s": scales})
        model, peer = open_model(source), open_onnxruntime(source)
        for feed in ({"x": ramp(7)}, {"x": ramp(40)}):
            np.testing.assert_array_equal(model.run(feed)[0], peer(feed)[0], f"by {scale}")
