"""One side of compare_script.py, where ENGINE is torch or upslope.

    script_worker.py ENGINE check LOSSES FOLDER SCRIPT [ARGUMENT...]
    script_worker.py ENGINE time THREADS METHOD:CALLS SCRIPT [ARGUMENT...]

To check, PyTorch runs first, and leaves each module's initial weights in FOLDER.
"""

import contextlib
import importlib
import io
import itertools
import json
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from harness import TURN_SECONDS, turns_given


def before_each_call(owner: Any, name: str, action: Callable[[Any], object]) -> None:
    original = getattr(owner, name)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        action(self)
        return original(self, *args, **kwargs)

    setattr(owner, name, call)


def share_weights(torch: Any, folder: Path, writes: bool) -> None:
    seen: set[Any] = set()
    numbers = itertools.count()

    def share(module: Any) -> None:
        parameters = {} if module in seen else dict(module.named_parameters())
        seen.update(module.modules())
        path = folder / f"{next(numbers)}.npz" if parameters else None
        if path and writes:
            np.savez(path, **{name: each.detach().numpy() for name, each in parameters.items()})
        elif path:
            for name, values in np.load(path).items():
                parameters[name].data.copy_(torch.tensor(values))

    before_each_call(torch.nn.Module, "__call__", share)


def share_draws(torch: Any) -> None:
    """Takes the usual random numbers from NumPy, and shuffles no data.

    The draws inside attention and recurrent layers cannot be reached, so their dropout is off.
    """
    rng = np.random.default_rng(0)

    def randn(*sizes: Any, **_: Any) -> Any:
        return torch.tensor(rng.standard_normal(np.ravel(sizes), np.float32))

    def dropout(layer: Any, x: Any) -> Any:
        keeps = rng.random(tuple(x.shape)) >= layer.p
        return x * torch.tensor(keeps) / (1 - layer.p) if layer.training else x

    def choose(probabilities: Any) -> Any:
        noise = rng.exponential(size=tuple(probabilities.shape))
        return torch.tensor((probabilities.detach().numpy() / noise).argmax(-1))

    def turn_off_inner_dropout(module: Any) -> None:
        for part in module.modules():
            if isinstance(part, torch.nn.MultiheadAttention | torch.nn.RNNBase):
                part.dropout = 0.0

    before_each_call(torch.nn.Module, "__call__", turn_off_inner_dropout)
    torch.randn, torch.randn_like = randn, lambda x: randn(*x.shape)
    torch.randint = lambda high, size: torch.tensor(rng.integers(0, high, size))
    torch.multinomial = lambda probabilities, num_samples: choose(probabilities)[..., None]
    torch.nn.Dropout.forward = dropout
    torch.distributions.Categorical.sample = lambda self: choose(self.probs)
    loader = torch.utils.data.DataLoader
    torch.utils.data.DataLoader = lambda *args, **kw: loader(*args, **kw | {"shuffle": False})


def report_losses(torch: Any, count: int) -> None:
    losses: dict[str, float] = {}

    def note(loss: Any) -> None:
        losses[f"loss{len(losses)}"] = loss.item()
        if len(losses) == count:
            print(json.dumps(losses), file=sys.__stdout__, flush=True)
            sys.exit()

    before_each_call(torch.Tensor, "backward", note)


def report_times(torch: Any, method: str, calls: int) -> None:
    """A turn's time is the mean of its steps, less the first, which finds the caches cold."""
    means: list[float] = []
    starts: list[float] = []
    turns = turns_given(lambda: {"step": 1e3 * statistics.median(means[1:] or means)})
    counter = itertools.count()

    def note(_: Any) -> None:
        if next(counter) % calls:
            return
        starts.append(time.perf_counter())
        if len(starts) > 2 and starts[-1] - starts[1] > TURN_SECONDS:
            means.append((starts[-1] - starts[1]) / (len(starts) - 2))
            with contextlib.redirect_stdout(sys.__stdout__):
                if next(turns, True):
                    os._exit(0)
            starts[:] = [time.perf_counter()]

    before_each_call(torch.Tensor, method, note)


def main(engine: str, mode: str, count: str, detail: str, *command: str) -> None:
    if engine == "upslope":
        importlib.import_module("upslope.torch").install()
    torch = importlib.import_module("torch")
    if mode == "check":
        share_weights(torch, Path(detail), writes=engine == "torch")
        share_draws(torch)
        report_losses(torch, int(count))
    else:
        torch.set_num_threads(int(count))
        method, calls = detail.split(":")
        report_times(torch, method, int(calls))
    sys.argv[:], sys.path[0] = command, str(Path(command[0]).resolve().parent)
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(command[0], run_name="__main__")
    sys.exit("the script ended too soon; give it more steps")


if __name__ == "__main__":
    main(*sys.argv[1:])
