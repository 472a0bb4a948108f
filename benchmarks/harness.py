"""Runs engines in turn, each in a process of its own, and prints tables."""

import json
import re
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

Figures = dict[str, float]


def measure_in_turn(
    worker: str,
    commands: Sequence[Sequence[object]],
    rounds: int,
    launchers: Sequence[Sequence[str]] = (),
) -> list[Figures]:
    """For each list of arguments, the median over the rounds of each figure the worker prints."""
    script = Path(__file__).with_name(worker)
    samples: list[list[Figures]] = [[] for _ in commands]
    for _ in range(rounds):
        for index, (taken, arguments) in enumerate(zip(samples, commands, strict=True)):
            python = [*(launchers[index] if launchers else ()), sys.executable]
            printed = subprocess.check_output([*python, script, *map(str, arguments)])
            taken.append(json.loads(printed))
    return [
        {name: statistics.median(sample[name] for sample in taken) for name in taken[0]}
        for taken in samples
    ]


def peak_mebibytes() -> float:
    """Mapped files count. getrusage would not do: its peak carries over from the parent."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """In Markdown, with the columns lined up."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(c.ljust(w) for c, w in zip(row, widths, strict=True)) + " |")
    sys.stdout.flush()
