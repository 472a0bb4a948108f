"""Eager calls from Python against PyTorch."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from harness import Figures, measure_in_turn, print_table

LIBRARIES = ("upslope", "torch")


def compare_results(suite: str, threads: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / f"{library}.npz" for library in LIBRARIES]
        commands = [
            [name, suite, threads, file] for name, file in zip(LIBRARIES, files, strict=True)
        ]
        measure_in_turn("eager_worker.py", commands, rounds=1)
        ours, theirs = map(np.load, files)
        for case, expected in theirs.items():
            error = np.abs(ours[case] - expected).max() / np.abs(expected).max()
            if not error <= (2e-3 if expected.dtype == np.float16 else 1e-4):
                sys.exit(f"{case}: the results differ by {error:.1e} of the largest")


def measure(suite: str, threads: int) -> list[Figures]:
    compare_results(suite, threads)
    return measure_in_turn(
        "eager_worker.py", [[name, suite, threads] for name in LIBRARIES], rounds=5
    )


def speedup(ours: float, theirs: float) -> str:
    digits = 2 if ours < 1 else 1 if ours < 100 else 0
    return f"{theirs:.{digits}f} / {ours:.{digits}f} = {theirs / ours:.1f}x"


def autograd(_thread_counts: list[int]) -> None:
    """Four elements are never split between threads."""
    ours, theirs = measure("autograd", 1)
    rows = [[case, speedup(ours[case], theirs[case])] for case in ours]
    print_table(["On 4 elements", "PyTorch / Upslope, us"], rows)


def logsumexp(thread_counts: list[int]) -> None:
    runs = [measure("logsumexp", threads) for threads in thread_counts]
    cases = [case for case in runs[0][0] if case not in ("sum", "memory")]
    rows = [[case, *(speedup(ours[case], theirs[case]) for ours, theirs in runs)] for case in cases]
    largest = "[4096, 8192] float32, axis 1"
    rows.append(
        [f"{largest}, against PyTorch's sum", *(speedup(a[largest], b["sum"]) for a, b in runs)]
    )
    rows.append(
        [f"{largest}, extra MiB", *(f"{b['memory']:.0f} / {a['memory']:.0f}" for a, b in runs)]
    )
    print_table(
        ["logsumexp: PyTorch / Upslope, us", *(f"{n} thread(s)" for n in thread_counts)], rows
    )
