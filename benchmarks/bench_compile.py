"""How compile time grows with the number of nodes."""

import statistics
import tempfile
import time
from pathlib import Path

import onnx

import upslope
from harness import print_table
from onnx_networks import Network


def deep_network(nodes: int) -> onnx.ModelProto:
    net, x = Network(), "input"
    for block in range(nodes // 5):
        y = net.relu(net.norm(net.conv(x, f"conv{block}", 3, 3), f"norm{block}"))
        x = net.op("Add", x, net.op("Softmax", y, axis=1))
    return net.finish(x)


def compile_time(_: list[int]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "deep.onnx")
        for nodes in (1000, 3000, 10000):
            onnx.save(deep_network(nodes), source)
            times = []
            for _run in range(5):
                start = time.perf_counter()
                upslope.compile(source, source.with_suffix(".om"))
                times.append(1e3 * (time.perf_counter() - start))
            median = statistics.median(times)
            rows.append([nodes, f"{median:.0f}", f"{1e3 * median / nodes:.0f}"])
    print_table(["Nodes", "Compile, ms", "For each node, us"], rows)
