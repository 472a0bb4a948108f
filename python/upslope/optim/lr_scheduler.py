"""Schedules of the learning rate. Call a schedule's `step` after each step or epoch of training.

A group's *initial rate* is the one that it had before any schedule. All schedules but `LambdaLR`
and the three with cycles scale the rate that they find, so they can be stacked, and they keep a
change made by hand.
"""

import bisect
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from upslope import _replay
from upslope._core import Error
from upslope.optim._curves import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LinearLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
    WarmupCosineLR,
)
from upslope.optim._cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from upslope.optim._optimizer import Optimizer
from upslope.optim._plateau import ReduceLROnPlateau
from upslope.optim._schedule_state import attributes_of, set_attributes
from upslope.optim._scheduler import LRScheduler, _per_group

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
    "WarmupCosineLR",
]


class _ByFunctions(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = _per_group(
            optimizer, "lr_lambda", lr_lambda if callable(lr_lambda) else list(lr_lambda)
        )
        self._shares_function = callable(lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _follow_groups(self) -> None:
        super()._follow_groups()
        if self._shares_function:
            self.lr_lambdas += self.lr_lambdas[-1:] * (len(self.base_lrs) - len(self.lr_lambdas))

    def state_dict(self) -> dict[str, Any]:
        """The schedule's state, with the attributes of each callable object in `lr_lambda`."""
        functions = [None if inspect.isroutine(f) else attributes_of(f) for f in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": functions}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        state = dict(state_dict)
        for function, saved in zip(self.lr_lambdas, state.pop("lr_lambdas", ()), strict=False):
            set_attributes(function, saved or {})
        super().load_state_dict(state)


class LambdaLR(_ByFunctions):
    """Sets each rate to the initial one times `lr_lambda(step)`.

    `lr_lambda` is one function, or a list with one for each group.
    """

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=False)
        return [rate * factor(self.last_epoch) for rate, factor in pairs]


class MultiplicativeLR(_ByFunctions):
    """Multiplies each rate by `lr_lambda(step)` at each step.

    `lr_lambda` is one function, or a list with one for each group.
    """

    def get_lr(self) -> list[float]:
        pairs = zip(self._group_rates(), self.lr_lambdas, strict=False)
        return [rate * (1 if self._is_initial else f(self.last_epoch)) for rate, f in pairs]


def _check_parts(optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
    if any(schedule.optimizer is not optimizer for schedule in schedulers):
        raise Error("the schedules must all be for this optimiser")
    if any(isinstance(schedule, ReduceLROnPlateau) for schedule in schedulers):
        raise Error("ReduceLROnPlateau needs a metric, so step it by itself")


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
        _check_parts(optimizer, schedulers)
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


class ChainedScheduler(LRScheduler):
    """Steps several schedules of one optimiser together, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        if not schedulers:
            raise Error("ChainedScheduler needs at least one schedule")
        _replay.note_made(self)
        self.optimizer = schedulers[0].optimizer if optimizer is None else optimizer
        _check_parts(self.optimizer, schedulers)
        self._schedulers, self.base_lrs = list(schedulers), []
        self.last_epoch, self._last_lr = schedulers[0].last_epoch, self._group_rates()

    def _update_lr(self, epoch: int | None = None) -> None:
        self._follow_groups()
        if epoch is not None or self._is_initial:  # the factors have no formula, so start again
            self._set_group_rates(self.base_lrs)
            for schedule in self._schedulers:
                schedule.last_epoch = -1
                schedule._take_first_step()
            self.last_epoch, epoch = 0, epoch or 0
        for _ in range(1 if epoch is None else epoch):
            self.last_epoch += 1
            for schedule in self._schedulers:
                schedule.step()
        self._last_lr = self._group_rates()

    def _recompute_rates(self) -> None:
        self._update_lr(self.last_epoch)
