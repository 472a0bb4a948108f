"""Times one engine on one model: model_worker.py ENGINE MODEL INPUTS.npz THREADS OUTPUT.npy

The inputs are named NUMBER/NAME. Calls take each number's in turn, and their times are averaged.
"""

import json
import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from harness import peak_mebibytes

Run = Callable[[dict[str, Any]], Any]
Open = Callable[[str, int], Run]


def import_upslope() -> Open:
    import upslope

    return lambda path, threads: upslope.Model(path, threads=threads).run


def import_onnxruntime() -> Open:
    import onnxruntime

    def open_session(path: str, threads: int) -> Run:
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

    def open_request(path: str, threads: int) -> Run:
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, **hints}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda feed: request.infer(feed, share_inputs=True)

    return open_request


ENGINES: dict[str, Callable[[], Open]] = {
    "upslope": import_upslope,
    "onnxruntime": import_onnxruntime,
    "openvino": lambda: import_openvino({"INFERENCE_PRECISION_HINT": "f32"}),
    "openvino-default": lambda: import_openvino({}),
}


def main(engine: str, model: str, input_file: str, threads: str, output_file: str) -> None:
    open_model = ENGINES[engine]()
    feeds_by_number: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for key, array in np.load(input_file).items():
        number, name = key.split("/", 1)
        feeds_by_number[number][name] = array
    feeds = list(feeds_by_number.values())

    start = time.perf_counter()
    run = open_model(model, int(threads))
    run(feeds[0])
    first = time.perf_counter() - start
    outputs = (run(feed)[0] for feed in feeds[:32])
    np.save(output_file, np.concatenate([y.reshape(-1, y.shape[-1]) for y in outputs]))

    def time_all() -> float:
        start = time.perf_counter()
        for feed in feeds:
            run(feed)
        return time.perf_counter() - start

    for _ in range(math.ceil(5 / len(feeds))):
        time_all()
    warm = peak_mebibytes()
    times: list[float] = []
    while sum(times) < 1 or len(times) < max(20 / len(feeds), 2):
        times.append(time_all())
    figures = {
        "run": 1e3 * statistics.median(times) / len(feeds),
        "first": 1e3 * first,
        "peak": peak_mebibytes(),
        "growth": peak_mebibytes() - warm,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
