"""Convolutions over large images, which run depth first."""

import json

import numpy as np
import pytest

import upslope
from support import assert_close, make_model, node, open_onnxruntime, run_cli

pytestmark = pytest.mark.usefixtures("simd")


def random_layer(rng, channels):
    """The shape of its filters, and its attributes."""
    is_depthwise = rng.random() < 0.5
    height, width = rng.choice([1, 2, 3, 3, 3, 5], 2) if is_depthwise else rng.choice([1, 2], 2)
    width = height if rng.random() < 0.6 else width
    stride = int(rng.choice([1, 1, 1, 2, 3]))
    options = {"strides": [stride, min(stride, 2)], "pads": rng.integers(0, 4, 4).tolist()}
    options["dilations"] = [int(rng.choice([1, 1, 1, 2])), 1]
    if is_depthwise:
        return (channels, 1, height, width), options | {"group": channels}
    return (int(rng.choice([16, 20, 24, 48, 80])), channels, height, width), options


def random_network(rng, batch):
    channels, nodes, weights = int(rng.choice([3, 16, 24])), [], {}
    x = rng.standard_normal((batch, channels, rng.integers(150, 200), 131), np.float32)
    for i in range(4):
        shape, options = random_layer(rng, channels)
        weights[f"w{i}"] = rng.standard_normal(shape, np.float32) / np.prod(shape[1:]).item() ** 0.5
        weights[f"b{i}"] = rng.standard_normal(channels := shape[0], np.float32)
        nodes.append(node("Conv", f"v{i} w{i} b{i}", f"c{i}", **options))
        nodes.append(node(rng.choice(["Relu", "HardSwish", "Identity"]), f"c{i}", f"v{i + 1}"))
    return x, nodes, weights


@pytest.mark.parametrize("seed", range(10))
def test_a_chain_gives_the_bytes_of_its_layers(seed, open_model):
    x, nodes, weights = random_network(np.random.default_rng(seed), batch=1 + seed % 2)
    source = make_model(nodes, {"v0": x}, ["v4"], weights)
    (result,) = open_model(source).run({"v0": x})
    assert_close(result, open_onnxruntime(source)({"v0": x})[0], 1e-5)
    assert open_model(source, threads=1).run({"v0": x})[0].tobytes() == result.tobytes()
    # A result that has another reader ends a chain.
    apart = open_model(make_model(nodes, {"v0": x}, ["v4", "v1", "v2", "v3"], weights))
    assert apart.run({"v0": x})[0].tobytes() == result.tobytes()


def test_an_inverted_residual_is_one_step(compile_model, rng):
    shapes = {"w0": (16, 3, 1, 1), "w1": (96, 16, 1, 1), "w2": (96, 1, 3, 3), "w3": (16, 96, 1, 1)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    nodes = [
        node("Conv", "x w0", "input"),
        node("Conv", "input w1", "wide", name="expand"),
        node("Conv", "wide w2", "filtered", name="filter", group=96, pads=[1] * 4),
        node("Conv", "filtered w3", "narrow", name="project"),
        node("Add", "narrow input"),
    ]
    x = rng.standard_normal((1, 3, 150, 90), np.float32)
    source = make_model(nodes, {"x": x}, weights=weights)
    path = compile_model(source)
    assert_close(upslope.Model(path).run({"x": x})[0], open_onnxruntime(source)({"x": x})[0], 1e-5)
    report = run_cli("bench", path, "--threads=1", "--runs=1", "--profile", "--json").stdout
    assert "expand, filter, project" in [layer["name"] for layer in json.loads(report)["layers"]]
