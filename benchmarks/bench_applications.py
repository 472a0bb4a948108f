"""Real applications' models, on the feeds that the applications gave them, against ONNX Runtime.

MODELS="piper t5-decoder" in the environment picks the models whose names begin with those words.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from applications.driver import APPLICATIONS, RECORDINGS, Application, run_reference
from harness import Figures, alternate, measure_in_turn, print_table

WORKER = "application_worker.py"
ENGINES = "onnxruntime", "upslope.onnxruntime"


def recordings(prefixes: tuple[str, ...]) -> dict[Path, Application]:
    found = {}
    for name, application in APPLICATIONS.items():
        wanted = any(name.startswith(prefix[: len(name)]) for prefix in prefixes)
        if wanted and not application.arguments:  # IO binding runs the same models
            run_reference(name)
            for folder in sorted(RECORDINGS.glob(f"{name}-*")):
                if folder.name.startswith(prefixes):
                    found[folder] = application
    return found


def launcher(scratch: Path) -> list[str]:
    return ["env", "ORT_DISABLE_TELEMETRY=1", f"XDG_CACHE_HOME={scratch}"]


def time_starts(recording: Path, threads: int, scratch: Path) -> list[Figures]:
    """ONNX Runtime's start, our second, and our first, which fills the compile cache."""
    commands = [[engine, recording, threads] for engine in ENGINES]
    (recording / "model.onnx").read_bytes()  # or whoever goes first would wait for the disk
    first = measure_in_turn(WORKER, commands[1:], 1, [launcher(scratch)])
    return measure_in_turn(WORKER, commands, 3, [launcher(scratch)] * 2) + first


def time_calls(
    recording: Path, application: Application, threads: int, scratch: Path
) -> list[float]:
    """ONNX Runtime's mean time for a call, and ours."""
    outputs = [scratch / f"{engine}.npz" for engine in ENGINES]

    def compare_outputs() -> None:
        try:
            application.check(np.load(outputs[1]), np.load(outputs[0]))
        except ValueError as error:
            sys.exit(f"{recording.name}: {error}")

    commands = [[e, recording, threads, path] for e, path in zip(ENGINES, outputs, strict=True)]
    figures = alternate(WORKER, commands, compare_outputs, launcher(scratch), seconds=2)
    return [measured["run"] for measured in figures]


def print_summary(title: str, ratios: dict[str, float]) -> None:
    mean, lowest = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    print(f"{title}: geometric mean {mean:.2f}x, lowest {ratios[lowest]:.2f}x ({lowest})")


def applications(thread_counts: list[int]) -> None:
    thread_counts = thread_counts[:2]
    prefixes = os.environ.get("MODELS", "").split()
    if not (chosen := recordings(tuple(prefixes or [""]))):
        sys.exit(f"a model's name begins with its application's: {', '.join(APPLICATIONS)}")
    call_rows, start_rows = [], []
    call_ratios: dict[int, dict[str, float]] = {threads: {} for threads in thread_counts}
    start_ratios = {}
    for recording, application in chosen.items():
        name, calls = recording.name, len(list(recording.glob("*.npz")))
        with tempfile.TemporaryDirectory() as scratch:
            peer, second, first = time_starts(recording, thread_counts[-1], Path(scratch))
            ratio = start_ratios[name] = peer["load"] / second["load"]
            loads = (f"{figures['load']:.4g}" for figures in (peer, first, second))
            results = f"{peer['first']:.4g} / {second['first']:.4g}"
            start_rows.append([name, *loads, f"{ratio:.1f}x", results])
            for threads in thread_counts:
                theirs, ours = time_calls(recording, application, threads, Path(scratch))
                ratio = call_ratios[threads][name] = theirs / ours
                call_rows.append(
                    [name, calls, threads, f"{theirs:.4g}", f"{ours:.4g}", f"{ratio:.2f}x"]
                )

    header = ["Model", "Calls", "Threads", "ONNX Runtime, ms a call", "Upslope", "Faster by"]
    print_table(header, call_rows)
    print()
    for threads, ratios in call_ratios.items():
        print_summary(f"At {threads} thread(s)", ratios)
    print()
    header = ["Model", "ONNX Runtime's load, ms", "First start", "Second start", "Faster by"]
    print_table([*header, "To the first result: ONNX Runtime / second start"], start_rows)
    print()
    print_summary("Second start", start_ratios)
