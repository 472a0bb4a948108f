import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import acl
import upslope
from acl_support import Client, assert_refused, ok, run_in_toolkit
from stored_models import FOLDER
from support import assert_close, make_model, node

X = np.linspace(-3, 3, 6, dtype=np.float32).reshape(2, 3)
EXPECTED = X.T / (1 + np.exp(-2.0 * X.T)) + 1


@pytest.fixture(scope="module")
def op_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    example = Path(__file__).parents[2] / "examples" / "custom_operator"
    shutil.copytree(example, folder, dirs_exist_ok=True)
    built = run_in_toolkit("cc -std=c99 -shared -fPIC swish.c -lm -o libswish.so", folder)
    assert built.returncode == 0, built.stderr
    return folder / "operators.json"


def swish_model(like=("n", 3)):
    nodes = [
        node("Transpose", "x", "t"),
        node("Swish", "t", "s", domain="com.example", beta=2.0),
        node("Add", "s one"),
    ]
    model = make_model(nodes, {"x": like}, weights={"one": np.float32(1)})
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    return model


def test_compile_and_run(op_file, compile_model):
    path = compile_model(swish_model(), op_file=op_file)
    assert_close(upslope.Model(path, op_file=op_file).run({"x": X})[0], EXPECTED)
    with pytest.raises(upslope.Error, match=r"Swish.*op_file"):
        upslope.Model(path)


def test_the_first_format_opens(op_file):
    assert_close(upslope.Model(FOLDER / "custom.om", op_file=op_file).run({"x": X})[0], EXPECTED)


def test_through_atc_and_acl(op_file, atc, context):
    path = atc(swish_model(), "--input_shape=x:2,3", f"--op_file={op_file}").output
    assert_refused(acl.mdl.load_from_file(path), 500002, "Swish")
    ok(acl.init({"acl.op_file": op_file}))
    assert_close(Client(path).run(X), EXPECTED)


def test_the_operators_own_refusal_is_shown(op_file, compile_model):
    with pytest.raises(upslope.Error, match="it takes float32"):
        compile_model(swish_model(X.astype(np.float64)), op_file=op_file)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{}", "expected a list"),
        ('[{"name": "Swish"}]', "library"),
        ('[{"name": "Swish", "library": "none.so"}]', "none.so"),
        ('[{"name": "Mish", "library": "libswish.so"}]', "Mish"),
    ],
)
def test_bad_lists(op_file, compile_model, text, words):
    op_file.with_name("bad.json").write_text(text)
    with pytest.raises(upslope.Error, match=words):
        compile_model(swish_model(), op_file=op_file.with_name("bad.json"))
