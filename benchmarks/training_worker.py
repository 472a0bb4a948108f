"""Trains one network: training_worker.py ENGINE NETWORK WEIGHTS THREADS [DEVICE [TRAIL]]

ENGINE is upslope, upslope-jit, torch, torch-channels-last, torch-compile, or under mpirun, ranks.
It prints the losses of the first steps, and the time of a step.

With a folder TRAIL it times nothing. PyTorch leaves its weights there after each step. Upslope
compares its own with them, and goes on from PyTorch's.
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

import training_models
from harness import Figures, peak_mebibytes, turns_given

STEPS = 20
Step = Callable[[Any, Any], Any]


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


def load_weights(library: Any, model: Any, path: str | Path) -> None:
    model.load_state_dict({key: library.tensor(array) for key, array in load_file(path).items()})


def make_step(engine: str, library: Any, network: str, model: Any) -> Step:
    if network == "transformer":
        optimizer = library.optim.AdamW(model.parameters(), 1e-3, fused=True)
    else:
        optimizer = library.optim.SGD(model.parameters(), 0.003, momentum=0.9, fused=True)

    def loss_of(x: Any, y: Any) -> Any:
        return library.nn.functional.cross_entropy(model(x).flatten(0, -2), y)

    forward = library.compile(loss_of) if engine == "torch-compile" else loss_of

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss

    return library.jit(step) if engine == "upslope-jit" else step


def walk_trail(library: Any, model: Any, step: Step, data: list[Any], trail: Path) -> Figures:
    """Each step's loss, and the error of its update as a share of PyTorch's update."""

    def weights() -> dict[str, Any]:
        return {key: x.cpu().numpy().copy() for key, x in model.state_dict().items()}

    def distance(a: dict[str, Any], b: dict[str, Any]) -> float:
        keys = [key for key, _ in model.named_parameters()]
        return float(np.linalg.norm([np.linalg.norm(a[key] - b[key]) for key in keys]))

    figures = {}
    for number, batch in enumerate(data):
        before, path = weights(), trail / f"{number}.safetensors"
        figures[f"loss{number}"] = float(step(*batch).item())
        if library.__name__ == "torch":
            save_file(weights(), path)
        else:
            theirs = load_file(path)
            figures[f"update{number}"] = distance(weights(), theirs) / distance(before, theirs)
            load_weights(library, model, path)
    return figures


def time_steps(step: Step, data: list[Any], reports: bool) -> None:
    def timed_step(x: Any, y: Any) -> float:
        start = time.perf_counter()
        loss = float(step(x, y).item())
        times.append(time.perf_counter() - start)
        return loss

    def report() -> Figures:
        return {
            "step": 1e3 * statistics.median(times[3:]),
            "peak": peak_mebibytes(),
            "growth": peak_mebibytes() - before,
        } | losses

    before = peak_mebibytes()
    times: list[float] = []
    losses = {f"loss{number}": timed_step(*batch) for number, batch in enumerate(data)}
    if reports:
        for turn, _ in enumerate(turns_given(report)):
            if turn == 0:
                times.clear()
            for i in range(4):
                timed_step(*data[(4 * turn + i) % STEPS])


def main(
    engine: str, network: str, weights: str, threads: str, device: str = "cpu", trail: str = ""
) -> None:
    library: Any = importlib.import_module("torch" if engine.startswith("torch") else "upslope")
    library.set_num_threads(int(threads))
    model = getattr(training_models, network)(library)
    load_weights(library, model, weights)
    model.to(device)
    data = [
        (library.tensor(x).to(device), library.tensor(y).to(device)) for x, y in batches(network)
    ]
    if engine in ("torch-channels-last", "torch-compile"):
        model.to(memory_format=library.channels_last)
    rank = 0
    if engine == "ranks":
        rank, ranks = library.distributed.get_rank(), library.distributed.get_world_size()
        model = library.distributed.DistributedDataParallel(model)
        data = [(x.chunk(ranks)[rank], y.chunk(ranks)[rank]) for x, y in data]
    step = make_step(engine, library, network, model)
    if trail:
        print(json.dumps(walk_trail(library, model, step, data, Path(trail))))
    else:
        time_steps(step, data, reports=rank == 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
