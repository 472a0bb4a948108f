"""Names from a model stay text wherever they go."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import upslope as up
from acl_support import run_tool
from support import make_model, node, run_cli

NAMES = [
    'a"];evil[label="\\',
    "../../up",
    "/tmp/root",
    "\x1b[2J\x9b2J\u202e\r\n",
    "{}%s&lt;",
    "输 出",
]
UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture
def folder(tmp_path):
    nodes = [helper.make_node("Neg", ["x"], [name], name=name) for name in NAMES]
    model = make_model(nodes, {"x": [1]}, NAMES)
    helper.set_model_props(model, {name: name for name in NAMES})
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.float32([1]))
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "inspect m.onnx",
        "inspect m.onnx --dot",
        "inspect m.onnx --json",
        "bench m.onnx --profile --runs 1",
        "compare m.onnx m.onnx",
        "run m.onnx -i x.npy",
    ],
)
def test_the_terminal_gets_no_control_characters(folder, command):
    result = run_cli(*command.split(), cwd=folder)
    assert result.returncode == 0, result.stderr
    assert not UNSAFE.search(result.stdout + result.stderr)


def test_json_keeps_them_whole(folder):
    report = json.loads(run_cli("inspect", folder / "m.onnx", "--json").stdout)
    assert [output["name"] for output in report["outputs"]] == NAMES


def test_dot_keeps_them_inside_labels(folder):
    drawing = run_cli("inspect", folder / "m.onnx", "--dot").stdout
    assert "evil" in drawing
    assert "evil" not in re.sub(r'"(\\.|[^"\\])*"', "", drawing)
    assert "&amp;lt;" in drawing


def test_files_stay_in_the_output_folder(folder):
    run_cli("run", "m.onnx", "-i", "x.npy", "--output-dir", "a/b/c", cwd=folder)
    written = [path for path in folder.rglob("*.npy") if path.name != "x.npy"]
    assert [path.parent for path in written] == [folder / "a/b/c"] * len(NAMES)
    assert not any(UNSAFE.search(path.name) for path in written)


def test_errors_spell_them_out(compile_model):
    with pytest.raises(up.Error, match=r"\\x1b\[2J") as caught:
        compile_model(make_model([node("Neg", "absent", name=NAMES[3])], {"x": [1]}))
    assert not UNSAFE.search(str(caught.value))


def test_paths_may_have_spaces_and_chinese(tmp_path):
    here = tmp_path / "模型 目录"
    (here / "样 本").mkdir(parents=True)
    photo = shutil.copy(Path(__file__).parents[2] / "examples/coffee.jpg", here / "样 本/咖 啡.jpg")
    nodes = [node("Conv", "x w", "c"), node("Flatten", "c")]
    model = make_model(nodes, {"x": [1, 3, 4, 4]}, weights={"w": np.ones((1, 3, 4, 4), "f")})
    onnx.save(
        model, here / "网 络.onnx", save_as_external_data=True, location="权 重", size_threshold=0
    )
    (here / "标 签.txt").write_text("咖啡\n")
    (here / "校 准.json").write_text('{"samples": "样 本"}')
    flags = "--framework=5", "--soc_version=Ascend310", f"--calib_config={here}/校 准.json"
    compiled = run_tool("atc", f"--model={here}/网 络.onnx", f"--output={here}/结 果", *flags)
    assert compiled.returncode == 0, compiled.stdout
    assert (
        "咖啡"
        in run_cli("classify", here / "结 果.om", photo, "--labels", here / "标 签.txt").stdout
    )
    assert up.Model(here / "结 果.om").outputs[0].shape == (1, 1)
