"""Inputs and outputs that are not plain tensors, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import upslope
import upslope.onnxruntime as ort
from support import make_model, node
from upslope.onnxruntime._sequences import flatten_inputs, gather_outputs

TENSOR = helper.make_tensor_type_proto(TensorProto.FLOAT, ["n"])
SEQUENCE = helper.make_sequence_type_proto(TENSOR)
OPTIONAL = helper.make_optional_type_proto(TENSOR)
A, B = np.float32([1, 0]), np.float32([3, 4, 5])


def model_of(nodes, inputs, output, weights=None):
    model = make_model(nodes, {}, [], weights)
    model.graph.input.extend(helper.make_value_info(*each) for each in inputs.items())
    model.graph.output.append(helper.make_value_info("y", output))
    return model.SerializeToString()


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    return value if value is None else (value.dtype, value.tolist())


CASES = {
    "sequence": (
        model_of([node("SequenceInsert", "s x")], {"s": SEQUENCE, "x": TENSOR}, SEQUENCE),
        [{"s": [A, B], "x": A}, {"s": [B], "x": A}],
    ),
    "a length that depends on sizes": (
        model_of([node("SplitToSequence", "x")], {"x": TENSOR}, SEQUENCE),
        [{"x": A}, {"x": B}],
    ),
    "optional input": (
        model_of(
            [node("OptionalHasElement", "o")],
            {"o": OPTIONAL},
            helper.make_tensor_type_proto(TensorProto.BOOL, []),
        ),
        [{"o": A}, {"o": None}, {}],
    ),
    "optional output": (
        model_of([node("Identity", "o")], {"o": OPTIONAL}, OPTIONAL),
        [{"o": A}, {"o": None}],
    ),
    "an output with no declared shape": (
        model_of(
            [node("Neg", "x")],
            {"x": TENSOR},
            helper.make_tensor_type_proto(TensorProto.FLOAT, None),
        ),
        [{"x": A}],
    ),
    "initializer": (
        model_of(
            [node("Add", "x w")],
            {"x": TENSOR, "w": helper.make_tensor_type_proto(TensorProto.FLOAT, [2])},
            TENSOR,
            {"w": A},
        ),
        [{"x": A}, {"x": A, "w": 5 * A}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_session_answers_as_onnxruntimes_does(case):
    model, feeds = CASES[case]

    def answers(module):
        session = module.InferenceSession(model)
        parts = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        described = [[(arg.name, arg.type, arg.shape) for arg in part] for part in parts]
        return described, [plain(session.run(None, feed)) for feed in feeds]

    assert answers(ort) == answers(onnxruntime)


def test_a_sequence_in_a_value_can_be_fed_back():
    session, x = ort.InferenceSession(CASES["sequence"][0]), ort.OrtValue.ortvalue_from_numpy(A)
    binding = session.io_binding()
    binding.bind_cpu_input("s", [])
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert (y.is_tensor_sequence(), y.data_type()) == (True, "seq(tensor(float))")
    assert plain(session.run(None, {"s": y, "x": B})) == plain([[A, B]])


@pytest.mark.parametrize(("feed", "message"), [({}, "missing"), ({"s": A}, "a list of arrays")])
def test_a_sequence_must_be_fed_as_a_list(feed, message):
    with pytest.raises(upslope.Error, match=f"input 's'.*{message}"):
        flatten_inputs(feed, {"s": "seq(tensor(float))"})


def test_joined_items_are_split():
    tensors = {"y[values]": B, "y[shapes]": np.array([[2, 1], [0, 7], [1, 1]])}
    (items,) = gather_outputs(tensors, {"y": "seq(tensor(float))"}).values()
    assert [item.shape for item in items] == [(2, 1), (0, 7), (1, 1)]
    assert items[2].item() == 5
