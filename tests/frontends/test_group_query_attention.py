"""ONNX Runtime's GroupQueryAttention, against ONNX Runtime."""

import numpy as np
import pytest

import upslope as up
from decoder_support import contrib, contrib_model
from support import assert_close, open_onnxruntime

ORDER = ["q", "k", "v", "past_k", "past_v", "last", "total", "cos", "sin", "positions", "bias"]
ROTARY = {"do_rotary": 1}


def case(lengths, count, past=None, heads=(6, 2), width=16, pairs=0, extra=(), **attributes):
    """A model and its feed. By default the past is as long as the longest sequence needs."""
    rng = np.random.default_rng(0)
    batch, total = len(lengths), max(*lengths, count)
    past = total - count if past is None else past
    shapes = {name: (batch, count, heads[name != "q"] * width) for name in "qkv"}
    if "packed" in extra:
        shapes = {"q": (batch, count, (heads[0] + 2 * heads[1]) * width)}
    shapes |= dict.fromkeys(["past_k", "past_v"], (batch, heads[1], past, width))
    if "bias" in extra:
        shapes["bias"] = (batch, 1, count, total)
    feed = {name: rng.standard_normal(shape, "f") for name, shape in shapes.items()}
    feed |= {"last": np.int32(lengths) - 1, "total": np.array(total, np.int32)}
    if attributes.get("do_rotary"):
        angles = rng.uniform(0, 6, (total + 9, pairs or width // 2)).astype("f")
        feed |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    if "positions" in extra:
        feed["positions"] = rng.integers(0, 9, (batch, count))
    inputs = " ".join(name if name in feed else "_" for name in ORDER)
    attributes |= {"num_heads": heads[0], "kv_num_heads": heads[1]}
    nodes = [contrib("GroupQueryAttention", inputs, "y keys values", **attributes)]
    return contrib_model(nodes, feed, ["y", "keys", "values"]), feed


CASES = {
    "a token": case([9], 1, extra=["packed"], **ROTARY),
    "a prompt": case([150], 150, **ROTARY),
    "a few tokens": case([300], 5, heads=(4, 4)),
    "many tokens": case([290], 70, heads=(5, 1), width=40),
    "tokens of unequal sequences": case([260, 3, 129], 1, **ROTARY),
    "padded prompts": case([70, 2, 33], 70, **ROTARY),
    "short padded prompts": case([4, 2], 4, extra=["packed"]),
    "room to spare": case([131, 7], 1, past=300, width=72),
    "a window, one token": case([400, 20], 1, local_window_size=130),
    "a window, a few": case([131], 4, local_window_size=3),
    "a window, many": case([300], 200, local_window_size=37),
    "a window's own buffer": case([6], 1, past=8, local_window_size=4, sliding_window_cache=1),
    "interleaved": case([9], 3, rotary_interleaved=1, **ROTARY),
    "partly rotated": case([9], 1, width=48, pairs=8, **ROTARY),
    "positions of a token": case([9, 4], 1, extra=["positions"], **ROTARY),
    "positions of a prompt": case([5, 5], 5, extra=["positions"], **ROTARY),
    "a cap and a scale": case([40], 20, softcap=1.5, scale=0.4),
    "a bias, a few": case([140], 2, past=200, extra=["bias"]),
    "a bias, many": case([140], 30, extra=["bias"]),
    "not causal": case([20], 20, causal=0),
}


def assert_equal_where_defined(actual, expected, feed, tolerance=1e-5):
    for sequence, last in enumerate(feed["last"]):
        assert_close(actual[0][sequence, : last + 1], expected[0][sequence, : last + 1], tolerance)
        for own, other in zip(actual[1:], expected[1:], strict=True):
            assert own.shape == other.shape
            assert_close(own[sequence, :, : last + 1], other[sequence, :, : last + 1], tolerance)
    assert np.isfinite(actual[0]).all()


@pytest.mark.parametrize("name", CASES)
def test_cases(simd, open_model, name):
    source, feed = CASES[name]
    assert_equal_where_defined(open_model(source).run(feed), open_onnxruntime(source)(feed), feed)


@pytest.mark.parametrize("name", ["tokens of unequal sequences", "many tokens"])
def test_threads_change_no_bit(open_model, name):
    source, feed = CASES[name]
    one, two = (open_model(source, threads=threads).run(feed)[0] for threads in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_what_lies_past_a_length_has_no_effect(open_model):
    source, feed = CASES["room to spare"]
    spoiled = {name: feed[name].copy() for name in ("past_k", "past_v")}
    for past in spoiled.values():
        past[0, :, 130:] = past[1, :, 6:] = np.nan
    model = open_model(source)
    np.testing.assert_array_equal(model.run(feed | spoiled)[0], model.run(feed)[0])


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("room to spare", {"last": [300, 0]}, "needs 301 positions, but the cache has 300"),
        ("room to spare", {"last": [5, -1]}, "the length 0"),
        ("room to spare", {"last": [2**31 - 1, 0]}, "needs 2147483648 positions"),
        ("a few tokens", {"last": [349], "total": 350}, "its past has only 295"),
        ("a few tokens", {"total": -1}, "negative"),
        ("a token", {"last": [18], "total": 19}, "position 18 is outside the rotary table"),
        ("positions of a token", {"positions": [[0], [-1]]}, "position -1 is outside"),
    ],
)
def test_wrong_lengths(open_model, name, changes, message):
    source, feed = CASES[name]
    changes = {key: np.array(value, feed[key].dtype) for key, value in changes.items()}
    with pytest.raises(up.Error, match=message):
        open_model(source).run(feed | changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": (5, 2)}, "multiple of kv_num_heads"),
        ({"smooth_softmax": 1}, "smooth_softmax"),
        ({"k_quant_type": "PER_TENSOR"}, "quantized cache"),
        ({"pairs": 9} | ROTARY, "do not fit heads"),
    ],
)
def test_refusals(open_model, options, message):
    with pytest.raises(up.Error, match=message):
        open_model(case([4], 1, **options)[0])
