import io
import os
import pickle
import sys
import zipfile

import pytest

import upslope as up
from support import run_cli


def archive(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in members.items():
            file.writestr("m/" + name.replace("__", "."), content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "m",
            archive(data__pkl=pickle.dumps({"w": 1})),
            "state dict.*load_state_dict.*torch.export",
        ),
        ("m", archive(data__pkl=pickle.dumps({"_modules": 1})), "pickled PyTorch model"),
        ("m", pickle.dumps([1], 2), "Python pickle"),
        ("m", archive(data__pkl=b"", constants__pkl=b""), "TorchScript.*torch.onnx.export"),
        ("m", archive(model__weights__h5=b""), r"Keras.*\.export"),
        ("m", b"\x89HDF\r\n\x1a\n", "Keras"),
        ("m", b'model_checkpoint_path: "x"', "TensorFlow checkpoint.*saved_model.save"),
        ("m.ckpt", b"\x0a\x01x", "checkpoint.*MINDIR"),
        ("m.air", b"\x0a\x01x", "AIR.*MINDIR"),
        ("m.caffemodel", b"\x0a\x01x", "--weight"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(up.Error, match="(?s)" + message):
        up.compile(tmp_path / name, tmp_path / "m.om")


@pytest.fixture
def bare_python(tmp_path):
    """One that sees no installed package."""
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    script.chmod(0o755)
    return {**os.environ, "UPSLOPE_PYTHON": str(script)}


@pytest.mark.parametrize(
    ("name", "content", "extra"),
    [
        ("m/saved_model.pb", b"\x08\x01\x12\x00", "tensorflow"),
        ("m", b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder", "tensorflow"),
        ("m", archive(archive_format=b"pt2"), "torch"),
        ("m", b"\x0a\x031.1\x12\x09MindSpore", "mindspore"),
    ],
    ids=["saved model", "frozen graph", "pt2", "mindir"],
)
def test_a_missing_extra_gives_the_pip_line(tmp_path, bare_python, name, content, extra):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    result = run_cli("compile", tmp_path / "m", env=bare_python)
    assert result.returncode == 1
    assert f"pip install 'upslope[{extra}]'" in result.stderr


def test_a_converters_failure_is_short_unless_the_log_is_asked_for(tmp_path, bare_python):
    (tmp_path / "mindspore.py").write_text(
        "print('chatter')\nraise ValueError('broken\\nbadly\\nmore')"
    )
    (tmp_path / "m").write_bytes(b"\x0a\x031.1\x12\x09MindSpore")
    variables = bare_python | {"PYTHONPATH": str(tmp_path)}
    quiet, loud = (
        run_cli("compile", tmp_path / "m", *log, env=variables).stderr
        for log in ([], ["--log=debug"])
    )
    assert "ValueError: broken badly\n" in quiet
    assert ("chatter" in quiet, "chatter" in loud) == (False, True)
