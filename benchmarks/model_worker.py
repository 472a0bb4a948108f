"""Times one engine on one model: model_worker.py ENGINE MODEL INPUT.npy THREADS OUTPUT.npy"""

import json
import statistics
import sys
import time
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


def main(engine: str, model: str, input_file: str, threads: str, output_file: str) -> None:
    open_model = {"upslope": import_upslope, "onnxruntime": import_onnxruntime}[engine]()
    feed = {"input": np.load(input_file)}

    start = time.perf_counter()
    run = open_model(model, int(threads))
    output = run(feed)[0]
    first = time.perf_counter() - start
    np.save(output_file, output)

    for _ in range(5):
        run(feed)
    times: list[float] = []
    while sum(times) < 1 or len(times) < 20:
        start = time.perf_counter()
        run(feed)
        times.append(time.perf_counter() - start)
    figures = {
        "run": 1e3 * statistics.median(times),
        "first": 1e3 * first,
        "peak": peak_mebibytes(),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
