"""Runs a PyTorch training script, unchanged, on PyTorch and on Upslope, in the working directory.

It compares the first losses, from equal weights and random draws, and then times the steps.
"""

import argparse
import sys
import tempfile

from harness import KEEPING_FREED_MEMORY, alternate, measure_in_turn, print_table

WORKER = "script_worker.py"
ENGINES = ("torch", "upslope")


def largest_gap(command: list[str], losses: int) -> float:
    """Between the values on which the two call `backward`, relative to the largest of them."""
    with tempfile.TemporaryDirectory() as folder:
        commands = [[engine, "check", losses, folder, *command] for engine in ENGINES]
        theirs, ours = measure_in_turn(WORKER, commands, 1)
    gaps = [abs(ours[key] - loss) for key, loss in theirs.items()]
    return (max(gaps) if sum(gaps) >= 0 else float("nan")) / max(map(abs, theirs.values()))


def step_times(command: list[str], threads: int, marker: str, turns: int) -> list[float]:
    commands = [[engine, "time", threads, marker, *command] for engine in ENGINES]
    figures = alternate(WORKER, commands, launcher=KEEPING_FREED_MEMORY, turns=turns)
    return [each["step"] for each in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--losses", type=int, default=10, help="how many to compare; may be 0")
    parser.add_argument("--tolerance", type=float, default=1e-3)
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument(
        "--step", default="backward:1", help="a method of Tensor, and how often a step calls it"
    )
    parser.add_argument("command", nargs="+", help="after --, the script and its arguments")
    options = parser.parse_args()
    command = options.command
    if options.losses:
        gap = largest_gap(command, options.losses)
        print(f"The first {options.losses} losses differ by at most {gap:.0e} of the largest.")
        if not gap <= options.tolerance:
            sys.exit("That is too much. Check that script_worker.py makes all its draws equal.")
    rows = []
    for threads in options.threads:
        theirs, ours = step_times(command, threads, options.step, options.turns)
        rows.append([threads, f"{theirs:.3f}", f"{ours:.3f}", f"{theirs / ours:.2f}x"])
    if rows:
        print_table(["Threads", "PyTorch, ms", "Upslope, ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
