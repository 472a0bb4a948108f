"""Trains one network: training_worker.py LIBRARY NETWORK WEIGHTS THREADS [DEVICE]

LIBRARY is upslope, torch, torch-channels-last, or under mpirun, ranks. It prints the losses of the
first steps, and the time of a step.
"""

import importlib
import statistics
import sys
import time
from typing import Any

import numpy as np
from safetensors.numpy import load_file

import training_models
from harness import Figures, peak_mebibytes, turns_given

STEPS = 20


def batches(network: str) -> list[tuple[Any, Any]]:
    """Seeded, with something in them to learn."""
    rng = np.random.default_rng(0)
    if network == "transformer":
        starts = rng.integers(0, training_models.VOCABULARY, (STEPS, 32, 1))
        texts = (starts + 3 * np.arange(training_models.LENGTH + 1)) % training_models.VOCABULARY
        return [(text[:, :-1].copy(), text[:, 1:].flatten()) for text in texts]
    patterns = 0.1 * rng.standard_normal((10, 1, 28, 28), np.float32)
    labels = rng.integers(0, 10, (STEPS, 128))
    return [(patterns[y] + rng.standard_normal((128, 1, 28, 28), np.float32), y) for y in labels]


def main(name: str, network: str, weights: str, threads: str, device: str = "cpu") -> None:
    library: Any = importlib.import_module("torch" if name.startswith("torch") else "upslope")
    library.set_num_threads(int(threads))
    model = getattr(training_models, network)(library)
    model.load_state_dict({k: library.tensor(v) for k, v in load_file(weights).items()})
    model.to(device)
    data = [
        (library.tensor(x).to(device), library.tensor(y).to(device)) for x, y in batches(network)
    ]
    if name == "torch-channels-last":
        model.to(memory_format=library.channels_last)
    if name == "ranks":
        rank, ranks = library.distributed.get_rank(), library.distributed.get_world_size()
        model = library.distributed.DistributedDataParallel(model)
        data = [(x.chunk(ranks)[rank], y.chunk(ranks)[rank]) for x, y in data]
    if network == "transformer":
        optimizer = library.optim.AdamW(model.parameters(), 1e-3, fused=True)
    else:
        optimizer = library.optim.SGD(model.parameters(), 0.003, momentum=0.9, fused=True)

    def step(x: Any, y: Any) -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(model(x).flatten(0, -2), y)
        loss.backward()
        optimizer.step()
        value = float(loss.item())
        times.append(time.perf_counter() - start)
        return value

    def report() -> Figures:
        return {
            "step": 1e3 * statistics.median(times[3:]),
            "peak": peak_mebibytes(),
            "growth": peak_mebibytes() - before,
        } | losses

    before = peak_mebibytes()
    times: list[float] = []
    losses = {f"loss{number}": step(*batch) for number, batch in enumerate(data)}
    if name != "ranks" or rank == 0:
        for turn, _ in enumerate(turns_given(report)):
            if turn == 0:
                times.clear()
            for i in range(4):
                step(*data[(4 * turn + i) % STEPS])


if __name__ == "__main__":
    main(*sys.argv[1:])
