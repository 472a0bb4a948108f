"""logsumexp and ResNet-50 on a GPU, beside PyTorch: python bench_gpu.py [DEVICE]

PyTorch has no OpenCL, so beside that device it runs on the CPU, and the ratios say little.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

import upslope as up
from harness import print_table
from onnx_networks import Network, resnet50

Call = Callable[[], Any]


def race(ours: Call, theirs: Call, calls: int, tolerance: float) -> str:
    """Back-to-back calls, and then a read of the last result, which waits for them all."""
    actual, expected = (np.asarray(call().cpu().numpy(), float) for call in (ours, theirs))
    if not np.abs(actual - expected).max() <= tolerance * np.abs(expected).max():
        sys.exit("the outputs differ")
    rounds: list[list[float]] = [[], []]
    for _ in range(5):
        for times, call in zip(rounds, (ours, theirs), strict=True):
            start = time.perf_counter()
            for _call in range(calls - 1):
                call()
            call().cpu()
            times.append(1e6 * (time.perf_counter() - start) / calls)
    our_time, their_time = map(statistics.median, rounds)
    return f"{their_time:.1f} / {our_time:.1f} = {their_time / our_time:.1f}x"


def race_logsumexp(array: Any, device: str, peer_device: str) -> str:
    x, peer = up.tensor(array, device=device), torch.tensor(array, device=peer_device)
    tolerance = 10 * np.finfo(array.dtype).eps
    return race(lambda: up.logsumexp(x, -1), lambda: torch.logsumexp(peer, -1), 1000, tolerance)


def as_torch(model: onnx.ModelProto, device: str) -> Callable[[Any], Any]:
    """For the operators of a ResNet, as torchvision calls them."""
    f = torch.nn.functional
    layers: dict[str, Callable[..., Any]] = {
        "Add": lambda a, x, y: x + y,
        "BatchNormalization": lambda a, x, w, b, mean, var: f.batch_norm(x, mean, var, w, b),
        "Conv": lambda a, x, w: f.conv2d(x, w, None, a["strides"], a["pads"][:2]),
        "Flatten": lambda a, x: x.flatten(1),
        "Gemm": lambda a, x, w, b: f.linear(x, w, b),
        "GlobalAveragePool": lambda a, x: f.adaptive_avg_pool2d(x, 1),
        "MaxPool": lambda a, x: f.max_pool2d(x, a["kernel_shape"], a["strides"], a["pads"][:2]),
        "Relu": lambda a, x: x.relu_(),
    }
    values = {
        t.name: torch.tensor(numpy_helper.to_array(t), device=device)
        for t in model.graph.initializer
    }
    steps = [
        (
            layers[n.op_type],
            {a.name: helper.get_attribute_value(a) for a in n.attribute},
            list(n.input),
            n.output[0],
        )
        for n in model.graph.node
    ]

    def run(image: Any) -> Any:
        values["input"] = torch.from_numpy(image).to(device)
        for layer, attributes, inputs, output in steps:
            values[output] = layer(attributes, *(values[name] for name in inputs))
        return values["logits"].cpu()

    return run


def race_resnet(device: str, peer_device: str) -> str:
    """Both start from an image on the host, and end with the scores there."""
    source = resnet50(Network())
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(source, Path(folder, "m.onnx"))
        model = up.Model(Path(folder, "m.onnx"), device)
    peer = as_torch(source, peer_device)
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    calls = 50 if peer_device == "cuda" else 1
    return race(
        lambda: up.from_numpy(model.run({"input": image})[0]), lambda: peer(image), calls, 1e-4
    )


def main(device: str = "cuda") -> None:
    peer_device = "cuda" if device.startswith("cuda") else "cpu"
    torch.backends.cudnn.allow_tf32 = False  # the same precision
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    print(f"Upslope {up.__version__} on {device}, PyTorch {torch.__version__} on {peer_device}\n")
    rows = []
    for dtype in ("float32", "float16"):
        for shape in ([64, 64], [1024, 512]):
            array = np.random.default_rng(0).standard_normal(shape).astype(dtype)
            rows.append([f"logsumexp, {shape} {dtype}", race_logsumexp(array, device, peer_device)])
    rows.append(["ResNet-50, batch 1", race_resnet(device, peer_device)])
    print_table(["Case", "PyTorch / Upslope, us"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
