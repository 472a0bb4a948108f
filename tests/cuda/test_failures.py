import numpy as np
import onnx
import pytest

from support import make_model, node

# It calls every function of the driver that can fail.
WORK = """
def work():
    x = up.tensor(np.arange(4, dtype=np.float32), device="cuda")
    (x.sin() + 1).cpu()
    model = up.Model(sys.argv[1], "cuda")
    for _ in range(3):
        model.run({"x": np.ones((2, 3), np.float32)})
    return x.tolist()
"""

FAILURES = [
    ("cuDevicePrimaryCtxRetain", 2, "MemoryError", "nvidia-smi shows which processes"),
    ("cuDevicePrimaryCtxRetain", 46, "Error", "another process has the GPU to itself"),
    ("cuCtxPushCurrent_v2", 709, "Error", "cannot allocate memory: stand-in's error 709"),
    ("cuMemAlloc_v2", 2, "MemoryError", "cannot allocate 16 bytes on cuda:0"),
    (
        "cuMemAlloc_v2",
        700,
        "Error",
        "cannot allocate memory: stand-in's error 700 (error 700); a kernel",
    ),
    ("cuStreamCreate", 2, "MemoryError", "cannot create a stream"),
    ("cuMemcpyHtoDAsync_v2", 1, "Error", "cannot copy to the device: stand-in's error 1"),
    ("cuMemsetD32Async", 999, "Error", "cannot copy to the device: stand-in's error 999"),
    ("cuMemcpyDtoHAsync_v2", 1, "Error", "cannot copy from the device"),
    ("cuStreamSynchronize", 719, "Error", "cannot finish its work"),
    ("cuModuleLoadData", 2, "MemoryError", "cannot load a kernel"),
    ("cuModuleLoadData", 209, "Error", "install an NVRTC that knows this GPU"),
    ("cuModuleLoadData", 218, "Error", "cannot load a kernel: stand-in's error 218"),
    ("cuModuleLoadData", 221, "Error", "libnvidia-ptxjitcompiler"),
    ("cuModuleLoadData", 222, "Error", "update the driver"),
    ("cuModuleGetFunction", 500, "Error", "cannot load a kernel: stand-in's error 500"),
    ("cuLaunchKernel", 701, "Error", "cannot launch a kernel"),
    ("cuEventCreate", 2, "MemoryError", "cannot create an event"),
    ("cuEventRecord", 400, "Error", "cannot record an event"),
    ("cuStreamWaitEvent", 400, "Error", "cannot wait for an event"),
    ("cuGraphLaunch", 719, "Error", "cannot launch a graph"),
]


@pytest.fixture
def source(tmp_path):
    nodes = [node("Softmax", "x", "s"), node("MatMul", "s w")]
    model = make_model(nodes, {"x": [2, 3]}, weights={"w": np.ones((3, 3), np.float32)})
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(("function", "status", "kind", "words"), FAILURES)
def test_each_failure_has_its_own_message(function, status, kind, words, stand_in, source):
    program = f"""
inject("{function}", {status}, 1000)
print(error_of(work))
inject("{function}", 0, 0)
print(work())
"""
    error, afterwards = stand_in.run(WORK + program, source).splitlines()
    assert error.startswith(kind)
    assert words in error
    assert ("out of memory" in error) == (status == 2)
    assert ("update the driver" in error) == (status == 222)
    assert afterwards == "[0.0, 1.0, 2.0, 3.0]"


@pytest.mark.parametrize(
    ("function", "status", "words"),
    [
        ("cuInit", 803, "reboot"),
        ("cuInit", 34, "folder of stubs"),
        ("cuDeviceGetCount", 802, "fabric manager"),
        ("cuDeviceGetAttribute", 999, "cannot describe the device"),
    ],
)
def test_a_driver_that_cannot_start_leaves_the_cpu(function, status, words, stand_in):
    program = f"""
        inject("{function}", {status})
        print(error_of(lambda: up.ones(1, device="cuda")), up.ones(2).sum().item())
        """
    output = stand_in.run(program)
    assert words in output
    assert output.endswith("or use the device cpu 2.0")


@pytest.mark.parametrize(
    "function", ["cuStreamBeginCapture_v2", "cuStreamEndCapture", "cuGraphInstantiateWithFlags"]
)
def test_a_plan_runs_without_its_graph(function, stand_in, source):
    program = f"inject('{function}', 2, 1000)\nprint(calls(work, '{function}', 'cuGraphLaunch'))"
    assert stand_in.run(WORK + program, source) == "[1, 0]"


def test_graphs_can_be_turned_off(stand_in, source):
    program = WORK + "print(calls(work, 'cuStreamBeginCapture_v2'))"
    assert stand_in.run(program, source) == "[1]"
    assert stand_in.run(program, source, UPSLOPE_DISABLE="gpu-graphs") == "[0]"


def test_a_lack_of_memory_does_not_turn_cublas_off(stand_in):
    program = """
        x = up.empty(256, 256, device="cuda")
        inject("cublasGemmStridedBatchedEx", 3, 2)
        print(error_of(lambda: x @ x))
        inject("cublasGemmStridedBatchedEx", 0, 0)
        print(calls(lambda: x @ x, "cuLaunchKernel"))
        inject("cublasGemmStridedBatchedEx", 13)
        print(error_of(lambda: x @ x))
        """
    lacking, launches, failed = stand_in.run(program).splitlines()
    assert lacking.startswith("MemoryError: out of memory: cuBLAS cannot multiply")
    assert (launches, failed) == ("[0]", "Error: cuBLAS cannot multiply: error 13")


@pytest.mark.parametrize("function", ["cuModuleLoadData", "cuStreamCreate", "cublasCreate_v2"])
def test_cached_blocks_make_way(function, stand_in, source):
    program = f"""
up.ones(1, device="cuda").cpu()
up.empty(50 << 20, dtype=up.uint8, device="cuda")
inject("{function}", 2)
work()
up.empty(256, 256, device="cuda") @ up.empty(256, 256, device="cuda")
print(count("bytes") < 50 << 20, count("cuBLAS") > 0)
"""
    assert stand_in.run(WORK + program, source) == "True True"
