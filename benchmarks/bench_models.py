"""Whole models in fp32, against ONNX Runtime and OpenVINO."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chart import draw_speedups
from harness import Figures, alternate, measure_in_turn, print_table
from model_cases import HELD_OUT, SERVING, TUNED, Case, Entrant

BUILD = Path(__file__).parents[1] / "build"
CHART = Path(__file__).parents[1] / "docs" / "speed.svg"
PEERS = ("onnxruntime", "openvino")
Results = dict[str, Figures]  # by engine


def commands_for(entrants: Sequence[Entrant], folder: Path, threads: int) -> list[list[object]]:
    return [
        [*entrant, folder / "inputs.npz", threads, folder / f"output{i}.npy"]
        for i, entrant in enumerate(entrants)
    ]


def fastest(entrants: Sequence[Entrant], figures: Sequence[Figures], figure: str) -> Results:
    """Of an engine's files, the faster counts."""
    slowest_first = sorted(zip(entrants, figures, strict=True), key=lambda pair: -pair[1][figure])
    return {engine: measured for (engine, _), measured in slowest_first}


def race(
    entrants: Sequence[Entrant],
    folder: Path,
    threads: int,
    worker: str = "model_worker.py",
    launcher: Sequence[str] = (),
    turns: int = 20,
) -> Results:
    """All must give the last entrant's output."""
    commands = commands_for(entrants, folder, threads)
    outputs = [str(command[-1]) for command in commands]

    def compare_outputs() -> None:
        expected = np.load(outputs[-1])
        for (engine, model), output in zip(entrants, outputs, strict=True):
            error = np.abs(np.load(output) - expected).max() / np.abs(expected).max()
            if not error <= 1e-4:
                sys.exit(f"{engine} on {model}: the outputs differ by {error:.1e} of the largest")

    return fastest(entrants, alternate(worker, commands, compare_outputs, launcher, turns), "run")


def races(case: Case, thread_counts: list[int], **options: Any) -> Iterator[tuple[int, Results]]:
    with tempfile.TemporaryDirectory() as folder:
        entrants = case.write(Path(folder))
        for threads in thread_counts:
            yield threads, race(entrants, Path(folder), threads, **options)


def speedup(results: Results, figure: str) -> float:
    return min(results[peer][figure] for peer in PEERS) / results["upslope"][figure]


def cells(results: Results, figure: str) -> list[str]:
    times = (f"{results[engine][figure]:.4g}" for engine in ("upslope", *PEERS))
    return [*times, f"{speedup(results, figure):.2f}x"]


TIMES = ("Upslope, ms", "ONNX Runtime", "OpenVINO", "Faster by")


def models(thread_counts: list[int]) -> None:
    measured = {name: dict(races(case, thread_counts)) for name, case in TUNED.items()}
    print_speeds(measured)
    rows = []
    for name, by_threads in measured.items():
        results = by_threads[thread_counts[-1]]
        pair = results["upslope"], results["onnxruntime"]
        memory = (" / ".join(f"{f[key]:.0f}" for f in pair) for key in ("peak", "private"))
        rows.append([name, *memory])
    print_table(["Upslope / ONNX Runtime", "Peak MiB", "Private MiB"], rows)
    growth = measured["MiniLM, 8 to 127 tokens"][thread_counts[-1]]["upslope"]["growth"]
    print(f"\nWith a new length on each call, the peak grows by {growth:.0f} MiB once warm.")
    speedups = {
        name: {threads: speedup(results, "run") for threads, results in by_threads.items()}
        for name, by_threads in measured.items()
    }
    draw_speedups(speedups, CHART)


def print_speeds(measured: dict[str, dict[int, Results]]) -> None:
    rows = [
        [name, threads, *cells(results, "run")]
        for name, by_threads in measured.items()
        for threads, results in by_threads.items()
    ]
    print_table(["Model", "Threads", *TIMES], rows)
    print()


def held_out(thread_counts: list[int]) -> None:
    measured = {name: dict(races(case, thread_counts)) for name, case in HELD_OUT.items()}
    print_speeds(measured)
    for threads in thread_counts:
        mean = statistics.geometric_mean(speedup(m[threads], "run") for m in measured.values())
        print(f"Geometric mean at {threads} thread(s): {mean:.2f}x")


def share_of_peak(model: Path, threads: int) -> str:
    """It counts a direct convolution's arithmetic, so Winograd's method can pass 100%."""
    bench = ["bench", str(model), f"--threads={threads}", "--json"]
    report = json.loads(subprocess.check_output([sys.executable, "-m", "upslope", *bench]))
    return f"{report['gflops'] / report['peak_gflops']:.0%} of {report['peak_gflops']:.0f} GFLOP/s"


def loading(thread_counts: list[int]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        entrants = TUNED["ResNet-50"].write(Path(folder))
        for threads in thread_counts:
            commands = commands_for(entrants, Path(folder), threads)
            results = fastest(entrants, measure_in_turn("model_worker.py", commands, 5), "first")
            share = share_of_peak(entrants[0][1], threads)
            rows.append(["ResNet-50", threads, *cells(results, "first"), share])
    print_table(["Load and first result", "Threads", *TIMES, "Later runs: share of FMA peak"], rows)


def serving(thread_counts: list[int]) -> None:
    rows = [
        [title, callers, *cells(results, figure)]
        for callers, results in races(SERVING, thread_counts, worker="serving_worker.py", turns=10)
        for title, figure in (("Time for each request", "run"), ("p99 latency", "p99"))
    ]
    print_table(["Serving MiniLM", "Callers", *TIMES], rows)
    tokens = np.concatenate([feed["attention_mask"].ravel() for feed in SERVING.feeds])
    print(f"\n{1 - tokens.mean():.0%} of the tokens are padding.")


def many_cores(_: list[int]) -> None:
    """A model, not a measurement; many_cores.cpp says what it leaves out."""
    rows, counts = [], (8, 16, 64)
    for name in ("ResNet-50", "MobileNetV2", "ViT-B/16", "MiniLM, 128 tokens"):
        with tempfile.TemporaryDirectory() as folder:
            (_engine, model), *_peers = TUNED[name].write(Path(folder))
            command = [str(BUILD / "tests/many_cores"), str(model), f"{folder}/inputs.npz"]
            one, *many = (
                json.loads(subprocess.check_output([*command, f"{n}"])) for n in (1, *counts)
            )
        most = many[-1]
        speedups = (f"{one['run'] / figures['run']:.1f}x" for figures in many)
        task = f"{1e3 * most['work'] / most['tasks']:.1f}"
        rows.append([name, *speedups, most["loops"], task, f"{most['serial']:.2f}"])
    header = [*(f"{n} threads" for n in counts), "Barriers", "A task, us", "Serial, ms"]
    print_table(["Modelled speed-up", *header], rows)


def avx2(thread_counts: list[int]) -> None:
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        print("This CPU has no AVX2.")
        return
    held = "env", "UPSLOPE_SIMD=avx2", "ONEDNN_MAX_CPU_ISA=AVX2"
    rows = []
    for threads, results in races(TUNED["ResNet-50"], thread_counts, launcher=held):
        ours, theirs = (results[engine]["run"] for engine in ("upslope", "openvino"))
        rows.append(["ResNet-50", threads, f"{ours:.4g}", f"{theirs:.4g}", f"{theirs / ours:.2f}x"])
    print_table(["Held to AVX2", "Threads", "Upslope, ms", "OpenVINO", "Faster by"], rows)
