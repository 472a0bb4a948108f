"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import pytest

from support import assert_matches_onnxruntime, make_model, node

LAYERS = {
    "RNN": ("RNN", 1, {}),
    "GRU": ("GRU", 3, {}),
    "GRU, linear before reset": ("GRU", 3, {"linear_before_reset": 1}),
    "LSTM": ("LSTM", 4, {}),
}
HIDDEN, WIDTH = 19, 5


def layer_model(name, rng, inputs, **constants):
    op, gates, attributes = LAYERS[name]
    shapes = {
        "w": (gates * HIDDEN, WIDTH),
        "r": (gates * HIDDEN, HIDDEN),
        "b": (2 * gates * HIDDEN,),
    }
    weights = {k: rng.standard_normal((2, *shape), np.float32) / 4 for k, shape in shapes.items()}
    names = "x w r b" + (" lengths" if "lengths" in inputs | constants else "")
    outputs = "y h c" if op == "LSTM" else "y h"
    layer = node(op, names, outputs, hidden_size=HIDDEN, direction="bidirectional", **attributes)
    return make_model([layer], inputs, outputs.split(), weights | constants)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (7, 1), (7, 9), ("time", "batch")])
@pytest.mark.parametrize("name", LAYERS)
def test_whole_sequences(name, shape, open_model, rng):
    source = layer_model(name, rng, {"x": (*shape, WIDTH)})
    shapes = [(1, 2), (6, 1)] if "time" in shape else [shape]
    feeds = [{"x": rng.standard_normal((*sizes, WIDTH), np.float32)} for sizes in shapes]
    assert_matches_onnxruntime(source, open_model(source), feeds)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("lengths", [[4], [1], [7, 7], [3, 3], [2, 5, 0], [7, 1], [0, 0]], ids=str)
@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_sequences_that_end_early(name, lengths, is_fed, open_model, rng):
    feed = {"x": rng.standard_normal((7, len(lengths), WIDTH), np.float32)}
    given = {"lengths": np.array(lengths, np.int32)}
    if is_fed:
        feed |= given
    source = layer_model(name, rng, feed, **({} if is_fed else given))
    assert_matches_onnxruntime(source, open_model(source), [feed])


def test_lengths_with_open_sizes(open_model, rng):
    inputs = {"x": ("time", "batch", WIDTH), "lengths": np.zeros(1, np.int32)}
    source = layer_model("LSTM", rng, inputs)
    source.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "batch"
    feeds = [
        {"x": rng.random((time, len(ends), WIDTH), np.float32), "lengths": np.int32(ends)}
        for time, ends in ((5, [2, 4]), (3, [3]), (6, [1, 6, 2]))
    ]
    assert_matches_onnxruntime(source, open_model(source), feeds)
