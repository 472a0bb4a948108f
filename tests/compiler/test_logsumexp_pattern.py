import json

import numpy as np
import pytest

import upslope as up
from support import assert_close, make_model, node, open_onnxruntime, run_cli

AXES = {"rows": np.array([1]), "columns": np.array([0]), "both": np.array([0, 1])}


def written_out(max_axes="rows", sum_axes="rows", keeps=(1, 1), added="m"):
    return [
        node("ReduceMax", f"x {max_axes}", "m", keepdims=keeps[0]),
        node("Squeeze" if keeps[0] else "Unsqueeze", f"m {max_axes}", "reshaped"),
        node("Sub", "x m", "gap"),
        node("Exp", "gap", "e"),
        node("ReduceSum", f"e {sum_axes}", "s", keepdims=keeps[1]),
        node("Log", "s", "log"),
        node("Add", f"{added} log"),
    ]


RECOGNIZED = {
    "the operator": [node("ReduceLogSumExp", "x rows")],
    "axes kept": written_out(),
    "axes dropped": written_out(keeps=(1, 0), added="reshaped"),
    "a leading axis": written_out("columns", "columns", keeps=(0, 0)),
    "all axes": written_out("both", "both", keeps=(0, 0)),
    "no shift": [node("Exp", "x", "e"), node("ReduceLogSum", "e rows")],
}
LOOKALIKES = {
    "different axes": written_out(max_axes="columns"),
    "maxima taken off the wrong rows": written_out(keeps=(0, 0)),
    "maxima added to every row": written_out(keeps=(1, 0)),
    "something else added": written_out(added="x"),
}


def kernels_of(path):
    report = json.loads(run_cli("bench", path, "--profile", "--json", "--runs", 1).stdout)
    return [layer["op"] for layer in report["layers"]]


@pytest.mark.parametrize("outputs", ["y", "y e m"])
@pytest.mark.parametrize("name", ["axes kept", *LOOKALIKES])
def test_values_stay_the_same(name, outputs, open_model, rng):
    source = make_model((RECOGNIZED | LOOKALIKES)[name], {"x": ["n", "n"]}, outputs.split(), AXES)
    feed = {"x": 5 * rng.standard_normal((7, 7), np.float32)}
    pairs = zip(open_model(source).run(feed), open_onnxruntime(source)(feed), strict=True)
    for actual, expected in pairs:
        assert_close(actual, expected, 1e-6)


@pytest.mark.parametrize("name", RECOGNIZED)
def test_it_becomes_one_reduction(name, compile_model, rng):
    source = make_model(RECOGNIZED[name], {"x": [7, 9]}, weights=AXES)
    path = compile_model(source)
    assert kernels_of(path) == ["logsumexp"]
    feed = {"x": 5 * rng.standard_normal((7, 9), np.float32)}
    assert_close(up.Model(path).run(feed)[0], open_onnxruntime(source)(feed)[0], 1e-6)


def test_a_chain_before_it_is_read_in_the_same_pass(compile_model):
    chain = [node("Mul", "x x", "a"), node("Tanh", "a", "b"), node("ReduceLogSumExp", "b rows")]
    path = compile_model(make_model(chain, {"x": [7, 9]}, weights=AXES))
    assert kernels_of(path) == ["mul+tanh+logsumexp"]
