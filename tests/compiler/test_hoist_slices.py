import json

import numpy as np
import pytest

import upslope
from support import assert_matches_onnxruntime, make_model, node, run_cli

RNG = np.random.default_rng(0)


def encoder_layer(length, position, *, causal=0, masked=False, outputs=("y",)):
    weights = {name: RNG.standard_normal((12, 12), np.float32) / 4 for name in ("wq", "wk", "wo")}
    weights |= {"gain": RNG.standard_normal(12, np.float32)}
    weights |= {"position": np.int64(position), "second": [1]}
    attended = "q k k mask" if masked else "q k k"
    nodes = [
        node("MatMul", "x wq", "q", name="queries"),
        node("MatMul", "x wk", "k", name="keys"),
        node("Transpose", "x", "turned", perm=[0, 2, 1]),
        node("MatMul", "x turned", "similar"),
        node("Unsqueeze", "similar second", "mask"),
        node("Attention", attended, "a", q_num_heads=3, kv_num_heads=3, is_causal=causal),
        node("MatMul", "a wo", "o", name="projection"),
        node("Add", "o x", "sum"),
        node("LayerNormalization", "sum gain", "normal"),
        node("Gather", "normal position", axis=1),
    ]
    return make_model(nodes, {"x": [2, length, 12]}, list(outputs), weights, opset=23)


def rows_by_layer(path):
    report = run_cli("bench", path, "--shape=x:2,9,12", "--profile", "--json").stdout
    return {layer["name"]: layer["shape"] for layer in json.loads(report)["layers"]}


@pytest.mark.parametrize("options", [{}, {"causal": 1}, {"masked": True}])
@pytest.mark.parametrize("position", [0, 3, -1])
@pytest.mark.parametrize("length", [9, "n"])
def test_only_the_chosen_token_is_computed(compile_model, length, position, options):
    source = encoder_layer(length, position, **options)
    path = compile_model(source)
    feeds = [
        {"x": RNG.standard_normal((2, n, 12), np.float32)}
        for n in ([9] if length == 9 else [4, 60])
    ]
    assert_matches_onnxruntime(source, upslope.Model(path), feeds)
    shapes = rows_by_layer(path)
    assert [shapes[name][1] for name in ("queries", "keys", "projection")] == [1, 9, 1]


def test_a_value_with_another_reader_stays_whole(compile_model):
    source = encoder_layer(9, 0, outputs=("y", "sum"))
    feed = {"x": RNG.standard_normal((2, 9, 12), np.float32)}
    assert_matches_onnxruntime(source, upslope.Model(compile_model(source)), [feed])


def test_a_comparison_pairs_no_part_with_its_whole(compile_model):
    source = encoder_layer(9, 0)
    builds = [compile_model(source, optimize=is_on) for is_on in (True, False)]
    tensors = json.loads(run_cli("compare", *builds, "--json").stdout)["tensors"]
    assert max(tensor["rms_error"] for tensor in tensors) < 1e-5
