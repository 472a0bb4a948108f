"""Schedules of the learning rate. Call a schedule's `step` after each step or epoch of training.

A group's *initial rate* is the one that it had before any schedule. All schedules but `LambdaLR`
scale the rate that they find, so they can be stacked, and they keep a change made by hand.
"""

import bisect
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from upslope import _replay
from upslope._core import Error
from upslope.optim._optimizers import Optimizer
from upslope.optim._schedule_state import attributes_of, set_attributes

__all__ = [
    "CosineAnnealingLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "SequentialLR",
    "StepLR",
    "WarmupCosineLR",
]


class LRScheduler:
    """The base of schedules. A subclass defines `get_lr`.

    `last_epoch` counts the calls of `step`, and `base_lrs` has each group's initial rate. Making a
    schedule sets the rates of step `last_epoch + 1`, so pass the last finished step to resume.
    """

    _is_initial = False
    _get_lr_called_within_step = False
    _step_count = 0

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        _replay.note_made(self)
        self.optimizer, self.last_epoch = optimizer, last_epoch
        is_fresh = not any("initial_lr" in group for group in optimizer.param_groups)
        self.base_lrs: list[Any] = []
        self._follow_groups()
        self._take_first_step()
        if last_epoch >= 0 and is_fresh:
            self._recompute_rates()

    def _take_first_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _follow_groups(self) -> None:
        """Notes the initial rates of the groups that were added since the last call."""
        added = self.optimizer.param_groups[len(self.base_lrs) :]
        if added:
            self.base_lrs = [*self.base_lrs, *(g.setdefault("initial_lr", g["lr"]) for g in added)]

    def _group_rates(self) -> list[Any]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_group_rates(self, rates: Sequence[Any]) -> None:
        rates, groups = list(rates), self.optimizer.param_groups
        if len(rates) != len(groups):
            raise Error(
                f"{type(self).__name__} gives {len(rates)} rate(s), but the optimiser has "
                f"{len(groups)} group(s); give it one for each, or make it after add_param_group"
            )
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        self._last_lr = rates

    def get_lr(self) -> list[float]:
        """Computes each group's rate for step `last_epoch`. `get_last_lr` only reads them."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        """The rates that this schedule last set, one for each group."""
        return list(self._last_lr) if hasattr(self, "_last_lr") else self._group_rates()

    def step(self, epoch: int | None = None) -> None:
        """Advances one step, and sets the optimiser's rates.

        With `epoch`, it jumps to that step and computes the rates from the initial ones.
        """
        if self._is_replayed(lambda: LRScheduler.step(self, epoch)):
            return
        self._step_count += 1
        self._update_lr(epoch)

    def _own_dicts(self) -> list[dict[str, Any]]:
        inner = getattr(self, "_schedulers", ())
        return [vars(self), *(entries for each in inner for entries in each._own_dicts())]

    def _is_replayed(self, step: Callable[[], None]) -> bool:
        """Under jit, takes the step now and before each later call."""
        if not _replay.must_replay(self):
            return False
        if _replay.tracing.get().reads_rate:
            _replay.tracing.get().obstacle = "it both steps a scheduler and uses the rate"
        _replay.replay(step, [*self._own_dicts(), *self.optimizer.param_groups])
        return True

    def _update_lr(self, epoch: int | None = None) -> None:
        self._follow_groups()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            self._set_group_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())
        finally:
            self._get_lr_called_within_step = False

    def _get_closed_form_lr(self) -> list[float]:
        return self.get_lr()

    def _recompute_rates(self) -> None:
        """Sets the rates of step `last_epoch`, unless the formula depends on the current rates."""
        self._follow_groups()
        before, rates = self._group_rates(), list(self._get_closed_form_lr())
        self._set_group_rates(rates)
        if list(self._get_closed_form_lr()) != rates:
            self._set_group_rates(before)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the optimiser's rates, and of those attributes that are data."""
        return attributes_of(self) | {"_optimizer_lrs": self._group_rates()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores the saved attributes, such as `T_max`, and also the optimiser's rates."""
        state = dict(state_dict)
        rates = state.pop("_optimizer_lrs", state.get("_last_lr"))
        set_attributes(self, state)
        if rates is not None:
            for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
                group["lr"] = rate
        elif "last_epoch" in state:  # a state from Upslope 0.1 has only this and base_lrs
            self._step_count = self.last_epoch + 1
            self._recompute_rates()


class LambdaLR(LRScheduler):
    """Sets each rate to the initial one times `lr_lambda(step)`.

    `lr_lambda` is one function, or a list with one for each group.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        groups = len(optimizer.param_groups)
        self.lr_lambdas = [lr_lambda] * groups if callable(lr_lambda) else list(lr_lambda)
        if len(self.lr_lambdas) != groups:
            raise Error(f"there are {len(self.lr_lambdas)} function(s) for {groups} group(s)")
        self._shares_function = callable(lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _follow_groups(self) -> None:
        super()._follow_groups()
        if self._shares_function:
            self.lr_lambdas += self.lr_lambdas[-1:] * (len(self.base_lrs) - len(self.lr_lambdas))

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=False)
        return [rate * factor(self.last_epoch) for rate, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        """The schedule's state, with the attributes of each callable object in `lr_lambda`."""
        functions = [None if inspect.isroutine(f) else attributes_of(f) for f in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": functions}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        state = dict(state_dict)
        for function, saved in zip(self.lr_lambdas, state.pop("lr_lambdas", ()), strict=False):
            set_attributes(function, saved or {})
        super().load_state_dict(state)


class _Curve(LRScheduler):
    """A schedule that follows `floor + (initial rate - floor) * factor(step)`.

    A rate that is on that curve is computed from the formula, so rounding errors do not add up. If
    something else has moved it, its height above the floor changes in the same ratio as the factor.
    """

    def _curve_factor(self, step: int) -> float:
        raise NotImplementedError

    def _curve_floor(self, step: int) -> float:
        return 0.0

    def _on_curve(self, base: float, step: int) -> float:
        floor = self._curve_floor(step)
        return floor + (base - floor) * self._curve_factor(step)

    def _moved_rate(self, rate: float, base: float, step: int) -> float:
        floor, before, after = (
            self._curve_floor(step),
            self._curve_factor(step - 1),
            self._curve_factor(step),
        )
        if before == after or self._is_initial:  # a resumed schedule keeps the rate it finds
            return rate
        if before == 0:
            return rate + (base - floor) * after
        return floor + (rate - floor) * (after / before)

    def _next_rate(self, rate: float, base: float) -> float:
        step = self.last_epoch
        wanted = self._on_curve(base, step)
        if step == 0 and (self._is_initial or self._get_lr_called_within_step or rate != wanted):
            return self._on_curve(rate, 0)
        # This step is already applied if the optimiser was resumed, or get_lr was called directly.
        if rate == wanted and (self._is_initial or not self._get_lr_called_within_step):
            return rate
        if rate == self._on_curve(base, step - 1):
            return wanted
        return self._moved_rate(rate, base, step)

    def get_lr(self) -> list[float]:
        pairs = zip(self._group_rates(), self.base_lrs, strict=False)
        return [self._next_rate(rate, base) for rate, base in pairs]

    def _get_closed_form_lr(self) -> list[float]:
        return [self._on_curve(base, self.last_epoch) for base in self.base_lrs]

    def _recompute_rates(self) -> None:
        self._follow_groups()
        self._set_group_rates(self._get_closed_form_lr())
        if type(self).get_lr is not _Curve.get_lr and self.last_epoch > 0:
            self._set_group_rates(self.get_lr())


class StepLR(_Curve):
    """Multiplies the rates by `gamma` once in every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _curve_factor(self, step: int) -> float:
        return self.gamma ** (step // self.step_size)

    def _moved_rate(self, rate: float, base: float, step: int) -> float:
        return rate * self.gamma if step % self.step_size == 0 else rate


class LinearLR(_Curve):
    """Scales the rates by a factor that moves linearly from `start_factor` to `end_factor`.

    It gets there in `total_iters` steps, and then stays.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _curve_factor(self, step: int) -> float:
        share = min(step / self.total_iters, 1) if self.total_iters else 0
        return self.start_factor + (self.end_factor - self.start_factor) * share


def _half_cosine(share: float) -> float:
    return (1 + math.cos(math.pi * share)) / 2


class CosineAnnealingLR(_Curve):
    """Lowers the rates along half a cosine to `eta_min` in `T_max` steps. They then rise again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _curve_floor(self, step: int) -> float:
        return self.eta_min

    def _curve_factor(self, step: int) -> float:
        return _half_cosine(step / self.T_max) if step else 1


class WarmupCosineLR(LRScheduler):
    """A linear warm-up, followed by a cosine decay.

    The rates rise to their initial values in `warmup_steps` steps, fall to `eta_min` at step
    `total_steps`, and stay there. If something else changes a rate, the rest of its curve is scaled
    to match.
    """

    def __init__(
        self, optimizer: Optimizer, warmup_steps: int, total_steps: int, eta_min: float = 0.0
    ) -> None:
        if not 0 <= warmup_steps < total_steps:
            raise Error(f"{warmup_steps} warm-up steps do not fit in {total_steps} steps in all")
        self.warmup_steps, self.total_steps, self.eta_min = warmup_steps, total_steps, eta_min
        # For each group whose rate something else has changed: a factor, and a term to add.
        self._changes: dict[int, tuple[float, float]] = {}
        super().__init__(optimizer)

    def _on_curve(self, base: float) -> float:
        if self.last_epoch < self.warmup_steps:
            return base * (self.last_epoch + 1) / self.warmup_steps
        share = (self.last_epoch - self.warmup_steps) / (self.total_steps - self.warmup_steps)
        return self.eta_min + (base - self.eta_min) * _half_cosine(min(share, 1))

    def _update_lr(self, epoch: int | None = None) -> None:
        if self._is_initial or epoch is not None:
            self._changes = {}
        else:
            pairs = zip(self._group_rates(), self.get_last_lr(), strict=False)
            for group, (rate, last) in enumerate(pairs):
                if rate != last:
                    factor, term = self._changes.get(group, (1.0, 0.0))
                    scaled = (factor * rate / last, term * rate / last) if last else (factor, rate)
                    self._changes[group] = scaled
        super()._update_lr(epoch)

    def get_lr(self) -> list[float]:
        changes = (self._changes.get(group, (1.0, 0.0)) for group in range(len(self.base_lrs)))
        pairs = zip(self.base_lrs, changes, strict=True)
        return [self._on_curve(base) * factor + term for base, (factor, term) in pairs]


class SequentialLR(LRScheduler):
    """Runs schedules of one optimiser in turn, and switches at the steps in `milestones`.

    Each starts at its own step 0, from the initial rates. There must be one milestone fewer than
    schedules.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise Error(f"{len(schedulers)} schedules need {len(schedulers) - 1} milestone(s)")
        if any(schedule.optimizer is not optimizer for schedule in schedulers):
            raise Error("the schedules must all be for this optimiser")
        self.optimizer, self.last_epoch, self.base_lrs = optimizer, last_epoch + 1, []
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        self._follow_groups()
        if last_epoch >= 0:
            self._recompute_rates()
            return
        self._set_group_rates(self.base_lrs)  # making the schedules has changed them
        first = self._active_schedule()[0]
        first.last_epoch = -1
        first._take_first_step()
        self._last_lr = self._group_rates()

    def _active_schedule(self) -> tuple[LRScheduler, int]:
        """The schedule that applies now, and the number of steps since its milestone."""
        index = bisect.bisect_right(self._milestones, self.last_epoch)
        return self._schedulers[index], self.last_epoch - [0, *self._milestones][index]

    def get_lr(self) -> list[float]:
        return self._active_schedule()[0].get_lr()

    def step(self, epoch: int | None = None) -> None:
        if self._is_replayed(lambda: SequentialLR.step(self, epoch)):
            return
        self._follow_groups()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        schedule, step = self._active_schedule()
        if epoch is None and step > 0:
            schedule.step()
        elif isinstance(schedule, SequentialLR):
            schedule.step(step)
        else:
            schedule._update_lr(step)
        self._last_lr = self._group_rates()

    def _recompute_rates(self) -> None:
        schedule, step = self._active_schedule()
        schedule.last_epoch, schedule.base_lrs = step, list(self.base_lrs)
        schedule._recompute_rates()
        self._last_lr = self._group_rates()
