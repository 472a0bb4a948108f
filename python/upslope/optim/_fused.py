"""The base of the optimisers whose step is one fused loop of the library for each parameter."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar

from upslope import _core, _replay
from upslope._core import Error, Tensor
from upslope._operators import full_like
from upslope.optim._optimizer import Group, Optimizer, _state_type

State = dict[str, Any]
Counts = tuple[float, ...]  # the number of the step comes first
_NOT_NEGATIVE = {"lr", "eps", "weight_decay", "momentum", "alpha", "rho", "lr_decay"}
_NOT_NEGATIVE |= {"initial_accumulator_value", "momentum_decay"}


class _Fused(Optimizer):
    """A subclass names its update in src/ops/optimizers.h, and gives its options and its state."""

    _make_update: ClassVar[Callable[..., _core._Update]]
    _counters: tuple[str, ...] = ("step",)

    def _update_options(self, group: Group, counts: Counts) -> dict[str, Any]:
        """Those beyond the rate, the weight decay and `maximize`, for one step."""
        raise NotImplementedError

    def _state_names(self, group: Group) -> tuple[str, ...]:
        """The tensors that the update takes after the parameter and its gradient."""
        return self._float32_state

    def _count_step(self, group: Group, state: State) -> Counts:
        """Advances the counters of a parameter, and returns them."""
        state["step"] = step = int(state.get("step", 0)) + 1
        return (step,)

    def _check_options(self, group: Group) -> None:
        for name in self.defaults:
            if name in _NOT_NEGATIVE and not group[name] >= 0:
                raise Error(f"{name} cannot be {group[name]}")
        if "betas" in self.defaults and not all(0 <= beta < 1 for beta in group["betas"]):
            raise Error(f"the betas must be from 0 to below 1, not {group['betas']}")
        if group.get("differentiable"):
            raise Error(
                "a step is never recorded, so it cannot be differentiable; write it in operators"
            )

    def _update(self, group: Group, counts: Counts) -> _core._Update:
        common = {name: group[name] for name in ("lr", "weight_decay", "maximize")}
        options = common | self._update_options(group, counts)
        return type(self)._make_update(step=counts[0], **options)

    def _step_group(self, group: Group, parameters: list[Any]) -> None:
        names = self._state_names(group)
        pairs = [(parameter, self.state[parameter] if names else {}) for parameter in parameters]

        def advance() -> list[Counts]:
            counts = [self._count_step(group, state) for _, state in pairs]
            for parameter, state in pairs:
                for name in names:
                    if state.get(name) is None:
                        state[name] = self._new_state(group, parameter)
            return counts

        def operands() -> list[list[Tensor]]:
            return [[p, p.grad, *(state[name] for name in names)] for p, state in pairs]

        if parameters and _replay.must_replay(self):
            # Later calls take the live options, unless the trace holds for one rate.
            options = dict(group) if _replay.tracing.get().reads_rate else group

            def next_numbers() -> list[list[float]]:
                counts = advance()
                rows = {each: self._update(options, each).numbers for each in set(counts)}
                return [rows[each] for each in counts]

            numbers = _replay.replay(next_numbers, [state for _, state in pairs if names])
            # The trace gets the rate as an input, and must not read it.
            self._update(group | {"lr": 0.0}, (1,)).apply(operands(), numbers)
            return
        by_counts = defaultdict(list)
        for counts, tensors in zip(advance(), operands(), strict=True):
            by_counts[counts].append(tensors)
        for counts, listed in by_counts.items():
            self._update(group, counts).apply(listed)

    def _new_state(self, group: Group, parameter: Tensor) -> Tensor:
        return full_like(parameter, 0, dtype=_state_type(parameter))
