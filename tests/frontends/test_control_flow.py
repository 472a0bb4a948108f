"""Subgraphs, functions, and sizes that depend on data."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import upslope
from ops.test_custom import op_file  # noqa: F401
from support import (
    assert_close,
    assert_matches_onnxruntime,
    make_model,
    node,
    open_onnxruntime,
    run_cli,
)

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
RNG = np.random.default_rng(0)
WEIGHTS = {
    "w": RNG.standard_normal((12, 12), np.float32) / 4,
    "zero": np.float32(0),
    "limit": np.float32(40),
    "first": [0],
    "one": [1],
    "three": 3,
    "five": 5,
    "yes": True,
    "rest": [-1, 12],
}
FEEDS = [
    {"x": RNG.standard_normal((n, 12), np.float32) + shift}
    for n, shift in ((3, 1), (1, -9), (5, 0), (2, 3))
]


def graph(nodes, outputs, **inputs):
    def describe(name):
        return helper.make_tensor_value_info(
            name, inputs[name], None if inputs[name] == FLOAT else []
        )

    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    return helper.make_graph(nodes, "inner", list(map(describe, inputs)), results)


def loop(inputs, outputs, nodes, results, *carried):
    body = graph(nodes, results, i=INT64, on=BOOL, **dict.fromkeys(carried, FLOAT))
    return node("Loop", inputs, outputs, body=body)


def branch(condition, output, first, second):
    then, otherwise = (graph(nodes, nodes[-1].output[0]) for nodes in (first, second))
    return node("If", condition, output, then_branch=then, else_branch=otherwise)


IS_POSITIVE = [node("ReduceSum", "x", "total", keepdims=0), node("Greater", "total zero", "c")]
KEPT = [node("Greater", "x zero", "mask"), node("NonZero", "mask", "at")]
GRAPHS = {
    "branches of different sizes": [
        *IS_POSITIVE,
        branch("c", "y", [node("MatMul", "x w", "p")], [node("Concat", "x x", "j", axis=0)]),
    ],
    "branches that compute nothing": [
        *IS_POSITIVE,
        branch("c", "y", [node("Identity", "x", "p")], [node("Identity", "w", "q")]),
    ],
    "branches that capture different values": [
        *IS_POSITIVE,
        node("Exp", "x", "e"),
        node("Neg", "x", "minus"),
        branch("c", "y", [node("Sub", "e x", "p")], [node("Sum", "minus total e", "q")]),
    ],
    "a branch with several outputs": [
        *IS_POSITIVE,
        node(
            "If",
            "c",
            "a b unused",
            then_branch=graph(
                [node("Neg", "x", "p"), node("Identity", "p", "p2"), node("Abs", "x", "p3")],
                "p p2 p3",
            ),
            else_branch=graph(
                [node("Abs", "w", "q"), node("Identity", "x", "q2"), node("Abs", "w", "q3")],
                "q q2 q3",
            ),
        ),
        node("Concat", "a b", axis=0),
    ],
    "a branch whose size depends on data": [
        *IS_POSITIVE,
        branch("c", "found", KEPT, [node("NonZero", "x", "q")]),
        node("Concat", "found found", axis=1),
    ],
    "only a branch's sizes are used": [
        *IS_POSITIVE,
        branch("c", "chosen", [node("Neg", "x", "p")], [node("Neg", "w", "q")]),
        node("Shape", "chosen"),
    ],
    "a branch and a loop in branches": [
        *IS_POSITIVE,
        node("Greater", "total limit", "large"),
        branch(
            "large",
            "y",
            [loop("three yes x", "grown", [node("Concat", "v x", "next", axis=0)], "on next", "v")],
            [branch("c", "inner", [node("MatMul", "x w", "p")], [node("Neg", "w", "q")])],
        ),
    ],
    "a branch changes the size of a loop's value": [
        loop(
            "three yes x",
            "y",
            [
                node("ReduceL1", "v", "s", keepdims=0),
                node("Less", "s limit", "small"),
                branch(
                    "small", "next", [node("Concat", "v w", "j", axis=0)], [node("Neg", "v", "q")]
                ),
            ],
            "on next",
            "v",
        ),
    ],
    "a loop that stacks what it was handed": [
        loop(
            "three yes x",
            "last y",
            [node("Add", "v x", "next"), node("Identity", "v", "before")],
            "on next before",
            "v",
        )
    ],
    "a branch that would fail is not run": [
        node("Size", "x", "size"),
        node("Less", "size three", "c"),
        branch(
            "c",
            "y",
            [node("Gather", "x size", "g")],
            [node("ReduceSum", "x first", "r", keepdims=0)],
        ),
    ],
    "a loop whose value grows": [
        loop(
            "three yes x",
            "y",
            [node("MatMul", "v w", "p"), node("Concat", "v p", "next", axis=0)],
            "on next",
            "v",
        )
    ],
    "a loop that only appends": [
        loop(
            "three yes x x",
            "y last",
            [
                node("MatMul", "u w", "p"),
                node("Concat", "v p u", "longer", axis=1),
                node("Concat", "longer x", "next", axis=1),
            ],
            "on next p",
            "v",
            "u",
        )
    ],
    "a loop that appends ragged pieces": [
        node("Size", "x", "size"),
        node("Mod", "size five", "trips"),
        loop(
            "trips yes x",
            "y",
            [
                node("Unsqueeze", "i first", "end"),
                node("Slice", "w first end", "piece"),
                node("Concat", "v piece", "next", axis=0),
            ],
            "on next",
            "v",
        ),
    ],
    "a loop that appends its own length": [
        loop(
            "three yes x",
            "y",
            [
                node("Size", "v", "size"),
                node("CastLike", "size x", "factor"),
                node("Mul", "x factor", "piece"),
                node("Concat", "v piece", "next", axis=0),
            ],
            "on next",
            "v",
        )
    ],
    "a sum that starts as a scalar": [
        node("Size", "x", "size"),
        node("Mod", "size five", "trips"),
        loop(
            "trips yes zero",
            "y",
            [node("CastLike", "i x", "f"), node("Sum", "v x f", "next")],
            "on next",
            "v",
        ),
    ],
    "stacks of a loop whose state gains axes": [
        loop(
            "three yes zero",
            "last y",
            [node("Add", "v x", "next"), node("Tanh", "next", "t")],
            "on next t",
            "v",
        ),
    ],
    "a bound that is sliced from data": [
        node("Shape", "x", "shape"),
        node("ArgMax", "shape", "at"),
        node("Add", "at one", "after"),
        node("Slice", "shape at after", "end"),
        node("Slice", "w one end", "y"),
    ],
    "a loop that ends by its condition": [
        node("Size", "x", "most"),
        loop(
            "most yes x",
            "last y",
            [
                node("Add", "v v", "next"),
                node("ReduceL1", "next", "s", keepdims=0),
                node("Less", "s limit", "go"),
            ],
            "go next s",
            "v",
        ),
    ],
    "slices by the iteration": [
        loop(
            "three yes x",
            "y",
            [
                node("Unsqueeze", "i first", "from"),
                node("Add", "from one", "to"),
                node("Slice", "x from to one", "column"),
                node("Add", "v column", "next"),
            ],
            "on next",
            "v",
        )
    ],
    "a branch in a loop reads the outermost graph": [
        *IS_POSITIVE,
        loop(
            "three yes x",
            "y",
            [branch("c", "next", [node("MatMul", "v w", "p")], [node("Sub", "v x", "d")])],
            "on next",
            "v",
        ),
    ],
    "only a loop's sizes are used": [
        loop("three yes x", "grown", [node("Concat", "v v", "next", axis=0)], "on next", "v"),
        node("Shape", "grown"),
    ],
    "selected, then computed on": [
        *KEPT,
        node("Transpose", "at", "t"),
        node("GatherND", "x t", "g"),
        node("Exp", "g"),
    ],
    "rows by a mask, into a product": [
        node("ReduceMean", "x one", "m", keepdims=0),
        node("Greater", "m zero", "c"),
        node("Compress", "x c", "rows", axis=0),
        node("MatMul", "rows w"),
    ],
    "as many as were found": [
        *KEPT,
        node("Shape", "at", "k", start=1),
        node("Cast", "k", "kf", to=FLOAT),
        node("Sqrt", "kf", "root"),
        node("Cast", "root", "side", to=INT64),
        node("Concat", "side one", "shape", axis=0),
        node("Expand", "limit shape"),
    ],
    "sizes through floats": [
        node("Shape", "x", "s"),
        node("Cast", "s", "f", to=FLOAT),
        node("Add", "f f", "twice"),
        node("Cast", "twice", "t", to=INT64),
        node("ConstantOfShape", "t"),
    ],
}


def model_named(name):
    return make_model(GRAPHS[name], {"x": ["n", 12]}, weights=WEIGHTS)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", GRAPHS)
def test_matches_onnxruntime(name, optimize, open_model):
    source = model_named(name)
    assert_matches_onnxruntime(source, open_model(source, optimize=optimize), FEEDS + FEEDS)


def test_a_size_on_which_the_branches_agree_stays_known(open_model):
    (output,) = open_model(model_named("branches that capture different values")).outputs
    assert list(output.shape) == ["n", 12]


def test_a_profile_shows_only_the_branch_that_ran(compile_model):
    choice = branch("c", "y", [node("Neg", "x", "p")], [node("Abs", "x", "q", name="taken")])
    path = compile_model(make_model([choice], {"x": [3], "c": np.array(False)}))
    report = json.loads(run_cli("bench", path, "--profile", "--runs=1", "--json").stdout)
    assert [layer["name"] for layer in report["layers"]] == ["taken"]


def test_custom_operators_run_in_both_branches(op_file, compile_model):  # noqa: F811
    betas = {True: 1.0, False: 3.0}
    sides = ([node("Swish", "x", f"s{b}", domain="com.example", beta=b)] for b in betas.values())
    x = FEEDS[0]["x"]
    source = make_model([branch("c", "y", *sides)], {"x": x, "c": np.array(True)})
    source.opset_import.append(helper.make_opsetid("com.example", 1))
    model = upslope.Model(compile_model(source, op_file=op_file), op_file=op_file)
    for condition, beta in betas.items():
        assert_close(model.run({"x": x, "c": np.array(condition)})[0], x / (1 + np.exp(-beta * x)))


@pytest.mark.parametrize("optimize", [True, False])
def test_a_weight_that_several_bodies_use_is_stored_once(optimize, compile_model):
    weight = RNG.standard_normal((256, 256), np.float32)
    repeat = loop("three yes x", "repeated", [node("MatMul", "v big", "next")], "on next", "v")
    nodes = [*IS_POSITIVE, branch("c", "y", [node("MatMul", "x big", "p")], [repeat])]
    source = make_model(nodes, {"x": [2, 256]}, weights=WEIGHTS | {"big": weight})
    assert compile_model(source, optimize=optimize).stat().st_size < 1.1 * weight.nbytes


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_weights_are_quantized(op, gates, direction, compile_model, rng):
    shape = (1 if direction == "forward" else 2, gates * 192, 192)
    weights = {name: rng.standard_normal(shape, np.float32) / 20 for name in ("w", "r")}
    layer = node(op, "x w r", hidden_size=192, direction=direction)
    source = make_model([layer], {"x": [3, 1, 192]}, weights=weights)
    path = compile_model(source, precision="int8-dynamic")
    assert path.stat().st_size < 0.35 * 2 * weights["w"].nbytes
    feed = {"x": rng.standard_normal((3, 1, 192), np.float32)}
    assert_close(upslope.Model(path).run(feed)[0], open_onnxruntime(source)(feed)[0], 0.05)


def test_sizes_that_are_worked_out_again_in_each_layer_stay_short(open_model):
    nodes = [node("Identity", "x", "v0")]
    for i in range(40):
        nodes += [
            node("Shape", f"v{i}", f"s{i}", end=1),
            node("Slice", f"v{i} first s{i}", f"cut{i}"),
            node("Pad", f"cut{i} pads", f"padded{i}"),
            node("Slice", f"padded{i} one s{i}", f"moved{i}"),
            node("Concat", f"moved{i} row", f"joined{i}", axis=0),
            node("Add", f"joined{i} v{i}", f"v{i + 1}"),
        ]
    weights = WEIGHTS | {"pads": [1, 0, 0, 0], "row": WEIGHTS["w"][:1]}
    source = make_model(nodes, {"x": ["n", 12]}, ["v40"], weights)
    assert_matches_onnxruntime(source, open_model(source), FEEDS)


def with_functions(nodes, **functions):
    model = make_model(nodes, {"x": ["n", 12]})
    model.opset_import.append(helper.make_opsetid("local", 1))
    for name, body in functions.items():
        model.functions.append(
            helper.make_function("local", name, ["a"], ["b"], body, model.opset_import, ["slope"])
        )
    return model


def test_functions_nest_and_pass_attributes_on(open_model):
    def referring(step, name):
        step.attribute.add(name=name, ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
        return step

    source = with_functions(
        [node("Outer", "x", "t", domain="local", slope=0.5), node("Outer", "t", domain="local")],
        Inner=[referring(node("LeakyRelu", "a", "b"), "alpha")],
        Outer=[
            referring(node("Inner", "a", "t", domain="local"), "slope"),
            node("Add", "t a", "b"),
        ],
    )
    x = FEEDS[2]["x"]
    expected = np.where(x > 0, 4 * x, 1.5 * 1.01 * x)
    np.testing.assert_allclose(open_model(source).run({"x": x})[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            with_functions(
                [node("Me", "x", domain="local")], Me=[node("Me", "a", "b", domain="local")]
            ),
            "calls itself",
        ),
        (
            make_model(
                [*IS_POSITIVE, branch("c", "y", [node("Odd", "x", "p")], [node("Neg", "x", "q")])],
                {"x": [2]},
                weights=WEIGHTS,
            ),
            "Odd",
        ),
        (
            make_model(
                [*IS_POSITIVE, branch("c", "y", [node("Neg", "y", "p")], [node("Neg", "x", "q")])],
                {"x": [2]},
                weights=WEIGHTS,
            ),
            "cycle",
        ),
    ],
)
def test_refusals(source, words, compile_model):
    with pytest.raises(upslope.Error, match=words):
        compile_model(source)


@pytest.mark.parametrize(
    "op", ["Gather", "GatherElements", "GatherND", "Reshape", "Expand", "TopK", "Tile", "CumSum"]
)
@pytest.mark.parametrize("value", [-7, 2**62])
def test_a_wild_index_or_size_is_an_error(op, value, open_model):
    feed = {"x": np.zeros(3, np.float32), "i": np.array([value])}
    model = open_model(make_model([node(op, "x i", name="culprit")], feed))
    with pytest.raises(upslope.Error, match="culprit"):
        model.run(feed)


@pytest.mark.parametrize("trips", ["", "three"])
@pytest.mark.parametrize("counter_shape", [[], [1]])
def test_a_loop_with_no_condition_input_ends_by_its_body(trips, counter_shape, open_model):
    steps = [
        node("Add", "v v", "next"),
        node("ReduceL1", "next", "s", keepdims=0),
        node("Less", "s limit", "go"),
        node("Identity", "i", "count"),
    ]
    body = graph(steps, "go next count", i=INT64, on=BOOL, v=FLOAT)
    body.input[0].CopyFrom(helper.make_tensor_value_info("i", INT64, counter_shape))
    doubling = helper.make_node("Loop", [trips, "", "x"], ["y", "counts"], body=body)
    source = make_model([doubling], {"x": ["n", 12]}, ["y", "counts"], WEIGHTS)
    feeds = [{"x": feed["x"] / scale} for feed in FEEDS for scale in (1, 100)]
    assert_matches_onnxruntime(source, open_model(source), feeds)


def test_a_loop_that_nothing_ends(compile_model):
    body = graph([node("Neg", "v", "next")], "on next", i=INT64, on=BOOL, v=FLOAT)
    endless = helper.make_node("Loop", ["", "", "x"], ["y"], body=body)
    with pytest.raises(upslope.Error, match="would never end"):
        compile_model(make_model([endless], {"x": [2]}))
