"""Sets of values: those that a parameter may have, and those that a distribution can give.

The constants are `real`, `real_vector`, `positive`, `nonnegative`, `unit_interval`, `boolean`,
`nonnegative_integer`, `positive_integer`, `simplex`, `one_hot`, `lower_triangular`,
`lower_cholesky`, `symmetric`, `positive_definite` and `dependent`, which no check is made for.
"""

import math
from collections.abc import Callable
from typing import Any

from upslope import _linalg
from upslope._core import Tensor
from upslope.distributions.utils import limits_of, rightmost

__all__ = [
    "Constraint",
    "boolean",
    "dependent",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "real",
    "real_vector",
    "simplex",
    "symmetric",
    "unit_interval",
]


class Constraint:
    """A set of values. Each has `event_dim` axes, and `is_discrete` says if they can be counted."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set, as bools without the last `event_dim` axes."""
        raise NotImplementedError(f"{self!r} has no check")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class _LowerBound(Constraint):
    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound


class greater_than(_LowerBound):
    """The numbers above a bound."""

    def check(self, value: Tensor) -> Tensor:
        return value.gt(self.lower_bound)


class greater_than_eq(_LowerBound):
    """The numbers from a bound up."""

    def check(self, value: Tensor) -> Tensor:
        return value.ge(self.lower_bound)


class less_than(Constraint):
    """The numbers below a bound."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value.lt(self.upper_bound)


class _Bounds(Constraint):
    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value.ge(self.lower_bound) & value.le(self.upper_bound)


class interval(_Bounds):
    """The numbers between two bounds, both included."""


class half_open_interval(_Bounds):
    """The numbers from one bound up to but not including another."""

    def check(self, value: Tensor) -> Tensor:
        return value.ge(self.lower_bound) & value.lt(self.upper_bound)


class integer_interval(_Bounds):
    """The whole numbers between two bounds, both included."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        is_within = super().check(value)
        return is_within & (value % 1 == 0) if value.is_floating_point() else is_within


class independent(Constraint):
    """Takes that many more of the last axes as one value, all of whose parts must be in the set."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(
                f"{self!r} needs {self.event_dim} axes, not the shape {list(value.shape)}"
            )
        valid = self.base_constraint.check(value)
        axes = rightmost(valid, self.reinterpreted_batch_ndims)
        return valid.all(axes) if axes else valid


class _Named(Constraint):
    """A set with no parameters, which a function defines."""

    def __init__(
        self,
        name: str,
        test: Callable[[Tensor], Tensor],
        event_dim: int = 0,
        is_discrete: bool = False,
    ) -> None:
        self._name, self._test = name, test
        self.event_dim, self.is_discrete = event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> str:
        return self._name


class _Dependent(Constraint):
    """A set that depends on the other parameters. A call gives one with other attributes."""

    def __call__(self, *, is_discrete: bool = False, event_dim: int = 0) -> "_Dependent":
        other = _Dependent()
        other.is_discrete, other.event_dim = is_discrete, event_dim
        return other


def can_check(constraint: Constraint | None) -> bool:
    """Whether there is a constraint, and it is not `dependent` or made of one."""
    while base := getattr(constraint, "base_constraint", None):
        constraint = base
    return constraint is not None and not isinstance(constraint, _Dependent)


def _is_simplex(x: Tensor) -> Tensor:
    tolerance = max(1e-6, 2 * limits_of(x.dtype).eps) if x.is_floating_point() else 0
    return (x.amin(-1) >= 0) & ((x.sum(-1) - 1).abs() <= tolerance)


def _is_lower_cholesky(x: Tensor) -> Tensor:
    return lower_triangular.check(x) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _is_positive_definite(x: Tensor) -> Tensor:
    return symmetric.check(x) & (_linalg._try_cholesky(x, False)[1] == 0)


dependent = _Dependent()
real = _Named("real", lambda x: x == x)
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = _Named("boolean", lambda x: (x == 0) | (x == 1), is_discrete=True)
nonnegative_integer = integer_interval(0, math.inf)
positive_integer = integer_interval(1, math.inf)
simplex = _Named("simplex", _is_simplex, 1)
one_hot = _Named("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
lower_triangular = _Named("lower_triangular", lambda x: (x == x.tril()).all((-2, -1)), 2)
lower_cholesky = _Named("lower_cholesky", _is_lower_cholesky, 2)
symmetric = _Named("symmetric", lambda x: x.isclose(x.mT, atol=1e-6).all((-2, -1)), 2)
positive_definite = _Named("positive_definite", _is_positive_definite, 2)
