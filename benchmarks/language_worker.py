"""Times one decoder: language_worker.py ENGINE MODEL TOKENS.npy PROMPT_LENGTH THREADS [LOGITS]

A round is the prompt, then the following tokens one at a time, in several turns. Each line of input
gives a turn, so `yes | head -5 | python language_worker.py ...` runs one round. LOGITS receives, as
raw float32, those of the warm-up, then those of the first round.
"""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness import Figures, peak_mebibytes, turns_given
from language_engines import ENGINES, Tokens

WARM_UP_PROMPT = 16
FOLLOWING_TOKENS = 32
TOKENS_A_TURN = 8
TURNS_A_ROUND = 1 + FOLLOWING_TOKENS // TOKENS_A_TURN


def main(
    engine: str, model: str, token_file: str, length: str, threads: str, output: str = os.devnull
) -> None:
    prompt_length = int(length)
    tokens = np.load(token_file)[: prompt_length + FOLLOWING_TOKENS]
    decoder = ENGINES[engine](Path(model), int(threads), len(tokens), True)
    prompt_times: list[float] = []
    token_times: list[float] = []

    def timed(new: Tokens, save: bool) -> float:
        start = time.perf_counter()
        logits = decoder.run(new)
        taken = time.perf_counter() - start
        if save:
            logits_file.write(logits.data)
        return taken

    def turns_of_round(prompt: int, save: bool) -> Iterator[None]:
        decoder.reset()
        prompt_times.append(timed(tokens[:prompt], save))
        yield
        for turn in tokens[prompt:][:FOLLOWING_TOKENS].reshape(-1, TOKENS_A_TURN, 1):
            token_times.extend(timed(token, save) for token in turn)
            yield

    def all_turns() -> Iterator[None]:
        yield from turns_of_round(prompt_length, save=True)
        while True:
            yield from turns_of_round(prompt_length, save=False)

    def report() -> Figures:
        # Of two rounds the faster counts, since the first also pays for growing the buffers.
        return {
            "prompt": 1e3 * statistics.median_low(prompt_times or [0]),
            "token": 1e3 * statistics.median(token_times or [0]),
            "peak": peak_mebibytes(),
        }

    with Path(output).open("wb", buffering=0) as logits_file:
        list(turns_of_round(WARM_UP_PROMPT, save=True))
        prompt_times.clear()
        token_times.clear()
        turns = all_turns()
        for _ in turns_given(report):
            next(turns)


if __name__ == "__main__":
    main(*sys.argv[1:])
