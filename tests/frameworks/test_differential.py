"""Random training programs must give PyTorch's values, gradients and state, or a known refusal.

UPSLOPE_PROGRAMS=20000 runs that many, and UPSLOPE_FIRST_PROGRAM picks the first seed.
"""

import collections
import contextlib
import copy
import functools
import os
import re

import numpy as np
import pytest
import torch
import torch.utils.checkpoint

import upslope as up
from differential_functions import make_functions
from differential_programs import write_program

pytestmark = pytest.mark.filterwarnings("ignore")

FIRST = int(os.environ.get("UPSLOPE_FIRST_PROGRAM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("UPSLOPE_PROGRAMS", "2000")))

# Where PyTorch goes on, with a wrong gradient or by luck. The manual lists each.
REFUSALS = {
    "a second derivative through an unrecorded tensor": "second derivative is unknown",
    "a change to a tensor kept as an attribute": r"InnerGraph: .* changed in place",
}


def own_in_torch(gradient):
    """PyTorch hands out gradients that are shared, and in any order."""
    return gradient.clone(memory_format=torch.contiguous_format)


def renew_statistics(layer, _):
    """Else PyTorch differentiates an eval pass with the statistics of a later training pass."""
    for name, buffer in layer.named_buffers(recurse=False):
        setattr(layer, name, buffer.clone())


LIBRARIES = {
    up: (lambda gradient: gradient, up.checkpoint),
    torch: (
        own_in_torch,
        functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=False),
    ),
}
FUNCTIONS = {lib: make_functions(lib, own) for lib, (own, _) in LIBRARIES.items()}


class Names(dict):
    """The globals of one program in one library. `jitter` moves each input by about that share."""

    has_partial_slope = False

    def __init__(self, lib, dtype, jitter=0.0):
        self.lib, self.dtype, self.jitter, self.given = lib, getattr(lib, dtype), jitter, 0
        own, checkpoint = LIBRARIES[lib]
        schedules = vars(lib.optim.lr_scheduler)
        self.update(
            {n: kind for n, kind in schedules.items() if n.endswith("LR")}, **FUNCTIONS[lib]
        )
        self.update(lib=lib, nn=lib.nn, F=lib.nn.functional, optim=lib.optim, own=own)
        self.update(checkpoint=checkpoint, deepcopy=copy.deepcopy)
        self.update(layers=lib.nn.ModuleList(), schedules=[])
        for helper in ("noise", "add_layer", "gradient", "fresh_parameters", "forget_tensors"):
            self[helper] = getattr(self, helper)

    def noise(self, like, seed):
        rng, shape = np.random.default_rng(seed), tuple(like.shape)
        values = rng.uniform(-1, 1, shape) * (1 + self.jitter * rng.uniform(-1, 1, shape))
        return self.lib.tensor(np.asarray(values), dtype=self.dtype)

    def add_layer(self, layer, x, seed):
        layer = layer.to(self.dtype).train(self["layers"].training)
        with self.lib.no_grad():
            for index, (_, parameter) in enumerate(sorted(layer.named_parameters())):
                parameter.copy_(self.noise(parameter, seed + index) * 0.6)
        if self.lib is torch:
            for part in layer.modules():
                part.register_forward_pre_hook(renew_statistics)
        result = layer(x)
        self["layers"].append(layer)
        return result

    def gradient(self, loss, x, **options):
        (result,) = self.lib.autograd.grad(loss, x, **options)
        if self.lib is torch:  # whose grad() also adds to retained gradients
            for tensor in self.tensors().values():
                tensor.grad = None
            # Some of its results are views of a temporary, and after a write in place their own
            # views' gradients go round them.
            self.has_partial_slope = (
                x._base is not None
                and x._version > 0
                and all(x._base is not tensor for tensor in self.tensors().values())
            )
        return self["own"](result)

    def fresh_parameters(self):
        parameters = list(self["layers"].parameters())
        start, self.given = self.given, len(parameters)
        return parameters[start:]

    def tensors(self):
        return {name: value for name, value in self.items() if name[0] == "t"}

    def forget_tensors(self):
        for name in self.tensors():
            del self[name]

    def state(self):
        """All that a user could look at. `tolist` leaves the order in memory as it is."""
        tensors = {name: self.get(name) for name in ("x", "loss", "slope")} | self.tensors()
        tensors |= self["layers"].state_dict() | dict(self["layers"].named_parameters())
        state = {}
        for name, tensor in tensors.items():
            if tensor is None:
                continue
            state[name] = tensor.tolist()
            # One library's zeros may be the other's None.
            state[f"{name}.grad"] = 0 if tensor.grad is None else tensor.grad.tolist()
        for name, tensor in self.tensors().items():
            state[f"{name}.requires_grad"] = tensor.requires_grad
            state[f"{name}.is_contiguous()"] = tensor.is_contiguous()
        if "optimizer" in self:
            state["rates"] = [group["lr"] for group in self["optimizer"].param_groups]
            for index, values in self["optimizer"].state_dict()["state"].items():
                for key, value in values.items():
                    if key != "step":
                        state[f"optimizer.{index}.{key}"] = value.tolist()
        arrays = {name: np.array(value, np.float64) for name, value in state.items()}
        return arrays | ({"slope": None} if self.has_partial_slope else {})


def run(lines, names):
    """The state at the end of each round. It stops at a line that fails, and returns the error."""
    states = []
    for line in lines:
        if line.startswith("forget_tensors"):
            states.append(names.state())
        try:
            exec(line, names)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            return states, error
    return [*states, names.state()], None


def draft(seed, dtype):
    """The lines that PyTorch runs while it makes no check of what it saved."""
    names, lines, saved = Names(torch, dtype), [], set()

    def note(tensor):
        saved.add(tensor.untyped_storage())
        return tensor.detach()

    program = write_program(
        np.random.default_rng(seed), names, lambda tensor: tensor.untyped_storage() in saved
    )
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        for line in program:
            try:
                exec(line, names)
                lines.append(line)
            except (RuntimeError, ValueError, IndexError, AssertionError, KeyError):
                if line.startswith(("loss", "slope")):
                    break
    return lines


def gaps(actual, expected):
    """For each value, the largest difference, relative to the larger of its size and 0.1."""
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=False)):
        for name in sorted(ours.keys() | theirs.keys()):
            a, b = ours.get(name, np.nan), theirs.get(name, np.nan)
            if b is None:
                continue
            fits = np.shape(a) == np.shape(b) or (name.endswith("grad") and 0 in (a.ndim, b.ndim))
            gap = np.abs(a - b).max(initial=0) / np.abs(b).max(initial=0.1) if fits else np.inf
            yield f"{name} in round {number}", gap if gap < np.inf else np.inf


def compare(seed):
    """How the program ended. A difference raises."""
    dtype, tolerance = ("float32", 2e-4) if seed % 3 == 0 else ("float64", 1e-9)
    lines = draft(seed, dtype)
    listing = "\n".join([f"program {seed}, in {dtype}:", *lines])
    actual, refusal = run(lines, Names(up, dtype))
    expected, error = run(lines, Names(torch, dtype))
    outcome, saving = "the same", contextlib.nullcontext
    if error is not None and refusal is not None:
        outcome = "refused by both"
    elif error is not None:
        # PyTorch refuses a change to a saved tensor. It gives the true gradient if it saves copies.
        outcome = "right where PyTorch refuses"
        saving = functools.partial(
            torch.autograd.graph.saved_tensors_hooks, torch.clone, lambda t: t
        )
        with saving():
            expected, error = run(lines, Names(torch, dtype))
    elif refusal is not None:
        known = [name for name, words in REFUSALS.items() if re.search(words, str(refusal))]
        assert known, f"{listing}\nis refused: {refusal!r}"
        outcome = f"refused: {known[0]}"

    wrong = {name: gap for name, gap in gaps(actual, expected) if gap > tolerance}
    if not wrong:
        return outcome
    # At a kink or a tie, PyTorch's own answer moves as far when its inputs are rounded otherwise.
    for jitter in np.finfo(dtype).eps * np.array([2, -2, 4, -4, 8, -8, 16, -16]):
        with saving():
            moved, _ = run(lines, Names(torch, dtype, jitter))
        for name, gap in gaps(moved, expected):
            if name in wrong and gap > wrong[name] / 10:
                del wrong[name]
    assert not wrong, f"{listing}\ndiffers in {wrong}"
    return "ill-conditioned"


def test_random_programs_agree_with_pytorch():
    torch.set_num_threads(1)
    outcomes, failures = collections.Counter(), {}
    for seed in SEEDS:
        try:
            outcomes[compare(seed)] += 1
        except AssertionError as failure:
            failures[seed] = str(failure)
    print(dict(outcomes))
    assert not failures, f"programs {list(failures)} fail\n" + min(failures.values(), key=len)
    assert outcomes["the same"] > 0.6 * len(SEEDS)
    assert outcomes["ill-conditioned"] < 0.02 * len(SEEDS)
