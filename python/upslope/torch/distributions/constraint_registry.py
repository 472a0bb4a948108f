"""`torch.distributions.constraint_registry`: transforms from all real numbers onto a constraint."""

import functools
from typing import Any

from upslope.distributions import constraints
from upslope.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
)
from upslope.torch.distributions import transforms

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Call it with a constraint to get the transform that is registered for that."""

    def __init__(self) -> None:
        self._factories: dict[Any, Any] = {}

    def register(self, constraint: Any, factory: Any = None) -> Any:
        """Sets the function that makes the transform of a constraint's kind. Also a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        self._factories[_kind_of(constraint)] = factory
        return factory

    def __call__(self, constraint: Any) -> Any:
        if _kind_of(constraint) not in self._factories:
            raise NotImplementedError(f"Upslope has no such transform onto {constraint!r}")
        return self._factories[_kind_of(constraint)](constraint)


def _kind_of(constraint: Any) -> Any:
    return constraint if isinstance(constraint, type | constraints._Named) else type(constraint)


def _above(bounds: Any) -> ComposeTransform:
    return ComposeTransform([ExpTransform(), AffineTransform(bounds.lower_bound, 1)])


def _below(bounds: Any) -> ComposeTransform:
    return ComposeTransform([ExpTransform(), AffineTransform(bounds.upper_bound, -1)])


def _between(bounds: Any) -> ComposeTransform:
    width = bounds.upper_bound - bounds.lower_bound
    return ComposeTransform([SigmoidTransform(), AffineTransform(bounds.lower_bound, width)])


def _independent(registry: ConstraintRegistry, whole: Any) -> transforms.IndependentTransform:
    part = registry(whole.base_constraint)
    return transforms.IndependentTransform(part, whole.reinterpreted_batch_ndims)


# The first one's transforms are invertible, and know their Jacobians. The second's may be cheaper.
biject_to, transform_to = ConstraintRegistry(), ConstraintRegistry()
for _registry in (biject_to, transform_to):
    _registry.register(constraints.real, lambda _: transforms.identity_transform)
    _registry.register(constraints.independent, functools.partial(_independent, _registry))
    _registry.register(constraints.greater_than, _above)
    _registry.register(constraints.greater_than_eq, _above)
    _registry.register(constraints.less_than, _below)
    _registry.register(constraints.interval, _between)
    _registry.register(constraints.half_open_interval, _between)
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
