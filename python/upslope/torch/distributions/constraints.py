"""`torch.distributions.constraints`."""

from typing import Any

from upslope.distributions import constraints as _constraints
from upslope.distributions._composite import _AnyComponent as MixtureSameFamilyConstraint
from upslope.distributions._discrete import _Counts as multinomial
from upslope.distributions.constraints import *  # noqa: F403

__all__ = [
    *_constraints.__all__,
    "MixtureSameFamilyConstraint",
    "dependent_property",
    "is_dependent",
    "multinomial",
]


def is_dependent(constraint: Any) -> bool:
    """Whether the set is known only once the distribution's parameters are."""
    return isinstance(constraint, _constraints._Dependent)


class dependent_property(property, _constraints._Dependent):
    """Decorates a property that gives a constraint. On the class it is a `dependent` one."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        super().__init__(fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Any) -> "dependent_property":  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)
