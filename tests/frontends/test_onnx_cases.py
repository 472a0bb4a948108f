"""ONNX's own cases for each operator. Each passes, or is listed with the reason for its refusal."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import upslope
from upslope import onnx_backend

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = collect_testcases(None)

REFUSALS_FILE = Path(__file__).parents[1] / "data" / "onnx_refusals.txt"
NEWEST_LISTED_ONNX = (1, 24)
ONNX_RELEASE = tuple(map(int, onnx.__version__.split(".")[:2]))
# Cases that are left out, because Upslope differs from their expected results on purpose.
DISPUTED = (
    # Its divisor counts the part of a window that lies beyond the padding. ONNX Runtime's does not.
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    # These graphs round a sum to float16, but expect the result of an unrounded sum.
    r"|logsoftmax_small_log_probability_float16_.*_expanded"
    # These expect the exact numbers that NumPy's generator draws.
    r"|bernoulli"
)
# What a model returns in place of the types that NumPy lacks.
CARRIERS = {"bfloat16|float[48]_.*": np.float32, "int[24]": np.int8, "uint[24]": np.uint8}


def read_refusals():
    """Maps the name of each listed case to the words in brackets above it."""
    reasons = {}
    for line in REFUSALS_FILE.read_text().splitlines():
        if line.startswith("["):
            reason = line[1:-1]
        elif line and not line.startswith("#"):
            reasons[line] = reason
    return reasons


EXPECTED_REFUSALS = read_refusals()


def to_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def feed_of(case):
    values = map(to_array, case.data_sets[0][0])
    return dict(zip((info.name for info in case.model.graph.input), values, strict=True))


def flattened(values):
    """The tensors in a list of outputs, of which some may be sequences or empty optionals."""
    lists = (value if isinstance(value, list) else [value] for value in values)
    return [item for items in lists for item in items if item is not None]


def open_case(case, optimize, open_model):
    """Only a model that is opened from ONNX takes a sequence, so those cases use the backend."""
    declared = (*case.model.graph.input, *case.model.graph.output)
    if all(value.type.HasField("tensor_type") for value in declared):
        return open_model(case.model, optimize=optimize)
    return onnx_backend.prepare(case.model)


def check(case, model, feed):
    pairs = zip(flattened(model.run(feed)), flattened(case.data_sets[0][1]), strict=True)
    for actual, expected in pairs:
        expected = np.asarray(to_array(expected))
        tolerance = {"bfloat16": 2e-2, "float16": 4e-3}.get(expected.dtype.name, case.rtol)
        if re.match(r"test_cast(like)?_FLOAT(16)?_to_U?INT[24]", case.name):
            # ml_dtypes computes these, and from 0.7 gives 0 for a float that is out of range. ONNX
            # Runtime and the files of onnx 1.22 keep its low bits, as ml_dtypes does for integers.
            expected = next(iter(feed.values())).astype(np.int32).astype(expected.dtype)
        for pattern, carrier in CARRIERS.items():
            if re.fullmatch(pattern, expected.dtype.name):
                expected = expected.astype(carrier)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=1e-6)
        else:
            np.testing.assert_array_equal(actual, expected)


def problem_with(case, optimize, open_model):
    """None if the case passes, or is refused just as the list says."""
    reason = EXPECTED_REFUSALS.get(case.name)
    try:
        check(case, open_case(case, optimize, open_model), feed_of(case))
    except AssertionError as error:
        return f"the result is wrong: {error}"
    except upslope.Error as error:
        message = " ".join(str(error).split())
        if reason is not None:
            return None if reason in message else f"expected '{reason}', but got: {message}"
        if ONNX_RELEASE > NEWEST_LISTED_ONNX:
            return (
                f"{message}\n  If this case is new in onnx {onnx.__version__}, support it, or "
                f"add it to tests/data/{REFUSALS_FILE.name} and raise NEWEST_LISTED_ONNX."
            )
        return f"it is refused, but is not in tests/data/{REFUSALS_FILE.name}: {message}"
    return reason and f"it now passes; remove it from tests/data/{REFUSALS_FILE.name}"


@pytest.mark.parametrize("optimize", [True, False])
def test_cases(optimize, open_model):
    problems = [
        f"{case.name}: {problem}"
        for case in CASES
        if not re.search(DISPUTED, case.name)
        and (problem := problem_with(case, optimize, open_model))
    ]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.mark.skipif(ONNX_RELEASE != NEWEST_LISTED_ONNX, reason="other releases have other cases")
def test_each_listed_refusal_is_a_case():
    assert set(EXPECTED_REFUSALS) - {case.name for case in CASES} == set()
