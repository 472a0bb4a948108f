"""The schedule that follows a metric rather than the count of steps."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from upslope import _replay
from upslope._core import Error
from upslope.optim._optimizer import Optimizer
from upslope.optim._scheduler import LRScheduler, _check_choice, _per_group


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` once a metric has not improved for over `patience` steps.

    The metric should fall, or rise if `mode` is "max". It improves if it beats its best value by
    `threshold`: a share of that value, or an amount if `threshold_mode` is "abs". The `cooldown`
    steps after a cut do not count. No rate falls below `min_lr`, or by less than `eps`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if factor >= 1:
            raise Error(f"the factor must be below 1, not {factor}")
        _check_choice("mode", mode, "min", "max")
        _check_choice("threshold_mode", threshold_mode, "rel", "abs")
        _replay.note_made(self)
        self.optimizer, self.last_epoch = optimizer, 0
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = _per_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self._last_lr = self._group_rates()
        self._reset()

    def _reset(self) -> None:
        self.best = math.inf if self.mode == "min" else -math.inf
        self.cooldown_counter = self.num_bad_epochs = 0

    @property
    def in_cooldown(self) -> bool:
        """Whether the last cut was too recent for this step to count."""
        return self.cooldown_counter > 0

    def _is_better(self, value: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return value < bar if self.mode == "min" else value > bar

    def _reduce_lr(self, epoch: int) -> None:
        rates = self._group_rates()
        if self.default_min_lr is not None:
            self.min_lrs += [self.default_min_lr] * (len(rates) - len(self.min_lrs))
        cuts = (
            (rate, max(rate * self.factor, least))
            for rate, least in zip(rates, self.min_lrs, strict=False)
        )
        self._set_group_rates([cut if rate - cut > self.eps else rate for rate, cut in cuts])

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Takes the metric's latest value, and lowers the rates if it has stopped improving."""
        value = float(metrics)
        if self._is_replayed(lambda: ReduceLROnPlateau.step(self, value, epoch)):
            return
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(value, self.best):
            self.best, self.num_bad_epochs = value, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._group_rates()
