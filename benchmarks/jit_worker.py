"""Times functions forward and backward on one thread: jit_worker.py ENGINE RESULTS.npz CASE...

ENGINE is upslope-jit, upslope, torch or torch-compile. The outputs and gradients go to RESULTS.npz.
"""

import importlib
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import jit_cases
from harness import Figures, turns_given

TINY_CALLS = 200


def both_ways(library: Any, function: Any, inputs: list[Any]) -> Callable[[], list[Any]]:
    """A call that returns the outputs and the gradients. The incoming gradients are dense."""
    rng = np.random.default_rng(1)
    learned = [x for x in inputs if x.requires_grad]
    incoming: list[Any] = []

    def run() -> list[Any]:
        result = function(*inputs)
        outputs = list(result) if isinstance(result, tuple) else [result]
        if not incoming:
            incoming.extend(library.tensor(rng.random(tuple(y.shape), np.float32)) for y in outputs)
        return [*outputs, *library.autograd.grad(outputs, learned, incoming)]

    return run


def tiny_calls(library: Any, function: Any) -> dict[str, Callable[[], Any]]:
    plain = [library.tensor([1.0, 2.0, 3.0, 4.0]) for _ in range(2)]
    learned = [x.clone().requires_grad_() for x in plain]
    return {
        "Forward": lambda: function(*plain),
        "Forward, recorded": lambda: function(*learned),
        "Forward and backward": both_ways(library, function, learned),
    }


def main(engine: str, results: str, *cases: str) -> None:
    name, _, compiler = engine.partition("-")
    library: Any = importlib.import_module(name)
    library.set_num_threads(1)
    compiled = getattr(library, compiler) if compiler else lambda function: function
    runs: dict[str, tuple[Callable[[], Any], int]] = {}
    first_calls: Figures = {}
    values: dict[str, Any] = {}
    for case in cases:
        if case == "tiny":
            for label, run in tiny_calls(library, compiled(jit_cases.tiny(library))).items():
                run()
                runs[label] = run, TINY_CALLS
            continue
        function, inputs = jit_cases.CASES[case][0](library), jit_cases.inputs_of(library, case)
        start = time.perf_counter()
        run = both_ways(library, compiled(function), inputs)
        tensors = run()
        first_calls[f"{case}, first"] = time.perf_counter() - start
        values |= {f"{case}, result {i}": x.detach().numpy() for i, x in enumerate(tensors)}
        runs[case] = run, 1
    np.savez(results, **values)
    # Other tenants slow one core and not another, so all engines take the same one.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    times: dict[str, list[float]] = {label: [] for label in runs}

    def report() -> Figures:
        return first_calls | {label: statistics.median(t) for label, t in times.items() if t}

    for _ in turns_given(report):
        for label, (run, calls) in runs.items():
            # The first batch brings the inputs back into the cache.
            batches = timeit.Timer(run, setup="import gc; gc.enable()").repeat(4, calls)[1:]
            times[label] += [seconds / calls for seconds in batches]


if __name__ == "__main__":
    main(*sys.argv[1:])
