"""The base of schedules of the learning rate."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from upslope import _replay
from upslope._core import Error
from upslope.optim._optimizer import Optimizer
from upslope.optim._schedule_state import attributes_of, set_attributes


def _per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """A value for each group, from one value or a sequence of them."""
    groups = len(optimizer.param_groups)
    values = list(value) if isinstance(value, Sequence) else [value] * groups
    if len(values) != groups:
        raise Error(f"{name} has {len(values)} value(s) for {groups} group(s)")
    return values


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise Error(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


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
