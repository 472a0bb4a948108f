"""Training steps against PyTorch, and two MPI ranks against one."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import training_models
import upslope
from harness import Figures, alternate, measure_in_turn, print_table

WORKER = "training_worker.py"
OURS = ("upslope", "upslope-jit")


def save_weights(network: str, folder: str) -> Path:
    upslope.manual_seed(0)
    path = Path(folder, f"{network}.safetensors")
    upslope.save(getattr(training_models, network)(upslope).state_dict(), path)
    return path


def largest_gap(ours: Figures, theirs: Figures) -> float:
    gaps = [abs(ours[key] - loss) for key, loss in theirs.items() if key.startswith("loss")]
    return float(np.max(gaps))  # unlike Python's max, it keeps a NaN


def check_steps(
    engines: Sequence[str], network: str, weights: Path, threads: int, device: str = "cpu"
) -> tuple[float, float]:
    """The largest gaps to PyTorch in a loss and in an update, each step starting from its weights.

    Training amplifies rounding, so that two correct float32 runs drift apart if left alone.
    """
    with tempfile.TemporaryDirectory() as trail:
        commands = [["torch", network, weights, threads, "cpu", trail]]
        commands += [[engine, network, weights, threads, device, trail] for engine in engines]
        theirs, *runs = measure_in_turn(WORKER, commands, 1)
    loss = float(np.max([largest_gap(run, theirs) for run in runs]))
    update = float(np.max([run[key] for run in runs for key in run if key.startswith("update")]))
    if not (loss <= 1e-5 and update <= 1e-2):
        sys.exit(f"{network}: the losses differ by {loss:.1e}, and the updates by {update:.1e}")
    return loss, update


def against_torch(network: str, weights: Path, threads: int) -> tuple[list[list[object]], float]:
    """A row for each of the tables of times, memory and gaps; and how far the losses drift."""
    loss, update = check_steps(OURS, network, weights, threads)
    names = ["torch", "torch-compile"] + ["torch-channels-last"] * (network == "convolutional")
    commands = [[name, network, weights, threads] for name in (*OURS, *names)]
    eager, jitted, *peers = alternate(WORKER, commands, turns=10)
    best, name = min((peer["step"], name) for peer, name in zip(peers, names, strict=True))
    times = [f"{ours['step']:.1f} = {best / ours['step']:.2f}x" for ours in (eager, jitted)]
    leanest = min(peers, key=lambda peer: peer["peak"])
    memory = [f"{run['peak']:.0f} ({run['growth']:.0f})" for run in (leanest, eager, jitted)]
    drift = float(np.max([largest_gap(ours, peers[0]) for ours in (eager, jitted)]))
    gaps = [f"{gap:.0e}" for gap in (loss, update, drift)]
    rows = [f"{best:.1f} ({name})", *times], memory, gaps
    return [[network, threads, *row] for row in rows], drift


def training(thread_counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = [
            against_torch(network, save_weights(network, folder), threads)
            for network in ("convolutional", "transformer")
            for threads in thread_counts
        ]
    tables = {
        "Step, ms": ["The fastest PyTorch", "Eager", "Jitted"],
        "Peak MiB (training's)": ["The leanest PyTorch", "Eager", "Jitted"],
        "Largest gap in 20 steps": ["Loss", "Update", "Loss, left to drift"],
    }
    for index, (title, columns) in enumerate(tables.items()):
        print_table([title, "Threads", *columns], [rows[index] for rows, _ in runs])
        print()
    if not all(drift <= 1e-3 for _, drift in runs):
        sys.exit("left to drift, the losses part from PyTorch's by more than 1e-3")


def training_on_opencl(_: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        weights = save_weights("convolutional", folder)
        loss, update = check_steps(OURS, "convolutional", weights, 2, "opencl")
    print(f"On opencl, the CNN's 20 losses are within {loss:.0e} of PyTorch's,", end=" ")
    print(f"and its updates within {update:.0e}.")


def ranks(_: list[int]) -> None:
    rows = []
    launchers = [["mpirun", "--allow-run-as-root", "-n", count] for count in "12"]
    with tempfile.TemporaryDirectory() as folder:
        for network in ("convolutional", "transformer"):
            command = ["ranks", network, save_weights(network, folder), 1]
            alone = ["upslope", *command[1:]]
            one, two = (f["step"] for f in measure_in_turn(WORKER, [alone, command], 5, launchers))
            rows.append([network, f"{one:.1f} / {two:.1f} = {one / two:.2f}x"])
    print_table(["Network", "Step on one rank / on two, ms"], rows)
