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

REFUSALS = ("unsupported operators", "not supported", "only tensors")
DISPUTED = (
    # It divides by what hangs over the padding too. ONNX Runtime and PyTorch do not.
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    # These graphs round a sum to float16, and expect the result of not doing so.
    r"|logsoftmax_small_log_probability_float16_.*_expanded"
    # These expect the very numbers that NumPy's generator draws.
    r"|bernoulli.*_expanded"
)
FEWEST_PASSES = 1910 if len(CASES) >= 2228 else 1478  # onnx 1.24, and 1.22


def to_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def feed_of(case):
    values = map(to_array, case.data_sets[0][0])
    return dict(zip((info.name for info in case.model.graph.input), values, strict=True))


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
            check(case, open_model(case.model, optimize=optimize), feed_of(case))
            passes += 1
        except (upslope.Error, AssertionError) as error:
            if not any(words in str(error) for words in REFUSALS):
                failures[case.name] = str(error)
    assert not failures, "\n".join(f"{name}: {text}" for name, text in failures.items())
    assert passes >= FEWEST_PASSES
