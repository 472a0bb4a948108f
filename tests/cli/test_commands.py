import json
import os

import numpy as np
import onnx
import pytest

from support import make_model, node, run_cli


@pytest.fixture
def folder(tmp_path):
    nodes = [node("Add", "a:0 b", "../sum"), node("Mul", "a:0 b", "product")]
    model = make_model(nodes, {"a:0": ["n", 3], "b": [3]}, ["../sum", "product"])
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "a.npy", np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)))
    np.save(tmp_path / "b.npy", np.full(3, 2, np.float32))
    assert run_cli("compile", "m.onnx", "-o", "m.om", cwd=tmp_path).returncode == 0
    return tmp_path


def test_run_writes_each_output_inside_the_folder(folder):
    inputs = ["--input", "a:0=a.npy", "--input", "b=b.npy"]
    assert run_cli("run", "m.om", *inputs, "--output-dir", "out", cwd=folder).returncode == 0
    results = {path.name: np.load(path).tolist() for path in (folder / "out").iterdir()}
    assert results == {
        "_.._sum.npy": [[2, 3, 4], [5, 6, 7]],
        "product.npy": [[0, 2, 4], [6, 8, 10]],
    }


def test_compile_fixes_a_shape_and_inspect_shows_it(folder):
    run_cli("compile", "m.onnx", "-o", "fixed.om", "--shape", "a:0:5,3", cwd=folder)
    report = json.loads(run_cli("inspect", "fixed.om", "--json", cwd=folder).stdout)
    assert report["outputs"][1] == {"name": "product", "dtype": "float32", "shape": [5, 3]}
    assert "[n, 3]" in run_cli("inspect", "m.om", cwd=folder).stdout


def test_bench_profiles_each_layer(folder):
    options = ["--runs", 4, "--profile", "--json", "--threads", 1]
    report = json.loads(run_cli("bench", "m.om", *options, cwd=folder).stdout)
    assert (report["runs"], report["threads"]) == (4, 1)
    assert [layer["op"] for layer in report["layers"]] == ["add", "mul"]


def test_a_profile_ends_with_totals_and_the_slowest_layers(compile_model):
    weights = {"w": np.eye(256, dtype=np.float32)}
    nodes = [node("Softmax", "x", "a"), node("MatMul", "a w", "b"), node("Softmax", "b")]
    path = compile_model(make_model(nodes, {"x": [256, 256]}, weights=weights))
    report = json.loads(run_cli("bench", path, "--runs=3", "--profile", "--json").stdout)
    totals = {total["op"]: total for total in report["operators"]}
    assert {op: total["layers"] for op, total in totals.items()} == {"softmax": 2, "matmul": 1}
    first, _, last = report["layers"]
    assert totals["softmax"]["ms"] == pytest.approx(first["ms"] + last["ms"])
    times = [total["ms"] for total in report["operators"]]
    assert times == sorted(times, reverse=True)

    sections = run_cli("bench", path, "--runs=3", "--profile").stdout.split("\n\n")
    for section, title, count in zip(
        sections[-2:], ["By operator", "Slowest layers"], [2, 3], strict=True
    ):
        heading, _, *rows = section.splitlines()
        times = [float(row.split()[0]) for row in rows]
        assert (heading, len(rows), times) == (title, count, sorted(times, reverse=True))


def test_bench_writes_a_chrome_trace(folder, tmp_path):
    run_cli("bench", "m.om", "--runs=1", "--trace", tmp_path / "t.json", cwd=folder, check=True)
    first, second = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [(event["name"], event["ph"]) for event in (first, second)] == [
        ("add", "X"),
        ("mul", "X"),
    ]
    assert 0 <= first["ts"] < first["ts"] + first["dur"] < second["ts"] + second["dur"]
    result = run_cli("bench", "m.om", "--trace", tmp_path / "absent" / "t.json", cwd=folder)
    assert result.returncode == 1
    assert "t.json" in result.stderr


def test_devices_follows_the_simd_setting():
    result = run_cli("devices", "--json", env={**os.environ, "UPSLOPE_SIMD": "baseline"})
    first = json.loads(result.stdout)[0]
    assert (first["name"], first["simd"]) == ("cpu", "baseline")
    result = run_cli("devices", env={**os.environ, "UPSLOPE_SIMD": "mmx"})
    assert result.returncode == 1
    assert "no SIMD target 'mmx'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("", 2, "Usage"),
        ("transmogrify", 2, "transmogrify"),
        ("compile m.onnx --shape b:x", 2, "NAME:SIZE"),
        ("bench m.om --threads 0", 2, "at least 1"),
        ("compile none.onnx", 1, "none.onnx: "),
        ("compile m.om -o again.om", 1, "a compiled .om model, not an ONNX model"),
        ("compile m.onnx -o m.onnx", 1, "would replace the model"),
        ("compile m.onnx -o none/m.om", 1, "none/m.om"),
        ("inspect .", 1, "folder"),
        ("run m.om --input b=b.npy", 1, "input 'a:0'"),
        ("run m.om --input a:0=a.npy --input b=m.onnx", 1, "m.onnx: "),
        ("run m.om --input a:0=b.npy --input b=b.npy", 1, "has shape [3]"),
    ],
)
def test_exit_codes_and_messages(folder, arguments, code, message):
    result = run_cli(*arguments.split(), cwd=folder)
    assert result.returncode == code
    assert message in result.stderr
