"""Ctrl-C and a disk that takes no more end the work, and leave nothing behind."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support import make_model, node, run_cli

FROZEN_GRAPH = b"\x0a\x06\x0a\x01x\x12\x01y"


def endless_model():
    kinds = {"i": TensorProto.INT64, "on": TensorProto.BOOL, "v": TensorProto.FLOAT}
    inputs = [helper.make_tensor_value_info(name, kind, []) for name, kind in kinds.items()]
    outputs = map(helper.make_empty_tensor_value_info, ["on", "next"])
    body = helper.make_graph([node("Neg", "v", "next")], "", inputs, outputs)
    loop = node("Loop", "most yes x", body=body)
    return make_model([loop], {"x": []}, weights={"most": 1 << 62, "yes": True})


def interrupt(arguments, folder, **variables):
    """Sends SIGINT once the program has made the file `started`."""
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | variables,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while not (folder / "started").exists() and process.poll() is None:
                time.sleep(0.02)
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            return process.communicate(timeout=20)[1], process.returncode
        finally:
            process.kill()


def test_ctrl_c_ends_a_run_in_python(tmp_path):
    onnx.save(endless_model(), tmp_path / "m.onnx")
    code = "import numpy, upslope; model = upslope.Model('m.onnx'); open('started', 'w')\n"
    errors, _ = interrupt(["-c", code + "model.run({'x': numpy.zeros((), 'f')})"], tmp_path)
    assert errors.endswith("KeyboardInterrupt\n")


def test_ctrl_c_ends_a_long_factorization(tmp_path):
    code = "import upslope as up; a = up.randn(3000, 3000); open('started', 'w'); up.linalg.svd(a)"
    assert interrupt(["-c", code], tmp_path)[0].endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "upslope", "compile", "m.pb", "-o", "m.om"],
        ["-c", "import upslope; upslope.compile('m.pb', 'm.om')"],
    ],
)
def test_ctrl_c_ends_a_converter_and_removes_its_folder(tmp_path, arguments):
    converter = tmp_path / "python"
    converter.write_text("#!/bin/sh\necho $$ > started\nexec sleep 60\n")
    converter.chmod(0o755)
    (tmp_path / "m.pb").write_bytes(FROZEN_GRAPH)
    _, code = interrupt(arguments, tmp_path, UPSLOPE_PYTHON=str(converter), TMPDIR=str(tmp_path))
    assert code == -signal.SIGINT
    assert {path.name for path in tmp_path.iterdir()} == {"python", "m.pb", "started"}
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "started").read_text()), 0)


@pytest.mark.parametrize(("output", "cause"), [("/dev/full", "No space"), ("/proc/m.om", "")])
def test_a_place_that_cannot_be_written_is_named(tmp_path, output, cause):
    onnx.save(make_model([node("Neg", "x")], {"x": np.float32([1])}), tmp_path / "m.onnx")
    result = run_cli("compile", tmp_path / "m.onnx", "-o", output)
    assert result.returncode == 1
    assert f"cannot write {output}: {cause}" in result.stderr
