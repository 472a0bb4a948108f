"""Schedules that rise and fall. Each sets the rates from its formula, whatever they were."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from upslope._core import Error
from upslope.optim._curves import _half_cosine
from upslope.optim._optimizer import Optimizer
from upslope.optim._scheduler import LRScheduler, _check_choice, _per_group


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the rates along half a cosine to `eta_min`, and then starts again from the top.

    The first cycle has `T_0` steps, and each is `T_mult` times as long as the last. `step` also
    takes a fractional epoch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if T_0 <= 0 or T_mult < 1:
            raise Error(f"T_0 must be positive and T_mult at least 1, not {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0  # the length of this cycle
        self.T_cur: float = 0  # the steps since it began
        super().__init__(optimizer, last_epoch)

    def _update_lr(self, epoch: float | None = None) -> None:
        if epoch is None and not self._is_initial:
            self.T_cur += 1
        elif epoch is None or epoch >= 0:
            self.T_i, self.T_cur = self.T_0, self.last_epoch + 1 if epoch is None else epoch
        else:
            raise Error(f"the epoch cannot be {epoch}")
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super()._update_lr(None if epoch is None else math.floor(epoch))

    def _recompute_rates(self) -> None:
        self._update_lr(self.last_epoch)

    def get_lr(self) -> list[float]:
        share = _half_cosine(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * share for base in self.base_lrs]


class _WithMomentum(LRScheduler):
    """A schedule that may also move the momentum, or Adam's first beta, against the rate."""

    def __init__(self, optimizer: Optimizer, cycle_momentum: bool, last_epoch: int) -> None:
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise Error(f"{type(optimizer).__name__} has no momentum; pass cycle_momentum=False")
        self.cycle_momentum, self.use_beta1 = cycle_momentum, "betas" in optimizer.defaults
        super().__init__(optimizer, last_epoch)

    def _momenta(self) -> list[float]:
        raise NotImplementedError

    def _set_momenta(self) -> None:
        momenta = self._momenta() if self.cycle_momentum else []
        for group, momentum in zip(self.optimizer.param_groups, momenta, strict=False):
            if self.use_beta1:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum

    def _set_group_rates(self, rates: Sequence[Any]) -> None:
        super()._set_group_rates(rates)
        self._set_momenta()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores the saved attributes, and also the optimiser's rates and momenta."""
        super().load_state_dict(state_dict)
        self._set_momenta()


class CyclicLR(_WithMomentum):
    """Moves the rates linearly from `base_lr` to `max_lr` and back, again and again.

    They rise for `step_size_up` steps, and fall for `step_size_down`, or for as many. The mode
    "triangular2" halves the height in each cycle, and "exp_range" multiplies it by `gamma` in each
    step. A `scale_fn` replaces the mode: it gives the factor for the number of the cycle, from 1,
    or for that of the step if `scale_mode` is "iterations". The momentum falls as the rate rises.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None:
            _check_choice("mode", mode, "triangular", "triangular2", "exp_range")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        _check_choice("scale_mode", scale_mode, "cycle", "iterations")
        step_size_down = step_size_up if step_size_down is None else step_size_down
        if step_size_up <= 0 or step_size_down < 0:
            raise Error(
                f"a cycle cannot rise for {step_size_up} steps and fall for {step_size_down}"
            )
        self.total_size = float(step_size_up + step_size_down)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode, self._scale_fn = mode, gamma, scale_mode, scale_fn
        self.max_lrs = _per_group(optimizer, "max_lr", max_lr)
        self.base_momentums = _per_group(optimizer, "base_momentum", base_momentum)
        self.max_momentums = _per_group(optimizer, "max_momentum", max_momentum)
        base_lrs = _per_group(optimizer, "base_lr", base_lr)
        for group, base in zip(optimizer.param_groups, base_lrs, strict=True):
            group.setdefault("initial_lr", base)
        super().__init__(optimizer, cycle_momentum, last_epoch)
        self.base_lrs = base_lrs  # also if an earlier schedule has set the initial rates
        self._recompute_rates()

    def scale_fn(self, x: float) -> float:
        """The factor on the height, for the number of a cycle or of a step."""
        if self._scale_fn is not None:
            return self._scale_fn(x)
        if self.mode == "triangular2":
            return math.pow(0.5, x - 1)
        return math.pow(self.gamma, x) if self.mode == "exp_range" else 1.0

    def _between(self, starts: list[float], peaks: list[float]) -> list[float]:
        cycle, position = divmod(self.last_epoch / self.total_size, 1)
        is_rising = position <= self.step_ratio
        height = position / self.step_ratio if is_rising else (1 - position) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycle) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        return [start + (peak - start) * height for start, peak in zip(starts, peaks, strict=False)]

    def get_lr(self) -> list[float]:
        return self._between(self.base_lrs, self.max_lrs)

    def _momenta(self) -> list[float]:
        return self._between(self.max_momentums, self.base_momentums)


class OneCycleLR(_WithMomentum):
    """Raises the rates to `max_lr` in the first `pct_start` of the steps, and then lowers them.

    They start at `max_lr / div_factor`, and end at that over `final_div_factor`, after
    `total_steps` or `epochs * steps_per_epoch` steps. `anneal_strategy` is "cos" or "linear". With
    `three_phase` they first fall back to their start as fast as they rose. The momentum falls as
    the rate rises.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            total_steps = max(epochs or 0, 0) * (steps_per_epoch or 0)
        if total_steps <= 0:
            raise Error("OneCycleLR needs a positive total_steps, or epochs and steps_per_epoch")
        if not 0 <= pct_start <= 1:
            raise Error(f"pct_start must be from 0 to 1, not {pct_start}")
        _check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        self.total_steps, self._is_linear = total_steps, anneal_strategy == "linear"
        peak = pct_start * total_steps - 1
        self._phase_ends = [peak, *[2 * peak] * three_phase, total_steps - 1]
        peaks = _per_group(optimizer, "max_lr", max_lr)
        options = {
            "initial_lr": [rate / div_factor for rate in peaks],
            "max_lr": peaks,
            "min_lr": [rate / div_factor / final_div_factor for rate in peaks],
        }
        if cycle_momentum:
            options["max_momentum"] = _per_group(optimizer, "max_momentum", max_momentum)
            options["base_momentum"] = _per_group(optimizer, "base_momentum", base_momentum)
        for name, values in options.items():
            for group, value in zip(optimizer.param_groups, values, strict=True):
                group[name] = value if last_epoch == -1 else group.get(name, value)
        super().__init__(optimizer, cycle_momentum, last_epoch)

    def _between(self, first: str, peak: str, last: str) -> list[float]:
        """Each group's value, on the way through its options of those names."""
        step, ends = self.last_epoch, self._phase_ends
        if step > self.total_steps:
            raise Error(
                f"OneCycleLR was made for {self.total_steps} steps, and this is step {step}"
            )
        phase = next((i for i, end in enumerate(ends) if step <= end), len(ends) - 1)
        start = ends[phase - 1] if phase else 0
        share = (step - start) / (ends[phase] - start) if ends[phase] != start else 1
        left = 1 - share if self._is_linear else _half_cosine(share)
        source, target = [*(first, peak, first)[: len(ends)], last][phase : phase + 2]
        groups = (group for group in self.optimizer.param_groups if "max_lr" in group)
        return [group[target] + (group[source] - group[target]) * left for group in groups]

    def get_lr(self) -> list[float]:
        return self._between("initial_lr", "max_lr", "min_lr")

    def _momenta(self) -> list[float]:
        return self._between("max_momentum", "base_momentum", "max_momentum")
