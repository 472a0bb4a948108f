"""`up.jit` against PyTorch, `torch.compile` and our eager code, forward and backward on one thread.

Alone, it takes the names of cases, of engines, or both: python bench_jit.py mish tiny upslope-jit
"""

import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import jit_cases
from harness import KEEPING_FREED_MEMORY, Figures, alternate, print_table

ENGINES = ("torch", "torch-compile", "upslope", "upslope-jit")
CASES = (*jit_cases.CASES, "tiny")


def compare_results(files: Sequence[Path]) -> None:
    reference, *others = map(np.load, files)
    for name, expected in reference.items():
        for file, results in zip(files[1:], others, strict=True):
            error = np.abs(results[name] - expected).max() / np.abs(expected).max()
            if results[name].shape != expected.shape or not error <= 1e-4:
                sys.exit(f"{name}: {file.stem} differs by {error:.1e} of the largest")


def print_functions(cases: Sequence[str], runs: dict[str, Figures]) -> None:
    """A speed-up is that of the last engine over the faster PyTorch, or else over the first."""
    *_, last = runs
    peers = [name for name in runs if name.startswith("torch")] or list(runs)[:1]
    speedups = [min(runs[peer][case] for peer in peers) / runs[last][case] for case in cases]
    rows = [
        [
            f"{case} {jit_cases.CASES[case][1][0]}",
            *(f"{1e3 * figures[case]:.2f}" for figures in runs.values()),
            f"{speedup:.2f}x",
            f"{1e3 * runs[last][f'{case}, first']:.0f}",
        ]
        for case, speedup in zip(cases, speedups, strict=True)
    ]
    mean = f"{statistics.geometric_mean(speedups):.2f}x"
    rows.append(["Geometric mean", *[""] * len(runs), mean, ""])
    print_table(["Forward and backward, ms", *runs, "Speed-up", "First call"], rows)


def print_tiny(runs: dict[str, Figures]) -> None:
    """The kernels take almost none of this time, so it bounds the cost of a cached call."""
    labels = [label for label in next(iter(runs.values())) if label.startswith("Forward")]
    rows = [[label, *(f"{1e6 * run[label]:.1f}" for run in runs.values())] for label in labels]
    print_table(["x * y + x on 4 elements, us", *runs], rows)


def measure(cases: Sequence[str], engines: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{engine}.npz") for engine in engines]
        figures = alternate(
            "jit_worker.py",
            [[file.stem, file, *cases] for file in files],
            check=lambda: compare_results(files),
            launcher=KEEPING_FREED_MEMORY,
            turns=7,
        )
    runs = dict(zip(engines, figures, strict=True))
    if functions := [case for case in cases if case != "tiny"]:
        print_functions(functions, runs)
    if "tiny" in cases:
        print()
        print_tiny(runs)


def jit(_thread_counts: list[int]) -> None:
    measure(CASES, ENGINES)


def main(names: list[str]) -> None:
    if unknown := set(names) - {*CASES, *ENGINES}:
        sys.exit(f"nothing is named {', '.join(unknown)}; there are: {', '.join(CASES + ENGINES)}")
    measure(
        [c for c in CASES if c in names] or CASES, [e for e in ENGINES if e in names] or ENGINES
    )


if __name__ == "__main__":
    main(sys.argv[1:])
