"""The gamma distribution, and those that are made of it."""

from typing import Any

from upslope import _core, _functional
from upslope import _operators as ops
from upslope._core import Tensor
from upslope.distributions import constraints
from upslope.distributions._base import Shape, _Expandable
from upslope.distributions.utils import InvalidValue, broadcast_all, limits_of, open_uniform


def standard_gamma(concentration: Tensor, generator: _core.Generator | None = None) -> Tensor:
    """A gamma draw with the rate 1 for each concentration. It is never 0, and has a gradient."""
    draws = _core._log_gamma_draws(concentration, generator).exp().to(concentration.dtype)
    return draws.clamp_min(limits_of(draws.dtype).tiny)


def standard_dirichlet(concentration: Tensor, generator: _core.Generator | None = None) -> Tensor:
    """A Dirichlet draw for each last axis. No share is 0 or 1, and it has a gradient."""
    shares = _core._log_gamma_draws(concentration, generator).softmax(-1).to(concentration.dtype)
    return shares.clamp(limits_of(shares.dtype).tiny, 1 - limits_of(shares.dtype).eps / 2)


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the multivariate beta function, along the last axis."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def expected_logs(concentration: Tensor) -> Tensor:
    """The mean logarithm of each share of a Dirichlet draw."""
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()


class Exponential(_Expandable):
    """The time until an event that comes at a steady `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def mode(self) -> Tensor:
        return ops.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(open_uniform(self._extended_shape(sample_shape), self.rate))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -ops.log1p(-value) / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(_Expandable):
    """The distribution whose density goes as `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp_min(0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws = standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        return (draws / self.rate).clamp_min(limits_of(draws.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        shape, rate = self.concentration, self.rate
        kernel = ops.xlogy(shape - 1, self._checked(value)) - rate * value
        return kernel + shape * rate.log() - shape.lgamma()

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()


class Dirichlet(_Expandable):
    """Shares that add up to 1, with a `concentration` for each along the last axis."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim == 0:
            raise InvalidValue("Dirichlet needs a concentration with at least one axis")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        weights = (self.concentration - 1).clamp_min(0)
        # The density then has a pole in each corner.
        corner = _functional.one_hot(self.concentration.argmax(-1), weights.shape[-1])
        weights = ops.where((self.concentration < 1).all(-1, keepdim=True), corner, weights)
        return weights / weights.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return standard_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        kernel = ops.xlogy(self.concentration - 1, self._checked(value)).sum(-1)
        return kernel - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        weighted = (self.concentration - 1) * expected_logs(self.concentration)
        return log_beta(self.concentration) - weighted.sum(-1)


class Beta(_Expandable):
    """The first share of a `Dirichlet` with two: `concentration1` draws it to 1, the other to 0."""

    arg_constraints = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Any, concentration0: Any, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(ops.stack([self.concentration1, self.concentration0], -1), False)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean.select(-1, 0)

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode.select(-1, 0)

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance.select(-1, 0)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape).select(-1, 0).contiguous()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(ops.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
