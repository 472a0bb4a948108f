"""Training steps against PyTorch, and two MPI ranks against one."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import training_models
import upslope
from harness import Figures, alternate, measure_in_turn, print_table

WORKER = "training_worker.py"


def save_weights(network: str, folder: str) -> Path:
    upslope.manual_seed(0)
    path = Path(folder, f"{network}.safetensors")
    upslope.save(getattr(training_models, network)(upslope).state_dict(), path)
    return path


def loss_gap(ours: Figures, theirs: Figures) -> str:
    gap = max(abs(ours[key] - loss) for key, loss in theirs.items() if key.startswith("loss"))
    if not gap <= 1e-3:
        sys.exit(f"the losses differ by {gap:.1e}")
    return f"{gap:.0e}"


def against_torch(network: str, weights: Path, threads: int) -> Sequence[object]:
    names = ["upslope", "torch"] + ["torch-channels-last"] * (network == "convolutional")
    ours, *peers = alternate(WORKER, [[n, network, weights, threads] for n in names], turns=10)
    theirs = min(peers, key=lambda figures: figures["step"])
    times = f"{theirs['step']:.1f} / {ours['step']:.1f} = {theirs['step'] / ours['step']:.2f}x"
    memory = [f"{min(p[key] for p in peers):.0f} / {ours[key]:.0f}" for key in ("peak", "growth")]
    return [network, threads, times, *memory, loss_gap(ours, peers[0])]


def training(thread_counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            against_torch(network, save_weights(network, folder), threads)
            for network in ("convolutional", "transformer")
            for threads in thread_counts
        ]
    print("Each pair is PyTorch / Upslope.\n")
    header = ["Network", "Threads", "Step, ms", "Peak MiB", "Of that, training's"]
    print_table([*header, "Largest gap in 20 losses"], rows)


def training_on_opencl(_: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["convolutional", save_weights("convolutional", folder), 2]
        commands = [["upslope", *arguments, "opencl"], ["torch", *arguments]]
        ours, theirs = measure_in_turn(WORKER, commands, 1)
    print(f"On opencl, the CNN's 20 losses are within {loss_gap(ours, theirs)} of PyTorch's.")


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
