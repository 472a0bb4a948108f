"""Times one engine on one model: model_worker.py ENGINE MODEL INPUTS.npz THREADS OUTPUT.npy

The inputs are named NUMBER/NAME. Calls take each number's in turn, and their times are averaged.
"""

import functools
import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from harness import Figures, peak_mebibytes, private_mebibytes, timed_turn, turns_given

Run = Callable[[dict[str, Any]], Any]
Open = Callable[[str, int, int], Run]  # a path, the threads of each caller, and the callers


def import_upslope() -> Open:
    import upslope

    return lambda path, threads, _: upslope.Model(path, threads=threads).run


def import_onnxruntime() -> Open:
    import onnxruntime

    def open_session(path: str, threads: int, _: int) -> Run:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda feed: session.run(None, feed)

    return open_session


def import_openvino(hints: dict[str, str]) -> Open:
    modules: Any = sys.modules
    modules["openvino_telemetry"] = None  # it would report the import to Intel
    import openvino

    def open_requests(path: str, threads: int, callers: int) -> Run:
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads * callers}
        if callers > 1:
            settings |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": callers}
        model = openvino.Core().compile_model(path, "CPU", settings | hints)
        request_of = functools.cache(lambda _: model.create_infer_request())
        return lambda feed: request_of(threading.get_ident()).infer(feed, share_inputs=True)

    return open_requests


ENGINES: dict[str, Callable[[], Open]] = {
    "upslope": import_upslope,
    "onnxruntime": import_onnxruntime,
    "openvino": lambda: import_openvino({"INFERENCE_PRECISION_HINT": "f32"}),
    "openvino-default": lambda: import_openvino({}),
}


def load_feeds(path: str) -> list[dict[str, Any]]:
    feeds_by_number: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for key, array in np.load(path).items():
        number, name = key.split("/", 1)
        feeds_by_number[number][name] = array
    return list(feeds_by_number.values())


def save_outputs(run: Run, feeds: list[dict[str, Any]], path: str) -> None:
    outputs = (run(feed)[0] for feed in feeds)
    np.save(path, np.concatenate([y.reshape(-1, y.shape[-1]) for y in outputs]))


def main(engine: str, model: str, input_file: str, threads: str, output_file: str) -> None:
    open_model = ENGINES[engine]()
    feeds = load_feeds(input_file)

    start = time.perf_counter()
    run = open_model(model, int(threads), 1)
    run(feeds[0])
    first = time.perf_counter() - start
    save_outputs(run, feeds[:32], output_file)

    def time_all() -> float:
        start = time.perf_counter()
        for feed in feeds:
            run(feed)
        return time.perf_counter() - start

    def report() -> Figures:
        return {
            "run": 1e3 * statistics.median(times or [0]) / len(feeds),
            "first": 1e3 * first,
            "peak": peak_mebibytes(),
            "private": private_mebibytes(),
            "growth": peak_mebibytes() - warm,
        }

    time_all()
    warm = peak_mebibytes()
    times: list[float] = []
    for _ in turns_given(report):
        times += timed_turn(time_all)


if __name__ == "__main__":
    main(*sys.argv[1:])
