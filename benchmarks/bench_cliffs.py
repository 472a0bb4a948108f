"""Searches for cliffs: times random operators, shapes, layouts and types beside their peers."""

import argparse
import math
import random
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

import upslope
from cliff_draws import Draw, Race
from cliff_eager_cases import EAGER
from cliff_onnx_cases import MODELS
from harness import print_table

OPERATORS = EAGER | MODELS
SLOW, CLIFF = 1.3, 2  # our time over the peer's


def draw_cases(words: Sequence[str], seed: int, count: int) -> Iterator[tuple[str, int]]:
    """Each case's operator and seed. Every family is as likely as another."""
    families: dict[str, list[str]] = {}
    for name, (family, _) in OPERATORS.items():
        if not words or name in words or family in words:
            families.setdefault(family, []).append(name)
    choices = random.Random(seed)
    for _ in range(count):
        yield choices.choice(choices.choice(list(families.values()))), choices.randrange(10**6)


def largest_gap(race: Race) -> float:
    """Between the two sides' results, relative to the largest of each of the peer's."""

    def array(result: Any) -> Any:
        values = result if isinstance(result, np.ndarray) else result.detach().double().numpy()
        return np.nan_to_num(np.asarray(values, np.float64), nan=0, posinf=0, neginf=0)

    gap = 0.0
    for ours, theirs in zip(map(array, race.ours()), map(array, race.theirs()), strict=True):
        if ours.shape != theirs.shape:
            return math.nan
        gap = max(gap, np.abs(ours - theirs).max(initial=0) / np.abs(theirs).max(initial=1e-3))
    return gap


def seconds(run: Callable[[], object], calls: int) -> float:
    start = time.thread_time()
    for _ in range(calls):
        run()
    return (time.thread_time() - start) / calls


def least_times(race: Race) -> list[float]:
    """Ours and the peer's, taken in turns. A case that looks slow gets more turns to be sure."""
    runs = race.ours, race.theirs
    least = [seconds(run, 1) for run in runs]
    for turns in (4, 10):
        for _ in range(turns if max(least) < 0.05 else 1):
            calls = max(1, min(200, int(0.002 / max(least))))
            least = [min(best, seconds(run, calls)) for best, run in zip(least, runs, strict=True)]
        if least[0] < SLOW * least[1]:
            break
    return least


def search(cases: Sequence[tuple[str, int]], shown: int) -> None:
    upslope.set_num_threads(1)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)  # such as PyTorch's on the variance of one number
    timed, failures = [], []
    for name, seed in cases:
        try:
            race = OPERATORS[name][1](Draw(seed), name)
            gap = largest_gap(race)
        except Exception as error:  # the other cases still run
            failures.append(f"{name}:{seed}: {type(error).__name__}: {error}")
            continue
        if not gap <= race.tolerance:
            failures.append(f"{name}:{seed}: {race.description}: the results differ by {gap:.1e}")
            continue
        ours, theirs = least_times(race)
        timed.append((ours / theirs, ours, theirs, f"{name}:{seed}", race.description))
    timed.sort(reverse=True)
    rows = [
        [f"{ratio:.2f}x", f"{ours * 1e6:.0f} / {theirs * 1e6:.0f}", *case]
        for ratio, ours, theirs, *case in timed[:shown]
    ]
    print_table(["Time", "Upslope / peer, us", "Case", "Arguments"], rows)
    if ratios := [case[0] for case in timed]:
        slow, cliffs = (sum(ratio > limit for ratio in ratios) for limit in (SLOW, CLIFF))
        print(f"\nOf {len(ratios)} cases, {slow} take over {SLOW}x the peer's time,", end=" ")
        print(f"and {cliffs} over {CLIFF}x.")
        print(f"The geometric mean is {1 / statistics.geometric_mean(ratios):.2f}x its speed.")
    if failures:
        sys.exit("\n".join(["These were not timed:", *failures]))


def cliffs(_thread_counts: list[int]) -> None:
    """Always on one thread, and with a new seed each time."""
    main([])


def main(arguments: list[str]) -> None:
    families = sorted({family for family, _ in OPERATORS.values()})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only",
        nargs="*",
        help=f"families ({', '.join(families)}), operators (sum for the eager one, ReduceSum for "
        "ONNX's), or cases as the table names them (sum:123)",
    )
    parser.add_argument("--seed", type=int, help="of the search; by default a new one")
    parser.add_argument("--count", type=int, help="how many cases to draw; by default 500")
    parser.add_argument("--show", type=int, default=15, help="how many of the slowest to print")
    options = parser.parse_args(arguments)
    words = [word.partition(":") for word in options.only]
    if unknown := [word for word, _, _ in words if word not in (*OPERATORS, *families)]:
        parser.error(f"no family or operator is named {', '.join(unknown)}")
    cases = [(name, int(seed)) for name, _, seed in words if seed]
    if not cases:
        seed = random.randrange(10**6) if options.seed is None else options.seed
        print(f"Seed {seed}")
        cases = list(
            draw_cases(options.only, seed, 500 if options.count is None else options.count)
        )
    elif len(cases) < len(words) or (options.seed, options.count) != (None, None):
        parser.error("named cases run alone; leave out families, operators, --seed and --count")
    search(cases, options.show)


if __name__ == "__main__":
    main(sys.argv[1:])
