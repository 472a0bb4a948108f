"""Files that a release wrote open, whole, in every later one."""

import numpy as np
import pytest

import acl
import upslope as up
from acl_support import Client, ok
from decoder_support import decoder, reference_logits, steps_of
from stored_models import (
    FOLDER,
    FOLDER_V2,
    branches,
    causal,
    composites,
    feed_of,
    images,
    layers,
    network,
    ramp,
    scalars,
    sequences,
    signals,
    variants,
)
from support import assert_close, assert_matches_onnxruntime, open_onnxruntime


@pytest.mark.parametrize(
    "source", [layers, scalars, sequences, network, causal, composites, images]
)
def test_float32_files(source, rng):
    model = up.Model(FOLDER / f"{source.__name__}.om")
    assert_matches_onnxruntime(source(), model, [feed_of(source(), rng)])


def test_signals(rng):
    model = up.Model(FOLDER_V2 / "signals.om")
    assert_matches_onnxruntime(signals(), model, [feed_of(signals(), rng)])


def test_a_decoder():
    """From decoder(bits=4)."""
    feeds = list(steps_of("GroupQueryAttention", [10, 1, 2]))
    session = up.Model(FOLDER_V2 / "decoder.om").session()
    for feed, expected in zip(feeds, reference_logits(decoder(bits=4), feeds), strict=True):
        assert_close(session.run(feed)[0], expected)


def test_variants():
    feeds = [{"x": ramp(n, 3, t)} for n in (1, 2) for t in (1, 4)]
    assert_matches_onnxruntime(variants(), up.Model(FOLDER_V2 / "variants.om"), feeds)


@pytest.mark.parametrize(("folder", "version"), [(FOLDER, 1), (FOLDER_V2, 2)])
def test_branches(folder, version):
    path = folder / "branches.om"
    assert path.read_bytes()[8] == version
    feeds = [{"x": ramp(2, 4) + shift} for shift in (-2, 1, 5)]
    assert_matches_onnxruntime(branches(), up.Model(path), feeds)


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [
        ("fp16", 2e-3),
        ("bf16", 2e-2),
        ("int8", 6e-2),
        ("int8-short-sums", 6e-2),
        ("int8-dynamic", 2e-2),
    ],
)
def test_each_precision(precision, tolerance, rng):
    feed = feed_of(network(), rng)
    (actual,) = up.Model(FOLDER / f"network-{precision}.om").run(feed)
    assert_close(actual, open_onnxruntime(network())(feed)[0], tolerance)


def test_bits_and_random_numbers():
    """From BitCast to int32, and RandomNormalLike with a mean of 3."""
    x = ramp(4000)
    bits, noise = up.Model(FOLDER / "bits.om").run({"x": x})
    np.testing.assert_array_equal(bits, x.view(np.int32))
    assert_close(np.array([noise.mean(), noise.std()]), [3.0, 1.0], 0.03)


def test_what_atc_adds(context, rng):
    """From network(), with gears of 1 and 2, and AIPP that scales RGB888 by 1/128."""
    client = Client(FOLDER / "network-atc.om")
    assert acl.get_soc_name() == "Ascend310P3"
    assert sorted(ok(acl.mdl.get_dynamic_batch(client.desc))["batch"]) == [1, 2]
    image = rng.integers(0, 256, (2, 6, 8, 3), np.uint8)
    (expected,) = open_onnxruntime(network())({"x": image.transpose(0, 3, 1, 2) / np.float32(128)})
    assert_close(up.Model(FOLDER / "network-atc.om").run({"x": image})[0], expected)
