"""Distributions that are made of others."""

from collections.abc import Iterable
from typing import Any

from upslope import _operators as ops
from upslope._core import Tensor
from upslope._modes import no_grad
from upslope.distributions import constraints
from upslope.distributions._base import Distribution, Shape, _Expandable
from upslope.distributions._discrete import Categorical
from upslope.distributions._location_scale import Normal
from upslope.distributions.transforms import (
    ComposeTransform,
    ExpTransform,
    Transform,
    with_event_dim,
)
from upslope.distributions.utils import InvalidValue, broadcast_shapes, sum_rightmost


def _split(shape: Any, event_dim: int) -> tuple[Any, Any]:
    return shape[: len(shape) - event_dim], shape[len(shape) - event_dim :]


class _Derived(_Expandable):
    """A distribution whose draws come from those of `base_dist`."""

    base_dist: Any

    @property
    def has_rsample(self) -> Any:
        """Whether the base has."""
        return self.base_dist.has_rsample

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        new = super().expand(batch_shape, _instance)
        new.base_dist = self.base_dist.expand(
            (*batch_shape, *self.base_dist.batch_shape[len(self._batch_shape) :])
        )
        return new


class Independent(_Derived):
    """Takes the last axes of a distribution's batch as one event, so `log_prob` sums over them."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch_shape = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch_shape):
            raise InvalidValue(
                f"the batch shape {list(batch_shape)} lacks {reinterpreted_batch_ndims} axes"
            )
        self.base_dist, self.reinterpreted_batch_ndims = (
            base_distribution,
            reinterpreted_batch_ndims,
        )
        batch_shape, joined = _split(batch_shape, reinterpreted_batch_ndims)
        super().__init__(batch_shape, (*joined, *base_distribution.event_shape), validate_args)

    @property
    def support(self) -> Any:
        """That of the base, for each part."""
        support = self.base_dist.support
        return support and with_event_dim(support, len(self._event_shape))

    @property
    def mean(self) -> Any:
        return self.base_dist.mean

    @property
    def mode(self) -> Any:
        return self.base_dist.mode

    @property
    def variance(self) -> Any:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Any:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Any:
        return sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Any:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(_Derived):
    """The distribution of another's draws, after a `Transform` or a list of them."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Iterable[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        whole, base = ComposeTransform(self.transforms), base_distribution
        taken, given = whole.domain.event_dim, whole.codomain.event_dim
        base_shape = (*base.batch_shape, *base.event_shape)
        if len(base_shape) < taken:
            raise InvalidValue(
                f"the transforms take {taken} axes, but the draws' shape is {list(base_shape)}"
            )
        shape = whole.forward_shape(base_shape)
        # A transform's parameters may enlarge the batch, and each part of it needs its own draws.
        if (needed := whole.inverse_shape(shape)) != base_shape:
            base = base.expand(_split(needed, len(base.event_shape))[0])
        if taken > len(base.event_shape):
            base = Independent(base, taken - len(base.event_shape))
        self.base_dist = base
        super().__init__(*_split(shape, len(base.event_shape) + given - taken), validate_args)

    @property
    def support(self) -> Any:
        """What the last transform gives."""
        if not self.transforms:
            return self.base_dist.support
        return with_event_dim(self.transforms[-1].codomain, len(self._event_shape))

    def sample(self, sample_shape: Shape = ()) -> Any:
        with no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        y, event_dim, total = self._checked(value), len(self._event_shape), 0
        for transform in reversed(self.transforms):
            x, spare = transform.inv(y), event_dim - transform.codomain.event_dim
            total = total - sum_rightmost(transform.log_abs_det_jacobian(x, y), spare)
            y, event_dim = x, transform.domain.event_dim + spare
        return self.base_dist.log_prob(y) + total

    def cdf(self, value: Tensor) -> Any:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Any:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._oriented(value)))

    def _oriented(self, probability: Tensor) -> Any:
        sign = ComposeTransform(self.transforms).sign
        return (1 - sign) / 2 + sign * probability


class LogNormal(TransformedDistribution):
    """The distribution whose logarithm is `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args=False)
        self.loc, self.scale = base.loc, base.scale
        super().__init__(base, ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Any:
        return self.base_dist.entropy() + self.loc


class _AnyComponent(constraints.Constraint):
    """The values that some component of a mixture can give."""

    def __init__(self, base_constraint: constraints.Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).any(-1)


class MixtureSameFamily(_Expandable):
    """A `Categorical` picks one component, from along the last axis of the other's batch."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise InvalidValue("the mixture_distribution must be a Categorical")
        count, components = mixture_distribution._num_events, component_distribution.batch_shape
        if components[-1:] != (count,):
            raise InvalidValue(
                f"the components' batch shape {list(components)} must end in {count}"
            )
        self.mixture_distribution, self.component_distribution = (
            mixture_distribution,
            component_distribution,
        )
        batch_shape = broadcast_shapes(mixture_distribution.batch_shape, components[:-1])
        if batch_shape != components[:-1]:
            self.component_distribution = component_distribution.expand((*batch_shape, count))
        self._axis = -1 - len(component_distribution.event_shape)  # of the components, in a draw
        super().__init__(batch_shape, component_distribution.event_shape, validate_args)

    @property
    def support(self) -> Any:
        """The values that some component can give."""
        support = self.component_distribution.support
        return support and _AnyComponent(support)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self.component_distribution.mean - self.mean.unsqueeze(self._axis)
        return self._averaged(self.component_distribution.variance + offsets.square())

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        new, components = super().expand(batch_shape, _instance), self.component_distribution
        new.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        new.component_distribution = components.expand((*batch_shape, components.batch_shape[-1]))
        return new

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self._batch_shape).sample(sample_shape)
        index = self._with_event_axes(chosen.unsqueeze(-1)).expand(
            *chosen.shape, 1, *self._event_shape
        )
        return (
            self.component_distribution.sample(sample_shape)
            .gather(self._axis, index)
            .squeeze(self._axis)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        logs = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._axis))
        return ops.logsumexp(logs + self.mixture_distribution.logits.log_softmax(-1), -1)

    def cdf(self, value: Tensor) -> Tensor:
        shares = self.component_distribution.cdf(value.unsqueeze(self._axis))
        return ops.sum(shares * self.mixture_distribution.probs, -1)

    def _with_event_axes(self, x: Tensor) -> Tensor:
        return x.reshape((*x.shape, *[1] * len(self._event_shape)))

    def _averaged(self, values: Tensor) -> Tensor:
        return (self._with_event_axes(self.mixture_distribution.probs) * values).sum(self._axis)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.mixture_distribution}, {self.component_distribution})"
