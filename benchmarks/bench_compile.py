"""Pretrained transformers against ONNX Runtime, and how compile time grows."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.transformers import optimizer

import upslope
from bench_models import race, save_feeds
from harness import print_table
from onnx_networks import Network
from pretrained import Feed, normal, onnx_file, tokens

# The model type, the heads and the width, for ONNX Runtime's transformer optimiser.
KINDS = {"minilm": ("bert", 12, 384), "vit": ("vit", 12, 768)}


def cases() -> list[tuple[str, str, list[Feed]]]:
    # More lengths than Upslope keeps plans for, so that each call makes one.
    lengths = np.random.default_rng(0).permutation(np.arange(8, 128))
    return [
        ("MiniLM, 128 tokens", "minilm", [tokens(1, 128, with_types=True)]),
        ("MiniLM, 8 to 127 tokens", "minilm", [tokens(1, n, with_types=True) for n in lengths]),
        ("ViT-B/16", "vit", [{"pixels": normal(1, 3, 224, 224)}]),
    ]


def transformers(thread_counts: list[int]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title, model, feeds in cases():
            source, compiled, fused = onnx_file(model), folder / "model.om", folder / "fused.onnx"
            upslope.compile(source, compiled)
            optimizer.optimize_model(str(source), *KINDS[model]).save_model_to_file(str(fused))
            save_feeds(feeds, folder)
            entrants = ("upslope", compiled), ("onnxruntime", fused), ("onnxruntime", source)
            for threads in thread_counts:
                ours, *peers = race(entrants, folder, threads)
                theirs = min(peers, key=lambda figures: figures["run"])
                ratio = ours["run"] / theirs["run"]
                times = f"{ours['run']:.2f} / {theirs['run']:.2f} = {ratio:.2f}"
                memory = [f"{ours[key]:.0f} / {theirs[key]:.0f}" for key in ("peak", "growth")]
                rows.append([title, threads, times, *memory])
    print("Each pair is Upslope / ONNX Runtime; lower is better.\n")
    print_table(["Model", "Threads", "Run, ms", "Peak MiB", "Growth once warm, MiB"], rows)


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
