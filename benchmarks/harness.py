"""Runs engines in turn, each in a process of its own, and prints tables."""

import json
import math
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

Figures = dict[str, float]
TURN_SECONDS = 0.15

# By default glibc hands large freed blocks back to the system, and PyTorch then spends much of its
# time in page faults. This launcher gives it its best.
KEEPING_FREED_MEMORY = ("env", f"MALLOC_MMAP_THRESHOLD_={2**30}", f"MALLOC_TRIM_THRESHOLD_={2**32}")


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
            printed = subprocess.check_output([*python, script, *map(str, arguments)], input=b"")
            taken.append(json.loads(printed))
    return [
        {name: statistics.median(sample[name] for sample in taken) for name in taken[0]}
        for taken in samples
    ]


def alternate(
    worker: str,
    commands: Sequence[Sequence[object]],
    check: Callable[[], None] = lambda: None,
    launcher: Sequence[str] = (),
    turns: int = 20,
    seconds: float = math.inf,
) -> list[Figures]:
    """The last figures of workers that take many short turns.

    A shared machine's speed drifts over seconds, and so all see the same drift. Those that wait are
    stopped, since idle thread pools spin. `check` is called before anything is timed. The turns
    end early once they have taken `seconds`, but not before the third.
    """

    def take_turn(process: subprocess.Popen[bytes], request: bytes) -> Figures:
        assert process.stdin
        assert process.stdout
        process.send_signal(signal.SIGCONT)
        process.stdin.write(request)
        if not (printed := process.stdout.readline()):
            sys.exit(f"{process.args!r} has failed")
        process.send_signal(signal.SIGSTOP)
        return dict(json.loads(printed))

    python = [*launcher, sys.executable, str(Path(__file__).with_name(worker))]
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for arguments in commands:
            line, pipe = [*python, *map(str, arguments)], subprocess.PIPE
            processes.append(subprocess.Popen(line, bufsize=0, stdin=pipe, stdout=pipe))
            take_turn(processes[-1], b"")
        check()
        deadline = time.monotonic() + seconds
        for turn in range(1, turns + 1):
            figures = [take_turn(process, b"\n") for process in processes]
            if turn >= 3 and time.monotonic() > deadline:
                break
        return figures
    finally:
        for process in processes:
            process.kill()
            process.wait()


def turns_given(report: Callable[[], Figures]) -> Iterator[None]:
    """A worker's side of `alternate`: it reports when it is ready, and after each turn."""
    print(json.dumps(report()), flush=True)
    for _ in sys.stdin:
        yield
        print(json.dumps(report()), flush=True)


def timed_turn(time_once: Callable[[], float]) -> list[float]:
    """A short run would show the caches that the last engine left, so the first is dropped."""
    taken = [time_once()]
    while sum(taken) < TURN_SECONDS:
        taken.append(time_once())
    return taken[1:] or taken


def _mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_mebibytes() -> float:
    """Mapped files count. getrusage would not do: its peak carries over from the parent."""
    return _mebibytes("VmHWM")


def private_mebibytes() -> float:
    """What a second process would need again, since mapped files are shared."""
    return _mebibytes("RssAnon")


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """In Markdown, with the columns lined up."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(c.ljust(w) for c, w in zip(row, widths, strict=True)) + " |")
    sys.stdout.flush()
