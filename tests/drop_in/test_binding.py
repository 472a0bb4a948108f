"""OrtValue and IOBinding. A test that takes `engine` runs on ONNX Runtime too."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import upslope
import upslope.onnxruntime as ort
from support import make_model, node
from upslope.onnxruntime.transformers.io_binding_helper import TypeHelper

MODEL = make_model([node("Neg", "x"), node("Add", "x x", "z")], {"x": ["n"]}, "yz")
BFLOAT16 = onnx.TensorProto.BFLOAT16


@pytest.fixture(params=[ort, onnxruntime], ids=["upslope", "onnxruntime"])
def engine(request):
    return request.param


@pytest.fixture
def session(engine):
    return engine.InferenceSession(MODEL.SerializeToString())


@pytest.fixture
def x():
    return np.float32([1, 2])


def at(array):
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


def test_a_value_shares_its_array(engine, x):
    value = engine.OrtValue.ortvalue_from_numpy(x)
    assert (value.data_type(), value.element_type(), value.shape()) == ("tensor(float)", 1, [2])
    assert (value.device_name(), value.tensor_size_in_bytes()) == ("cpu", 8)
    assert [value.has_value(), value.is_tensor(), value.is_tensor_sequence()] == [True, True, False]
    assert value.data_ptr() == np.from_dlpack(value).ctypes.data == x.ctypes.data
    value.update_inplace(np.float32([3, 4]))
    assert x.tolist() == np.asarray(value).tolist() == [3, 4]
    with pytest.raises(RuntimeError):
        value.update_inplace(np.float32([1, 2, 3]))


def test_values_of_other_shapes(engine):
    assert engine.OrtValue.ortvalue_from_numpy(np.array(1)).shape() == []
    assert engine.OrtValue.ortvalue_from_numpy(np.arange(4)[::2]).numpy().tolist() == [0, 2]
    for kind in np.float16, onnx.TensorProto.FLOAT16:
        value = engine.OrtValue.ortvalue_from_shape_and_type([2, 0], kind)
        assert (value.data_type(), value.shape()) == ("tensor(float16)", [2, 0])


def test_runs_take_values(engine, session, x):
    feed = {"x": engine.OrtValue.ortvalue_from_numpy(x)}
    (z,) = session.run_with_ort_values(["z"], feed)
    assert [y.numpy().tolist() for y in session.run_with_ort_values(None, {"x": z})] == [
        [-2, -4],
        [4, 8],
    ]
    assert session.run(["y"], feed)[0].tolist() == [-1, -2]


def test_each_run_reads_and_writes_the_bound_memory(engine, session, x):
    binding, y, z = engine.IOBinding(session), np.zeros_like(x), np.zeros_like(x)
    binding.bind_input("x", *at(x))
    binding.bind_ortvalue_output("z", engine.OrtValue.ortvalue_from_numpy(z))
    binding.bind_output("y", *at(y))
    for _ in range(2):
        x += 1
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert (y.tolist(), z.tolist()) == ((-x).tolist(), (2 * x).tolist())
    assert [value.data_ptr() for value in binding.get_outputs()] == [z.ctypes.data, y.ctypes.data]
    assert not np.shares_memory(binding.copy_outputs_to_cpu()[0], z)


def test_outputs_come_in_the_order_of_binding(session, x):
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    for name in "zyz":
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    assert [y.tolist() for y in binding.copy_outputs_to_cpu()] == [[2, 4], [-1, -2]]
    binding.clear_binding_outputs()
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("wrong", [np.zeros(3, "f4"), np.zeros((1, 2), "f4"), np.zeros(2, "i4")])
def test_a_buffer_that_does_not_fit_is_refused(session, x, wrong):
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", *at(wrong))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert not wrong.any()


def test_an_output_may_overwrite_an_input(x):
    session = ort.InferenceSession(MODEL.SerializeToString())
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", *at(x))
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert [y.tolist() for y in binding.copy_outputs_to_cpu()] == [[-1, -2], [2, 4]]


def test_a_tensor_from_dlpack_takes_an_output(x):
    session, y = ort.InferenceSession(MODEL.SerializeToString()), np.zeros_like(x)

    class Foreign:  # with the older protocol, which has no way to say "writable"
        __dlpack_device__ = y.__dlpack_device__

        def __dlpack__(self, stream=None):
            return y.__dlpack__()

    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", ort.OrtValue.from_dlpack(Foreign()))
    session.run_with_iobinding(binding)
    assert y.tolist() == [-1, -2]


def test_bfloat16_in_raw_memory(engine, x):
    bits, y = x.astype(ml_dtypes.bfloat16), np.zeros((2, 1), ml_dtypes.bfloat16)
    model = make_model([node("Reshape", "x s")], {"x": bits}, weights={"s": [2, 1]})
    session = engine.InferenceSession(model.SerializeToString())
    value = engine.OrtValue.ortvalue_from_numpy_with_onnx_type(bits.view("u2"), BFLOAT16)
    assert session.run_with_ort_values(None, {"x": value})[0].data_type() == "tensor(bfloat16)"
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, BFLOAT16, [2], bits.ctypes.data)
    binding.bind_output("y", "cpu", 0, BFLOAT16, [2, 1], y.ctypes.data)
    session.run_with_iobinding(binding)
    assert y.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("q", "cpu", 0, np.float32, [0], 0), "no (in|out)put 'q'"),
        (("x", "cuda", 0, np.float32, [2], 4096), "buffers on 'cuda'"),
        (("x", "cpu", 0, np.float32, [2], 0), "not the address"),
        (("x", "cpu", 0, np.float32, [-1], 4096), "negative"),
        (("x", "cpu", 0, np.float32, ["n"], 4096), "integers"),
        (("x", "cpu", 0, None, [2], 4096), "element_type"),
        (("x", "cpu", 0, object, [2], 4096), "object"),
        (("x", "cpu", 0, onnx.TensorProto.INT4, [2], 4096), "packed"),
    ],
)
def test_bad_bindings(arguments, message):
    binding = ort.InferenceSession(MODEL.SerializeToString()).io_binding()
    for bind in binding.bind_input, binding.bind_output:
        with pytest.raises(upslope.Error, match=message):
            bind(*arguments)


def test_the_type_helper():
    session = ort.InferenceSession(MODEL.SerializeToString())
    assert TypeHelper.get_io_numpy_type_map(session) == dict.fromkeys("xyz", np.float32)
    assert TypeHelper.get_output_type(session, "z") == "tensor(float)"
    assert TypeHelper.ort_type_to_numpy_type("tensor(bool)") is bool
    for name in "bfloat16", "double", "float8e5m2fnuz", "int4", "uint64":
        number = TypeHelper.ort_type_to_onnx_type(f"tensor({name})")
        assert onnx.TensorProto.DataType.Name(number) == name.upper()
    with pytest.raises(ValueError, match="bfloat16"):
        TypeHelper.ort_type_to_numpy_type("tensor(bfloat16)")
