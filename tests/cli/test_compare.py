import json

import numpy as np

from support import make_model, node, run_cli


def build(compile_model, last="Tanh", shift=1, **options):
    nodes = [
        node("Softmax", "x", "a"),
        node("Sub", "a shift", "b", name="shifter"),
        node("CumSum", "b axis", "c"),
        node(last, "c", name='say "last"'),
    ]
    return compile_model(
        make_model(nodes, {"x": ["n", 4]}, weights={"shift": np.float32(shift), "axis": 1}),
        **options,
    )


def test_builds_that_agree(compile_model):
    result = run_cli("compare", build(compile_model), build(compile_model, optimize=False))
    assert (result.returncode, result.stdout[:26]) == (0, "They agree on all 4 tensor")


def test_the_first_difference(compile_model):
    paths = build(compile_model), build(compile_model, shift=1.01)
    assert "'b' (sub, node 'shifter')" in run_cli("compare", *paths).stdout
    report = json.loads(run_cli("compare", *paths, "--json", "--shape=x:3,4").stdout)
    assert (report["first_difference"]["name"], report["first_nan"]) == ("b", None)
    assert "agree" in run_cli("compare", *paths, "--tolerance=0.1").stdout


def test_the_first_nan(compile_model):
    assert "NaN first appears at 'y'" in run_cli("compare", build(compile_model, "Sqrt")).stdout


def test_a_drawing(compile_model):
    text = run_cli("inspect", build(compile_model), "--dot").stdout
    assert text.startswith("digraph {")
    assert text.count("->") == 5
    assert r'"tanh\nsay \"last\""' in text
