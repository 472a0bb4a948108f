"""What is launched, and when the host waits. The stand-in runs no kernel, only cuBLAS."""

import numpy as np
import onnx
import pytest

from cuda_support import NVRTC
from onnx_networks import Network, resnet50
from support import make_model, node

PRODUCTS = """
rng = np.random.default_rng(0)
for dtype in (up.float32, up.float64, up.float16, up.bfloat16):
    for left, right in [((300, 256), (256, 260)), ((5, 150, 160), (5, 160, 170))]:
        a, b = rng.integers(-1, 2, left), rng.integers(-1, 2, right)
        x = up.tensor(a, dtype).to("cuda")
        turned = up.tensor(b.swapaxes(-1, -2).copy(), dtype).to("cuda").mT
        for y in (up.tensor(b, dtype).to("cuda"), turned):
            (launches,) = calls(lambda: globals().update(product=x @ y), "cuLaunchKernel")
            print(launches, np.array_equal(product.cpu().double().numpy(), a @ b))
"""


def test_large_products_of_each_type_go_to_cublas(stand_in):
    assert stand_in.run(PRODUCTS).splitlines() == ["0 True"] * 16


def test_our_kernel_serves_without_cublas(stand_in):
    def launches(output):
        return [line.split()[0] for line in output.splitlines()]

    assert launches(stand_in.run(PRODUCTS, libraries=NVRTC)) == ["1"] * 16
    warning = "upslope: cuBLAS cannot start on cuda:0 (error 1), so large products are slower\n"
    output = stand_in.run("inject('cublasCreate_v2', 1, 1000)" + PRODUCTS, stderr=warning)
    assert launches(output) == ["1"] * 16
    output = stand_in.run("inject('cublasGemmStridedBatchedEx', 15)" + PRODUCTS)
    assert launches(output) == ["1"] * 4 + ["0"] * 12


def test_a_float16_layer_goes_to_cublas(stand_in, tmp_path):
    x, w = np.ones((300, 256), np.float16), np.ones((256, 260), np.float16)
    nodes = [node("Gemm", "x w b", "p"), node("Relu", "p")]
    onnx.save(make_model(nodes, {"x": x}, weights={"w": w, "b": w[0]}), tmp_path / "m.onnx")
    program = """
        model, feed = up.Model(sys.argv[1], "cuda"), {"x": np.ones((300, 256), np.float16)}
        model.run(feed)
        print(calls(lambda: model.run(feed), "cuBLAS")[0])
        """
    assert stand_in.run(program, tmp_path / "m.onnx") == "1"


def test_a_model_on_the_device_is_one_graph_and_no_wait(stand_in, tmp_path):
    onnx.save(resnet50(Network()), tmp_path / "m.onnx")
    program = """
        model = up.Model(sys.argv[1], "cuda")
        feed = {"input": up.empty(1, 3, 64, 64, device="cuda")}
        for _ in range(4):
            (scores,) = model.run_on_device(feed)
        names = "cuGraphLaunch", "cuLaunchKernel", "cuMemAlloc_v2", "waits"
        for _ in range(4):
            print(calls(lambda: globals().update(scores=model.run_on_device(feed)[0]), *names))
        print(scores.device)
        """
    output = stand_in.run(program, tmp_path / "m.onnx")
    assert output.splitlines()[2:] == ["[1, 0, 0, 0]"] * 2 + ["cuda:0"]


def test_segments_do_not_wait_for_each_other(stand_in, tmp_path):
    def branch(op):
        outputs = [onnx.helper.make_empty_tensor_value_info(op)]
        return onnx.helper.make_graph([node(op, "a", op)], op, [], outputs)

    choice = node("If", "c", "b", then_branch=branch("Sin"), else_branch=branch("Cos"))
    nodes = [node("Exp", "x", "a"), choice, node("Softmax", "b")]
    onnx.save(make_model(nodes, {"x": [4], "c": np.array(True)}), tmp_path / "m.onnx")
    program = """
        model = up.Model(sys.argv[1], "cuda")
        feed = {"x": up.empty(4, device="cuda"), "c": np.array(True)}
        model.run_on_device(feed)
        print(calls(lambda: model.run_on_device(feed), "waits"))
        """
    assert stand_in.run(program, tmp_path / "m.onnx") == "[0]"


@pytest.mark.parametrize(
    "function",
    [
        "lambda x: x.logsumexp(-1)",
        "lambda x: x.softmax(-1) * x.log_softmax(-1)",
        "lambda x: up.scaled_dot_product_attention(x, x, x, x.detach() > 0)",
        "up.jit(lambda x: (x @ x).tanh().logsumexp(-1))",
    ],
)
def test_forward_and_backward_do_not_wait(function, stand_in):
    program = f"""
        x, function = up.empty(64, 64, device="cuda").requires_grad_(), {function}
        step = lambda: function(x).sum().backward()
        for _ in range(3):
            step()
        print(calls(step, "waits"))
        """
    assert stand_in.run(program) == "[0]"


def test_attention_stores_no_scores(stand_in):
    program = """
        x = up.empty(8, 8192, 64, device="cuda")
        attend = lambda: up.scaled_dot_product_attention(x, x, x, is_causal=True)
        print(calls(attend, "cuLaunchKernel"))
        print(count("bytes") // (4 * x.numel()))
        """
    assert stand_in.run(program).split() == ["[1]", "2"]


def test_threads_run_and_record_at_once(stand_in, tmp_path):
    nodes = [node("Gather", "table i", "e"), node("MatMul", "e table", "p"), node("Softmax", "p")]
    weights = {"table": np.ones((256, 256), np.float32)}
    onnx.save(
        make_model(nodes, {"i": np.zeros(256, np.int64)}, weights=weights), tmp_path / "m.onnx"
    )
    program = """
        from concurrent.futures import ThreadPoolExecutor
        model = up.Model(sys.argv[1], "cuda")
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: model.run({"i": np.zeros(256, np.int64)}), range(24)))
        print(count("cuGraphLaunch") > 0)
        """
    assert stand_in.run(program, tmp_path / "m.onnx") == "True"
