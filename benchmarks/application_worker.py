"""Replays an application's calls: application_worker.py MODULE RECORDING THREADS [OUTPUTS.npz]

MODULE is onnxruntime or upslope.onnxruntime. With no file for the outputs, it times only the start.
"""

import importlib
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from harness import Figures, timed_turn, turns_given


def load_feeds(paths: list[Path]) -> list[dict[str, Any]]:
    """An input that stays the same, as a decoder's cross-attention keys do, stays one array."""
    feeds: list[dict[str, Any]] = []
    for path in paths:
        last = feeds[-1] if feeds else {}
        feed = dict(np.load(path))
        feeds.append(feed | {key: x for key, x in last.items() if np.array_equal(x, feed[key])})
    return feeds


def save_outputs(session: Any, feeds: list[dict[str, Any]], path: str) -> None:
    """Each output's values over all the calls, and its shapes."""
    calls = [session.run(None, feed) for feed in feeds]
    arrays: dict[str, Any] = {}
    for output, values in zip(session.get_outputs(), zip(*calls, strict=True), strict=True):
        arrays[f"shapes of {output.name}"] = [size for value in values for size in value.shape]
        arrays[output.name] = np.concatenate(values, axis=None)
    np.savez(path, **arrays)


def main(module: str, recording: str, threads: str, output_file: str = "") -> None:
    engine = importlib.import_module(module)
    paths = sorted(Path(recording).glob("*.npz"), key=lambda path: int(path.stem))
    feeds = load_feeds(paths if output_file else paths[:1])
    model = str(Path(recording, "model.onnx").resolve())
    options = engine.SessionOptions()
    options.graph_optimization_level = engine.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(threads)
    options.log_severity_level = 3

    start = time.perf_counter()
    session = engine.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    if not output_file:
        loaded = time.perf_counter()
        session.run(None, feeds[0])
        first = time.perf_counter()
        print(json.dumps({"load": 1e3 * (loaded - start), "first": 1e3 * (first - start)}))
        return
    save_outputs(session, feeds, output_file)

    def time_all() -> float:
        start = time.perf_counter()
        for feed in feeds:
            session.run(None, feed)
        return time.perf_counter() - start

    def report() -> Figures:
        return {"run": 1e3 * statistics.median(times or [0]) / len(feeds)}

    times: list[float] = []
    for _ in turns_given(report):
        times += timed_turn(time_all)


if __name__ == "__main__":
    main(*sys.argv[1:])
