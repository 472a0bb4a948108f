"""Schedules that follow a curve, and scale the rates that they find."""

import math
from collections import Counter
from collections.abc import Iterable

from upslope._core import Error
from upslope.optim._optimizer import Optimizer
from upslope.optim._scheduler import LRScheduler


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


class MultiStepLR(_Curve):
    """Multiplies the rates by `gamma` at each of the steps in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _curve_factor(self, step: int) -> float:
        passed = (0 <= each <= step and each % 1 == 0 for each in self.milestones.elements())
        return self.gamma ** sum(map(int, passed))

    def _moved_rate(self, rate: float, base: float, step: int) -> float:
        return rate * self.gamma ** self.milestones[step]


class ExponentialLR(_Curve):
    """Multiplies the rates by `gamma` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _curve_factor(self, step: int) -> float:
        return self.gamma**step


class ConstantLR(_Curve):
    """Scales the rates by `factor` for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _curve_factor(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1


class PolynomialLR(_Curve):
    """Scales the rates by `(1 - step / total_iters) ** power`, until they are 0."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _curve_factor(self, step: int) -> float:
        share = min(step / self.total_iters, 1) if self.total_iters else 0
        return math.pow(1 - share, self.power)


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
