"""Whole image classifiers against ONNX Runtime: fp32, batch 1, 224 x 224."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import upslope
from harness import Figures, measure_in_turn, print_table
from onnx_networks import NETWORKS, Network

SHAPE = (1, 3, 224, 224)
MODELS = ("resnet50", "mobilenet_v2", "mobilenet_v3_small", "squeezenet1_1", "densenet121")


def write_model(name: str, folder: Path) -> None:
    """With fixed sizes, which is ONNX Runtime's best case."""
    model = NETWORKS[name](Network())
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, SHAPE, strict=True):
        dim.dim_value = size
    onnx.save(model, folder / "model.onnx")
    upslope.compile(folder / "model.onnx", folder / "model.om")
    save_feeds([{"input": np.random.default_rng(0).standard_normal(SHAPE, np.float32)}], folder)


def save_feeds(feeds: Sequence[Mapping[str, Any]], folder: Path) -> None:
    arrays = {f"{i}/{name}": x for i, feed in enumerate(feeds) for name, x in feed.items()}
    np.savez(folder / "inputs.npz", **arrays)


def race(entrants: Sequence[tuple[str, Path]], folder: Path, threads: int) -> list[Figures]:
    """Each entrant is an engine and its file. All must give the last one's output."""
    outputs = [folder / f"output{i}.npy" for i in range(len(entrants))]
    commands = [
        [*entrant, folder / "inputs.npz", threads, output]
        for entrant, output in zip(entrants, outputs, strict=True)
    ]
    measure_in_turn("model_worker.py", commands, rounds=1)
    expected = np.load(outputs[-1])
    for (_, model), output in zip(entrants, outputs, strict=True):
        error = np.abs(np.load(output) - expected).max() / np.abs(expected).max()
        if not error <= 1e-4:
            sys.exit(f"{model}: the outputs differ by {error:.1e} of the largest")
    return measure_in_turn("model_worker.py", commands, rounds=5)


def compare(name: str, folder: Path, threads: int) -> list[object]:
    entrants = ("upslope", folder / "model.om"), ("onnxruntime", folder / "model.onnx")
    ours, theirs = race(entrants, folder, threads)
    bench = ["bench", str(folder / "model.om"), f"--threads={threads}", "--runs=1", "--json"]
    report = json.loads(subprocess.check_output([sys.executable, "-m", "upslope", *bench]))
    gflops = 2e-6 * report["multiply_adds"] / ours["run"]
    return [
        name,
        threads,
        f"{ours['run']:.2f} / {theirs['run']:.2f} = {ours['run'] / theirs['run']:.2f}",
        f"{ours['first']:.0f} / {theirs['first']:.0f} = {ours['first'] / theirs['first']:.2f}",
        f"{ours['peak']:.0f} / {theirs['peak']:.0f}",
        f"{gflops / report['peak_gflops']:.0%} of {report['peak_gflops']:.0f}",
    ]


def main(thread_counts: list[int]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in MODELS:
            write_model(name, Path(folder))
            rows += [compare(name, Path(folder), threads) for threads in thread_counts]
    print("Each pair is Upslope / ONNX Runtime; lower is better.\n")
    header = ["Model", "Threads", "Run, ms", "Load and first result, ms", "Peak MiB"]
    print_table([*header, "Share of FMA peak, GFLOP/s"], rows)
