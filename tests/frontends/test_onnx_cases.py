"""ONNX's own cases for each operator. A case either passes or is refused by name."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import upslope

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = collect_testcases(None)

# These take a shape or a list of axes as an input, which must be known when compiling.
SIZE_INPUTS = {"Reshape", "Expand", "Slice", "Squeeze", "Unsqueeze", "Split", "Pad"}
REFUSALS = ("unsupported operators", "not supported", "only tensors", "until the model runs")
DISPUTED = (
    # It divides by what hangs over the padding too. ONNX Runtime and PyTorch do not.
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    # These graphs round a sum to float16, and expect the result of not doing so.
    r"|logsoftmax_small_log_probability_float16_.*_expanded"
)
FEWEST_PASSES = 650


def to_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def model_and_feed(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    values = map(to_array, case.data_sets[0][0])
    feed = dict(zip((info.name for info in model.graph.input), values, strict=True))
    for step in model.graph.node:
        takes_sizes = step.op_type in SIZE_INPUTS or step.op_type.startswith("Reduce")
        names = step.input if step.op_type == "ConstantOfShape" else step.input[1:] * takes_sizes
        for name in set(names) & set(feed):
            constant = onnx.numpy_helper.from_array(np.asarray(feed.pop(name)), name)
            model.graph.initializer.append(constant)
    return model, feed


def check(case, model, feed):
    for actual, expected in zip(model.run(feed), case.data_sets[0][1], strict=True):
        expected = np.asarray(to_array(expected))
        tolerance = {"bfloat16": 2e-2, "float16": 4e-3}.get(expected.dtype.name, case.rtol)
        if expected.dtype.name == "bfloat16":
            expected = expected.astype(np.float32)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=1e-6)
        else:
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("optimize", [True, False])
def test_cases(optimize, open_model):
    passes, failures = 0, {}
    for case in CASES:
        if re.search(DISPUTED, case.name):
            continue
        try:
            source, feed = model_and_feed(case)
            check(case, open_model(source, optimize=optimize), feed)
            passes += 1
        except (upslope.Error, AssertionError) as error:
            if not any(words in str(error) for words in REFUSALS):
                failures[case.name] = str(error)
    assert not failures, "\n".join(f"{name}: {text}" for name, text in failures.items())
    assert passes >= FEWEST_PASSES
