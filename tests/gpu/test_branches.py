"""Loops and branches hand on tensors that may be on the device or on the CPU."""

import json

import pytest

import upslope
from frontends import test_sequences
from frontends.test_control_flow import FEEDS, IS_POSITIVE, WEIGHTS, branch, model_named
from support import assert_matches_onnxruntime, make_model, node, run_cli


@pytest.mark.parametrize(
    "name",
    [
        "branches of different sizes",
        "branches that compute nothing",
        "a loop that stacks what it was handed",
        "a loop that only appends",
        "a loop that appends ragged pieces",
        "a sum that starts as a scalar",
    ],
)
def test_matches_onnxruntime(name, device, compile_model):
    source = model_named(name)
    assert_matches_onnxruntime(source, upslope.Model(compile_model(source), device), FEEDS)


@pytest.mark.parametrize("name", ["a loop that stacks", "branches of different lengths"])
def test_sequences_in_bodies(name, device, compile_model):
    source = test_sequences.model_of(test_sequences.GRAPHS[name])
    model = upslope.Model(compile_model(source), device)
    assert_matches_onnxruntime(source, model, test_sequences.FEEDS)


def test_a_fallback_in_the_else_branch_is_shown(device, compile_model):
    choice = branch("c", "y", [node("Neg", "x", "p")], [node("CumSum", "x first", "q")])
    path = compile_model(make_model([*IS_POSITIVE, choice], {"x": [3]}, weights=WEIGHTS))
    report = json.loads(run_cli("inspect", path, "--device", device, "--json").stdout)
    assert any("cumulate" in entry for entry in report["fallbacks"])
