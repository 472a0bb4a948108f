"""Schedules of the learning rate. All but LambdaLR scale the rate that they find, so they stack."""

import bisect
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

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
    """A subclass defines `get_lr`, from `last_epoch` and from `base_lrs` or the current rates."""

    _is_initial = False
    _get_lr_called_within_step = False
    _step_count = 0

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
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
        """The rates for step `last_epoch`, one for each group."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        """The rates that this schedule last set."""
        return list(self._last_lr) if hasattr(self, "_last_lr") else self._group_rates()

    def step(self, epoch: int | None = None) -> None:
        """Sets the next rates; or those of step `epoch`, whatever the rates are now."""
        self._step_count += 1
        self._update_lr(epoch)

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
        """Sets the rates of step `last_epoch`, if they follow from the first ones alone."""
        self._follow_groups()
        before, rates = self._group_rates(), list(self._get_closed_form_lr())
        self._set_group_rates(rates)
        if list(self._get_closed_form_lr()) != rates:
            self._set_group_rates(before)

    def state_dict(self) -> dict[str, Any]:
        """The attributes that are data, a subclass's too, and the optimiser's rates."""
        return attributes_of(self) | {"_optimizer_lrs": self._group_rates()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Sets the optimiser's rates too, since making a schedule may have changed them."""
        state = dict(state_dict)
        rates = state.pop("_optimizer_lrs", state.get("_last_lr"))
        set_attributes(self, state)
        if rates is not None:
            for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
                group["lr"] = rate
        elif "last_epoch" in state:  # Upslope 0.1 kept only this and base_lrs
            self._step_count = self.last_epoch + 1
            self._recompute_rates()


class LambdaLR(LRScheduler):
    """Multiplies the first rates by a function of the step, or by one for each group."""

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
        """It also holds the attributes of those functions that are callable objects."""
        functions = [None if inspect.isroutine(f) else attributes_of(f) for f in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": functions}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        state = dict(state_dict)
        for function, saved in zip(self.lr_lambdas, state.pop("lr_lambdas", ()), strict=False):
            set_attributes(function, saved or {})
        super().load_state_dict(state)


class _Curve(LRScheduler):
    """Moves each rate as a curve moves: its height above `_curve_floor` changes in the same ratio.

    A rate that is on the curve is computed from the first one, so no rounding errors add up.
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
        if before == after or self._is_initial:  # made with a last_epoch, it keeps the rate
            return rate
        if before == 0:
            return rate + (base - floor) * after
        return floor + (rate - floor) * (after / before)

    def _next_rate(self, rate: float, base: float) -> float:
        step = self.last_epoch
        wanted = self._on_curve(base, step)
        if step == 0 and (self._is_initial or self._get_lr_called_within_step or rate != wanted):
            return self._on_curve(rate, 0)
        # A resumed optimiser, or a caller who only asks for the rates, has taken this step already.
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
    """Multiplies the rates by `gamma` at every `step_size` steps."""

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
    """Scales the rates by a factor that goes in a line from `start_factor` to `end_factor`."""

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
    """Falls along a cosine to `eta_min` in `T_max` steps, and then rises again."""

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
    """Rises in a line to the first rates, falls along a cosine to `eta_min`, and stays there.

    It starts from each group's `initial_lr`. A later change to a rate scales the rest of its curve.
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
    """At each milestone the next schedule starts from its beginning."""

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
        first = self._in_charge()[0]
        first.last_epoch = -1
        first._take_first_step()
        self._last_lr = self._group_rates()

    def _in_charge(self) -> tuple[LRScheduler, int]:
        """The schedule in charge, and its own step."""
        index = bisect.bisect_right(self._milestones, self.last_epoch)
        return self._schedulers[index], self.last_epoch - [0, *self._milestones][index]

    def get_lr(self) -> list[float]:
        return self._in_charge()[0].get_lr()

    def step(self, epoch: int | None = None) -> None:
        self._follow_groups()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        schedule, step = self._in_charge()
        if epoch is None and step > 0:
            schedule.step()
        elif isinstance(schedule, SequentialLR):
            schedule.step(step)
        else:
            schedule._update_lr(step)
        self._last_lr = self._group_rates()

    def _recompute_rates(self) -> None:
        schedule, step = self._in_charge()
        schedule.last_epoch, schedule.base_lrs = step, list(self.base_lrs)
        schedule._recompute_rates()
        self._last_lr = self._group_rates()
