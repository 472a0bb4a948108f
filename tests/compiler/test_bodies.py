"""Passes and precisions inside the bodies of loops and ifs, and in recurrent layers."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import upslope as up
from support import (
    assert_matches_onnxruntime,
    make_model,
    node,
    open_onnxruntime,
    operators_of,
    run_cli,
)

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
WIDTH = 256
RNG = np.random.default_rng(0)


def random_weights(*shape, fan_in=WIDTH):
    return RNG.standard_normal(shape, np.float32) / np.float32(fan_in**0.5)


W = random_weights(WIDTH, WIDTH)
X = RNG.standard_normal((5, 2, WIDTH), np.float32)
CONSTANTS = {"w": W, "three": 3, "yes": True}


def graph(nodes, outputs, **inputs):
    described = [
        helper.make_tensor_value_info(name, kind, None if kind == FLOAT else [])
        for name, kind in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    return helper.make_graph(nodes, "body", described, results)


def branch(output, first, second, name="choice"):
    then, otherwise = (graph(nodes, nodes[-1].output[0]) for nodes in (first, second))
    return node("If", "c", output, name=name, then_branch=then, else_branch=otherwise)


def loop(starts, outputs, nodes, results, carried, name="repeat"):
    counters = {f"{name}_i": INT64, f"{name}_on": BOOL}
    body = graph(nodes, f"{name}_on {results}", **counters, **dict.fromkeys(carried.split(), FLOAT))
    return node("Loop", f"three yes {starts}", outputs, name=name, body=body)


def model_of(nodes, x=X, **weights):
    return make_model(nodes, {"x": x, "c": np.array(True)}, weights=weights or CONSTANTS)


def feeds_of(x=X, conditions=(True, False)):
    return [{"x": x, "c": np.array(condition)} for condition in conditions]


def recurrent(op, gates, directions=1, x=X):
    weights = {name: random_weights(directions, gates * WIDTH, WIDTH) for name in "wr"}
    way = "bidirectional" if directions == 2 else "forward"
    layer = node(op, "x w r", name="layer", hidden_size=WIDTH, direction=way)
    return model_of([layer], x, **weights)


def step(source, result, weights="w"):
    return [
        node("MatMul", f"{source} {weights}", f"{result}_sum", name=f"{result}_matmul"),
        node("Tanh", f"{result}_sum", result),
    ]


TWO_BRANCHES = [branch("y", step("x", "p"), [node("Neg", "x", "n"), *step("n", "q")])]
SCAN_BODY = graph([node("Add", "h row", "a"), *step("a", "next")], "next", h=FLOAT, row=FLOAT)
MODELS = {
    "if": lambda: model_of(TWO_BRANCHES),
    "loop": lambda: model_of([loop("x", "y", step("v", "next"), "next", "v")]),
    "scan": lambda: model_of(
        [node("Scan", "start x", body=SCAN_BODY, num_scan_inputs=1)], w=W, start=X[0]
    ),
    "an if in a loop": lambda: model_of(
        [loop("x", "y", [branch("next", step("v", "p"), [node("Neg", "v", "q")])], "next", "v")]
    ),
    "weights that a loop carries": lambda: model_of(
        [
            loop(
                "w x",
                "w_end y",
                [*step("v", "next", "u"), node("Identity", "u", "same")],
                "same next",
                "u v",
            )
        ]
    ),
    "rnn": lambda: recurrent("RNN", 1),
    "gru": lambda: recurrent("GRU", 3),
    "lstm": lambda: recurrent("LSTM", 4),
    "bidirectional lstm": lambda: recurrent("LSTM", 4, directions=2),
}


def rms_error(source, path, feeds):
    """The largest, over the feeds, against ONNX Runtime."""
    model, reference = up.Model(path), open_onnxruntime(source)
    pairs = [(model.run(feed)[0], reference(feed)[0]) for feed in feeds]
    return max(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs)


def gemms_of(path):
    counts = {}
    for label, count in operators_of(path).items():
        op = label.split("+")[0]
        if op.endswith(("matmul", "conv")):
            counts[op] = counts.get(op, 0) + count
    return counts


@pytest.mark.parametrize("name", MODELS)
def test_each_precision_shrinks_the_weights_of_bodies(compile_model, name):
    source = MODELS[name]()
    exact = compile_model(source)
    assert_matches_onnxruntime(source, up.Model(exact), feeds_of())
    assert exact.stat().st_size < 1.1 * source.ByteSize()
    for precision, share, error in [
        ("fp16", 0.55, 1e-3),
        ("bf16", 0.55, 1e-2),
        ("int8", 0.35, 5e-2),
        ("int8-dynamic", 0.35, 3e-2),
    ]:
        samples = feeds_of() if precision == "int8" else None
        path = compile_model(source, precision=precision, calibration=samples)
        assert path.stat().st_size < share * exact.stat().st_size, precision
        assert 0 < rms_error(source, path, feeds_of()) < error, precision


def test_calibration_sees_every_iteration(compile_model, capfd):
    """The state triples each time, so the range of the first iteration would clip it."""
    nodes = [loop("x", "y", [node("MatMul", "v w", "next")], "next", "v")]
    source = model_of(nodes, **CONSTANTS | {"w": np.eye(WIDTH, dtype="f") * 3})
    path = compile_model(source, precision="int8", calibration=feeds_of())
    assert "dynamically" not in capfd.readouterr().err
    assert "quantize_rows" not in operators_of(path)
    assert rms_error(source, path, feeds_of()) < 0.1


def test_the_bias_is_corrected_in_a_branch(compile_model):
    w, x = np.full((200, 1), 0.003, "f"), RNG.uniform(0.9, 1, (50, 200)).astype("f")
    w[0, 0] = 1  # beside which the others round to zero
    branches = [node("MatMul", "x w", "p")], [node("Neg", "x", "n"), node("MatMul", "n w", "q")]
    source = model_of([branch("y", *branches)], x, w=w)
    path = compile_model(source, precision="int8", calibration=feeds_of(x))
    assert rms_error(source, path, feeds_of(x)) < 0.005


def test_a_branch_that_no_sample_takes_is_quantized_dynamically(compile_model, capfd):
    source = model_of(TWO_BRANCHES)
    path = compile_model(source, precision="int8", calibration=feeds_of(conditions=[True]))
    assert "quantized dynamically:\n  q_matmul\nError" in capfd.readouterr().err
    assert path.stat().st_size < 0.35 * compile_model(source).stat().st_size
    assert rms_error(source, path, feeds_of(X / 100, [False])) < 0.03


def test_an_unreached_convolution_scales_each_sample(compile_model):
    x = RNG.standard_normal((2, 8, 6, 6), np.float32)
    x[1] /= 1000
    weights = {"w": random_weights(20, 8, 3, 3), "b": random_weights(20) / 1000}
    conv = [node("Conv", "x w b", "p", pads=[1] * 4)]
    source = model_of([branch("y", [node("Neg", "x", "n")], conv)], x, **weights)
    path = compile_model(source, precision="int8", calibration=feeds_of(x, [True]))
    assert gemms_of(path) == {"narrow_conv": 1}
    feed = feeds_of(x)[1]
    for ours, theirs in zip(
        up.Model(path).run(feed)[0], open_onnxruntime(source)(feed)[0], strict=True
    ):
        assert np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(theirs)


def test_samples_of_one_step_do_not_clip_the_state_to_zero(compile_model):
    source = recurrent("RNN", 1, x=["time", 2, WIDTH])
    first_steps = [{"x": row[None], "c": np.array(True)} for row in X]
    path = compile_model(source, precision="int8", calibration=first_steps)
    assert rms_error(source, path, feeds_of()) < 0.05


@pytest.mark.parametrize(
    ("name", "layer", "gemms"),
    [
        ("if", "q_matmul", {"matmul": 1, "narrow_matmul": 1}),
        ("if", "choice", {"matmul": 2}),
        ("an if in a loop", "repeat", {"matmul": 1}),
        ("rnn", "layer", {"matmul": 2}),
    ],
)
def test_float_layers_name_a_layer_or_all_of_a_body(compile_model, tmp_path, name, layer, gemms):
    (tmp_path / "c.json").write_text(json.dumps({"float_layers": [layer]}))
    path = compile_model(MODELS[name](), precision="int8-dynamic", calibration=tmp_path / "c.json")
    assert gemms_of(path) == gemms


def test_the_report_finds_the_layer_in_a_body(compile_model, capfd):
    compile_model(model_of(TWO_BRANCHES), precision="bf16", calibration=feeds_of())
    worst = capfd.readouterr().err.split("fp32:\n")[1].splitlines()[:2]
    assert {line.split()[1] for line in worst} == {"p_matmul", "q_matmul"}


def test_compare_covers_the_branch_that_runs(compile_model, tmp_path):
    """Both branches have a tensor 'a', which int8 holds as uint8, each with a scale of its own."""
    x = RNG.standard_normal((1, 8, 6, 6), np.float32)
    first, second = (
        [node("Conv", f"x {w}", "a"), node("Conv", "a w", "b")] for w in ("w", "large")
    )
    w = random_weights(8, 8, 1, 1, fan_in=8)
    source = model_of([branch("y", first, second)], x, w=w, large=100 * w)
    builds = compile_model(source, precision="int8", calibration=feeds_of(x)), compile_model(source)
    for feed, scope in zip(feeds_of(x), ["choice/", "choice/else/"], strict=True):
        for name, array in feed.items():
            np.save(tmp_path / f"{name}.npy", array)
        inputs = [f"--input={name}={tmp_path / name}.npy" for name in feed]
        tensors = json.loads(run_cli("compare", *builds, *inputs, "--json").stdout)["tensors"]
        assert [tensor["name"] for tensor in tensors] == [f"{scope}a", f"{scope}b", "y"]
        assert all(0 < tensor["rms_error"] < 0.05 for tensor in tensors)


@pytest.mark.parametrize(("precision", "share"), [("int8-dynamic", 0.3), ("fp16", 0.51)])
def test_an_embedding_in_a_branch(compile_model, precision, share):
    table, ids = random_weights(5000, 64), np.array([0, 4999, 77])
    lookups = [node("Gather", "t x", "p")], [node("Neg", "x", "n"), node("Gather", "t n", "q")]
    source = model_of([branch("y", *lookups)], ids, t=table)
    path = compile_model(source, precision=precision)
    assert path.stat().st_size < share * table.nbytes
    assert rms_error(source, path, feeds_of(ids)) < 0.01


@pytest.mark.parametrize("dequantized_outside", [0, 1, 3])
def test_a_quantized_model_runs_on_integers_in_bodies(compile_model, dequantized_outside):
    steps = [
        node("DequantizeLinear", "w scale", "real_w"),
        node("Transpose", "real_w", "transposed"),
        node("DequantizeLinear", "x scale", "real_x"),
        node("MatMul", "real_x transposed", "p"),
    ]
    inner = branch("next", steps[dequantized_outside:], [node("Neg", "v", "q")])
    x, w = RNG.integers(0, 256, (2, WIDTH), np.uint8), RNG.integers(-60, 60, W.shape, np.int8)
    source = model_of(
        [*steps[:dequantized_outside], loop("start", "y", [inner], "next", "v")],
        x,
        **CONSTANTS | {"w": w, "scale": np.float32(0.01), "start": X[0]},
    )
    path = compile_model(source)
    assert gemms_of(path) == {"narrow_matmul": 1}
    assert path.stat().st_size < 1.3 * w.nbytes
    assert_matches_onnxruntime(source, up.Model(path), feeds_of(x))


@pytest.mark.parametrize(
    ("nodes", "is_unchanged"),
    [
        ([node("Shape", "u", "s"), node("Reshape", "u s", "same")], True),
        ([branch("same", [node("Identity", "u", "a")], [node("Identity", "u", "b")])], True),
        ([loop("u", "same", [node("Identity", "k", "a")], "a", "k", name="inner")], True),
        ([node("Transpose", "u", "same")], False),
        ([node("Identity", "v", "same")], False),
        ([branch("same", [node("Identity", "u", "a")], [node("Identity", "v", "b")])], False),
        ([loop("u v", "same o", [node("Identity", "k", "a"), node("Identity", "m", "b")],
               "b a", "k m", name="inner")], False),
    ],
)  # fmt: skip
def test_only_unchanged_state_becomes_an_invariant(compile_model, nodes, is_unchanged):
    w, x = random_weights(24, 24, fan_in=24), random_weights(24, 24, fan_in=24)
    repeated = loop("w x", "w_end end", [*step("v", "next", "u"), *nodes], "same next", "u v")
    source = model_of([repeated, node("MatMul", "end w_end")], x, **CONSTANTS | {"w": w})
    path = compile_model(source, precision="int8-dynamic")
    assert gemms_of(path) == {"narrow_matmul" if is_unchanged else "matmul": 2}
    assert_matches_onnxruntime(source, up.Model(compile_model(source)), feeds_of(x))
