"""Loops that run on one plan, and those that nearly can."""

import numpy as np
import onnx
import pytest
from onnx import helper

import upslope as up
from support import assert_close, assert_matches_onnxruntime, make_model, node

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL


def loop_model(nodes, results, width, rows=90):
    """The loop carries a and b, which start as x's first two rows. It runs at most n times."""
    inputs = [("i", INT64, []), ("on", BOOL, []), ("a", FLOAT, None), ("b", FLOAT, None)]
    body = helper.make_graph(
        nodes,
        "body",
        [helper.make_tensor_value_info(*each) for each in inputs],
        [helper.make_empty_tensor_value_info(name) for name in results.split()],
    )
    outputs = [f"y{k}" for k in range(len(results.split()) - 1)]
    outer = [
        node("Gather", "x zero", "first"),
        node("Gather", "x one", "second"),
        node("Loop", "n yes first second", " ".join(outputs), body=body),
    ]
    weights = {"zero": 0, "one": 1, "last": 70, "yes": True, "axes": [0], "flat": [-1]}
    return make_model(outer, {"x": (rows, width), "n": np.array(0)}, outputs, weights)


def same(source, name):
    return node("Identity", source, name)


STEP = [node("Gather", "x i", "row"), node("Add", "a row", "sum"), node("Tanh", "sum", "next")]
GOES_ON = same("on", "go")
BODIES = {
    "carried and stacked": ([*STEP, GOES_ON, same("next", "c"), same("next", "s")], "go next c s"),
    "shifted": ([*STEP, GOES_ON, same("a", "old"), same("b", "older")], "go next old older"),
    "swapped": ([GOES_ON, same("a", "c"), same("b", "d")], "go d c"),
    "inputs stacked": ([*STEP, GOES_ON, same("b", "c"), same("i", "s")], "go next c s row"),
    "ends early": (
        [*STEP, node("Less", "i last", "go"), same("sum", "s"), same("go", "t")],
        "go next sum s t",
    ),
    "slides": (
        [
            GOES_ON,
            node("Unsqueeze", "i axes", "start"),
            node("Add", "start one", "end"),
            node("Slice", "x start end axes", "part"),
            node("Reshape", "part flat", "row"),
            *STEP[1:],
        ],
        "go next sum part",
    ),
    "grows": ([*STEP, GOES_ON, node("Concat", "b next", "c", axis=0)], "go next c sum"),
}


# The wide slices fill several chunks of a stack whose length is not known.
@pytest.mark.parametrize("width", [3, 5000])
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", BODIES)
def test_bodies(name, optimize, width, open_model, rng):
    source = loop_model(*BODIES[name], width)
    x = rng.standard_normal((90, width), np.float32)
    feeds = [{"x": x, "n": np.array(n)} for n in (1, 2, 3, 90)]
    assert_matches_onnxruntime(source, open_model(source, optimize=optimize), feeds)


def test_a_loop_that_outruns_its_input_is_refused(open_model):
    model = open_model(loop_model(*BODIES["shifted"], width=3, rows=5))
    with pytest.raises(up.Error, match="index 5 is out of range for an axis of size 5"):
        model.run({"x": np.ones((5, 3), np.float32), "n": np.array(6)})


def test_outputs_share_no_memory(open_model, rng):
    model = open_model(loop_model(*BODIES["carried and stacked"], width=3))
    first, second, stacked = model.run({"x": rng.random((90, 3), np.float32), "n": np.array(4)})
    assert_close(first, stacked[-1], 0)
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(first, stacked)
