import numpy as np
import pytest

import upslope
from onnx_dense_networks import detector, unet
from onnx_networks import NETWORKS, Network
from support import (
    assert_close,
    assert_matches_onnxruntime,
    make_model,
    node,
    open_onnxruntime,
    operators_of,
)


def images(rng, *shape):
    return {"input": rng.standard_normal(shape, np.float32)}


@pytest.mark.parametrize("name", NETWORKS)
def test_one_file_serves_every_batch_and_image_size(name, open_model, rng):
    source = NETWORKS[name](Network())
    model, reference = open_model(source), open_onnxruntime(source)
    for shape in [(1, 3, 224, 224), (3, 3, 224, 224), (1, 3, 161, 193), (3, 3, 96, 64)]:
        feed = images(rng, *shape)
        assert_close(model.run(feed)[0], reference(feed)[0])


@pytest.mark.parametrize("name", NETWORKS)
def test_the_passes_keep_the_result(name, open_model, rng):
    source, feed = NETWORKS[name](Network()), images(rng, 2, 3, 64, 80)
    plain = open_model(source, optimize=False).run(feed)[0]
    assert_close(open_model(source).run(feed)[0], plain)


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 21])
@pytest.mark.parametrize("name", ["mobilenet_v2", "mobilenet_v3_small", "squeezenet1_1"])
def test_each_opset(name, opset, open_model, rng):
    source, feed = NETWORKS[name](Network(opset=opset)), images(rng, 1, 3, 70, 70)
    assert_close(open_model(source).run(feed)[0], open_onnxruntime(source)(feed)[0])


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small"])
def test_each_instruction_set(name, open_model, rng):
    source, feed = NETWORKS[name](Network()), images(rng, 1, 3, 64, 64)
    assert_close(open_model(source).run(feed)[0], open_onnxruntime(source)(feed)[0])


def test_resnet_is_left_with_only_fused_layers(compile_model):
    path = compile_model(NETWORKS["resnet18"](Network()))
    operators = operators_of(path)
    assert operators == {
        "conv": 3,
        "conv+relu": 9,
        "conv+add+relu": 8,
        "max_pool": 1,
        "mean": 1,
        "reshape": 1,
        "matmul": 1,
    }


def test_the_thread_count_does_not_change_the_bytes(compile_model, rng):
    path, feed = compile_model(NETWORKS["resnet18"](Network())), images(rng, 2, 3, 96, 96)
    one, many = (upslope.Model(path, threads=count).run(feed)[0] for count in (1, 8))
    assert one.tobytes() == many.tobytes()


@pytest.mark.parametrize("build", [detector, lambda net: detector(net, suppresses=True), unet])
def test_detectors_and_segmenters(build, open_model, rng):
    source = build(Network())
    feeds = [images(rng, *shape) for shape in ((1, 3, 64, 64), (2, 3, 96, 32), (1, 3, 128, 160))]
    assert_matches_onnxruntime(source, open_model(source), feeds)


def test_a_stacked_lstm(open_model, rng):
    def layer(source, name, width):
        shapes = {"w": (2, 128, width), "r": (2, 128, 32), "b": (2, 256)}
        weights.update(
            {name + k: rng.standard_normal(v, np.float32) / 5 for k, v in shapes.items()}
        )
        return [
            node(
                "LSTM",
                f"{source} {name}w {name}r {name}b",
                f"{name}y",
                hidden_size=32,
                direction="bidirectional",
            ),
            node("Transpose", f"{name}y", f"{name}t", perm=[0, 2, 1, 3]),
            node("Reshape", f"{name}t merged", name),
        ]

    weights = {"merged": [0, 0, -1]}
    source = make_model(
        layer("x", "a", 10) + layer("a", "y", 64), {"x": ["t", "n", 10]}, weights=weights
    )
    feeds = [
        {"x": rng.standard_normal((t, n, 10), np.float32)} for t, n in ((1, 1), (9, 3), (200, 2))
    ]
    assert_matches_onnxruntime(source, open_model(source), feeds)
