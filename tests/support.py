"""What the tests share: small ONNX models, the peers that check them, and the command line."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import onnx
from onnx import helper, numpy_helper

from upslope import _core


def make_model(nodes, inputs, outputs=("y",), weights=None, opset=18):
    """`inputs` maps each name to an array of its type and shape, or to a float32 input's shape."""

    def describe(name, like):
        if not isinstance(like, np.ndarray):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, like)
        kind = helper.np_dtype_to_tensor_dtype(like.dtype)
        return helper.make_tensor_value_info(name, kind, like.shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [describe(name, like) for name, like in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces."""
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def open_onnxruntime(model):
    import onnxruntime  # the GPU bundle has none

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda feed: session.run(None, feed)


def assert_close(actual, expected, tolerance=1e-4):
    """Relative to the largest finite expected value."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-30)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * float(scale))


@contextlib.contextmanager
def disabled(shortcuts):
    """As UPSLOPE_DISABLE does, for the kernels that are prepared meanwhile."""
    _core._disable_shortcuts(shortcuts)
    try:
        yield
    finally:
        _core._disable_shortcuts(os.environ.get("UPSLOPE_DISABLE", ""))


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "upslope", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def assert_matches_onnxruntime(source, model, feeds):
    reference = open_onnxruntime(source)
    for feed in feeds:
        for actual, expected in zip(model.run(feed), reference(feed), strict=True):
            assert actual.dtype == expected.dtype
            assert_close(actual, expected, 1e-4 if expected.dtype.kind == "f" else 0)


def operators_of(path):
    return json.loads(run_cli("inspect", path, "--json").stdout)["operators"]


def run_python(program, *arguments, **options):
    """Runs the program in a process of its own, which must succeed. Returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, (result.returncode, result.stderr)
    return result.stdout
