"""Each schedule sets the rates from the first ones and the count of its steps."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from upslope._core import Error
from upslope.optim._optimizers import Optimizer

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
    """A subclass defines `get_lr`, from `base_lrs` and `last_epoch`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[Any] = [
            g.setdefault("initial_lr", g["lr"]) for g in optimizer.param_groups
        ]
        self.step()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        self.last_epoch += 1
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch, "base_lrs": list(self.base_lrs)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.last_epoch, self.base_lrs = state_dict["last_epoch"] - 1, list(state_dict["base_lrs"])
        self.step()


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
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [rate * factor(self.last_epoch) for rate, factor in pairs]


class StepLR(LambdaLR):
    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, lambda step: gamma ** (step // step_size), last_epoch)


class LinearLR(LambdaLR):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        def factor(step: int) -> float:
            return start_factor + (end_factor - start_factor) * min(step / total_iters, 1)

        super().__init__(optimizer, factor, last_epoch)


def _along_cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


class CosineAnnealingLR(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            _along_cosine(rate, self.eta_min, self.last_epoch / self.T_max)
            for rate in self.base_lrs
        ]


class WarmupCosineLR(LRScheduler):
    """Rises in a line to the first rates, falls along a cosine to `eta_min`, and stays there."""

    def __init__(
        self, optimizer: Optimizer, warmup_steps: int, total_steps: int, eta_min: float = 0.0
    ) -> None:
        if not 0 <= warmup_steps < total_steps:
            raise Error(f"{warmup_steps} warm-up steps do not fit in {total_steps} steps in all")
        self.warmup_steps, self.total_steps, self.eta_min = warmup_steps, total_steps, eta_min
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        if self.last_epoch < self.warmup_steps:
            return [rate * (self.last_epoch + 1) / self.warmup_steps for rate in self.base_lrs]
        share = (self.last_epoch - self.warmup_steps) / (self.total_steps - self.warmup_steps)
        return [_along_cosine(rate, self.eta_min, min(share, 1)) for rate in self.base_lrs]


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
        self._schedulers, self._starts = list(schedulers), [0, *milestones]
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        index = bisect.bisect_right(self._starts, self.last_epoch) - 1
        current = self._schedulers[index]
        current.last_epoch, current.base_lrs = self.last_epoch - self._starts[index], self.base_lrs
        return current.get_lr()
