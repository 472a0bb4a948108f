"""Times callers that share a model, each on one thread. It takes model_worker.py's arguments."""

import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from harness import Figures, turns_given
from model_worker import ENGINES, load_feeds, save_outputs


def main(engine: str, model: str, input_file: str, callers: str, output_file: str) -> None:
    feeds = load_feeds(input_file)
    run = ENGINES[engine]()(model, 1, int(callers))
    save_outputs(run, feeds[:8], output_file)

    def latency(feed: dict[str, Any]) -> float:
        start = time.perf_counter()
        run(feed)
        return time.perf_counter() - start

    def report() -> Figures:
        each = sum(turn_times) / max(len(latencies), 1)
        return {"run": 1e3 * each, "p99": 1e3 * float(np.percentile(latencies or [0], 99))}

    turn_times: list[float] = []
    latencies: list[float] = []
    requests = itertools.cycle(feeds)
    with ThreadPoolExecutor(int(callers)) as pool:
        list(pool.map(latency, feeds[:8]))
        for _ in turns_given(report):
            start = time.perf_counter()
            latencies += pool.map(latency, itertools.islice(requests, 10 * int(callers)))
            turn_times.append(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
