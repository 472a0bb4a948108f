"""Sequences and optionals, which the importer turns into tensors."""

import numpy as np
import onnx
import pytest
from onnx import helper

import upslope
import upslope.onnxruntime as ort
from support import assert_close, assert_matches_onnxruntime, make_model, node, open_onnxruntime

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
TENSOR = helper.make_tensor_type_proto(FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(TENSOR)
RNG = np.random.default_rng(0)
WEIGHTS = {"zero": 0, "one": 1, "two": 2, "last": -1, "yes": True, "axis0": [0], "axis1": [1]}
WEIGHTS |= {"lengths": [1, 0, 3], "nought": np.float32(0)}
FEEDS = [
    {"x": RNG.standard_normal((n, m, 4), np.float32), "k": np.array(k)}
    for n, m, k in ((3, 5, 1), (2, 2, -2), (6, 3, 0), (4, 7, -1))
]


def graph(nodes, inputs, outputs):
    def describe(types):
        return [helper.make_value_info(name, kind) for name, kind in types.items()]

    return helper.make_graph(nodes, "inner", describe(inputs), describe(outputs))


def appending(count, nodes, start="empty"):
    """A loop whose body turns the sequence `so_far` into `grown`. It gives `s`."""
    inputs = {"i": NUMBER, "on": FLAG, "so_far": SEQUENCE}
    body = graph([*nodes, node("Identity", "on", "on2")], inputs, {"on2": FLAG, "grown": SEQUENCE})
    return [
        node("SequenceEmpty", "", "empty"),
        node("Loop", f"{count} yes {start}", "s", body=body),
    ]


def sequence_branches(condition, output, first, second):
    then, otherwise = (graph(n, {}, {n[-1].output[0]: SEQUENCE}) for n in (first, second))
    return node("If", condition, output, then_branch=then, else_branch=otherwise)


ROWS = [node("Shape", "x", "shape"), node("Gather", "shape zero", "n")]
PREFIX = [node("Unsqueeze", "i axis0", "end"), node("Slice", "x axis0 end axis1", "item")]
APPEND = node("SequenceInsert", "so_far item", "grown")
PICK = node("SequenceAt", "s k")
MAP = graph([node("Add", "a b", "c")], {"a": TENSOR, "b": TENSOR}, {"c": TENSOR})
MAYBE = helper.make_optional_type_proto(TENSOR)
NUMBER, FLAG = (helper.make_tensor_type_proto(kind, []) for kind in (INT64, BOOL))
FILL = graph(
    [
        node("OptionalHasElement", "state", "has"),
        node(
            "If",
            "has",
            "value",
            then_branch=graph(
                [node("OptionalGetElement", "state", "old"), node("Tanh", "old", "new")],
                {},
                {"new": TENSOR},
            ),
            else_branch=graph([node("Neg", "x", "initial")], {}, {"initial": TENSOR}),
        ),
        node("Optional", "value", "filled"),
        node("Identity", "on", "on2"),
    ],
    {"i": NUMBER, "on": FLAG, "state": MAYBE},
    {"on2": FLAG, "filled": MAYBE},
)
GRAPHS = {
    "a listed split, picked by data": [node("SplitToSequence", "x lengths", "s", axis=2), PICK],
    "unbind of an open axis": [node("SplitToSequence", "x", "s", axis=1, keepdims=0), PICK],
    "unbind as PyTorch writes it": [node("SplitToSequence", "x one", "s", keepdims=0), PICK],
    "unbind by a length from data": [
        node("Sub", "k k", "nothing"),
        node("Add", "nothing one", "length"),
        node("SplitToSequence", "x length", "s", keepdims=0),
        PICK,
    ],
    "repeat_interleave as PyTorch writes it": [
        node("Shape", "x", "m", start=1, end=2),
        node("ConstantOfShape", "m", "ones", value=onnx.numpy_helper.from_array(np.array([1]))),
        node("CumSum", "ones zero", "counts"),
        node("SplitToSequence", "counts ones", "times"),
        node("SplitToSequence", "x ones", "columns", axis=1),
        *appending(
            "m",
            [
                node("SequenceAt", "times i", "count"),
                node("SequenceAt", "columns i", "column"),
                node("Concat", "count axis1", "sizes", axis=0),
                node("Expand", "column sizes", "item"),
                APPEND,
            ],
        ),
        node("ConcatFromSequence", "s", axis=1),
    ],
    "an open axis in ones, rejoined on another": [
        node("SplitToSequence", "x", "s", axis=1),
        node("ConcatFromSequence", "s", axis=-1),
    ],
    "chunks of an open axis": [
        node("SplitToSequence", "x two", "s", axis=1),
        node("SequenceAt", "s last"),
    ],
    "chunks mapped and rejoined": [
        node("SplitToSequence", "x two", "parts", axis=1),
        node("ReduceSum", "x", "total", keepdims=0),
        node("SequenceMap", "parts total", "s", body=MAP),
        node("ConcatFromSequence", "s", axis=1),
    ],
    "a listed map of two sequences": [
        node("SplitToSequence", "x lengths", "parts", axis=2),
        node("SequenceMap", "parts parts", "s", body=MAP),
        node("ConcatFromSequence", "s", axis=2),
    ],
    "edits at known places": [
        node("Neg", "x", "minus"),
        node("SequenceConstruct", "x minus x", "a"),
        node("SequenceErase", "a zero", "b"),
        node("SequenceInsert", "b minus last", "s"),
        node("ConcatFromSequence", "s", axis=-1, new_axis=1),
    ],
    "edits at places from data": [
        node("SplitToSequence", "x", "a"),
        node("SequenceErase", "a k", "b"),
        node("SequenceInsert", "b x last", "c"),
        node("SequenceErase", "c", "s"),
        node("ConcatFromSequence", "s", axis=0),
    ],
    "a length": [node("SplitToSequence", "x two", "s"), node("SequenceLength", "s")],
    "a loop that stacks": [
        *ROWS,
        *appending("n", [node("Gather", "x i", "item"), APPEND]),
        node("ConcatFromSequence", "s", axis=1, new_axis=1),
    ],
    "a loop of ragged items": [
        *ROWS,
        *appending("n", [*PREFIX, APPEND]),
        node("ConcatFromSequence", "s", axis=1),
    ],
    "a loop that reads what it has appended": [
        *ROWS,
        node("SequenceConstruct", "x", "start"),
        *appending(
            "n",
            [node("SequenceAt", "so_far last", "a"), node("Tanh", "a", "item"), APPEND],
            "start",
        ),
        PICK,
    ],
    "a loop that appends on some iterations": [
        *ROWS,
        *appending(
            "n",
            [
                node("Gather", "x i", "item"),
                node("Equal", "i one", "skips"),
                sequence_branches(
                    "skips",
                    "grown",
                    [node("Identity", "so_far", "same")],
                    [node("SequenceInsert", "so_far item", "more")],
                ),
            ],
        ),
        node("ConcatFromSequence", "s", axis=0),
    ],
    "branches of different lengths": [
        node("Less", "k zero", "c"),
        sequence_branches(
            "c", "s", [node("SequenceConstruct", "x x", "p")], [node("SequenceConstruct", "x", "q")]
        ),
        node("ConcatFromSequence", "s", axis=1),
    ],
    "an optional that a loop fills": [
        node("Optional", "", "nothing", type=TENSOR),
        node("Loop", "two yes nothing", "final", body=FILL),
        node("OptionalGetElement", "final"),
    ],
    "an optional": [node("Optional", "x", "held"), node("OptionalGetElement", "held")],
}


def model_of(nodes):
    return make_model(nodes, {"x": ["n", "m", 4], "k": np.array(0)}, weights=WEIGHTS)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("optimize", [True, False])
def test_inside_a_model(name, optimize, open_model):
    source = model_of(GRAPHS[name])
    assert_matches_onnxruntime(source, open_model(source, optimize=optimize), FEEDS)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("SplitToSequence", "x", "s"), PICK], "out of range"),
        ([node("SplitToSequence", "x", "a"), node("SequenceErase", "a k", "y")], "outside"),
        ([node("SplitToSequence", "x lengths", "y", axis=1)], "add up to axis 1"),
        ([node("SequenceConstruct", "x", "s"), node("SequenceAt", "s two")], "outside"),
        ([node("SequenceConstruct", "x", "s"), node("Relu", "s")], "must be a tensor"),
        ([node("SequenceConstruct", "x k", "y")], "cannot hold int64"),
        ([node("SequenceConstruct", "x nought", "s"), PICK], "one rank"),
        ([node("SequenceEmpty", "", "s"), node("ConcatFromSequence", "s", axis=0)], "empty"),
        ([node("Optional", "", "o", type=TENSOR), node("OptionalGetElement", "o")], "nothing"),
        (
            [*ROWS, *appending("n", [*PREFIX, APPEND]), node("ConcatFromSequence", "s", axis=0)],
            "differ along axis 1",
        ),
    ],
)
def test_errors(nodes, message, open_model):
    with pytest.raises(upslope.Error, match=message):
        open_model(model_of(nodes)).run({"x": np.ones((3, 5, 4), np.float32), "k": np.array(7)})


def test_sequences_as_inputs_and_outputs():
    nodes = [
        node("SequenceInsert", "items x", "longer"),
        node("SplitToSequence", "x two", "chunks", axis=1),
        node("OptionalHasElement", "maybe", "has"),
    ]
    source = make_model(nodes, {"x": ["n", "m"]}, ["has"], WEIGHTS)
    source.graph.input.append(helper.make_value_info("items", SEQUENCE))
    source.graph.input.append(
        helper.make_value_info("maybe", helper.make_optional_type_proto(TENSOR))
    )
    source.graph.output.extend(helper.make_value_info(n, SEQUENCE) for n in ("longer", "chunks"))
    session, reference = ort.InferenceSession(source.SerializeToString()), open_onnxruntime(source)
    for count in 2, 0, 3, 2:
        items = [RNG.standard_normal((2,) * rank, np.float32) for rank in range(count)]
        x = RNG.standard_normal((2, 3 + count), np.float32)
        feed = {"items": items, "x": x, "maybe": x if count else None}
        actual, expected = session.run(None, feed), reference(feed)
        assert actual[0] == expected[0]
        for got, wanted in zip(actual[1:], expected[1:], strict=True):
            for pair in zip(got, wanted, strict=True):
                assert_close(*pair, 0)
