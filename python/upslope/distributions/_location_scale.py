"""Distributions that are one standard distribution, shifted and scaled."""

import math
from typing import Any

from upslope import _core
from upslope import _operators as ops
from upslope._core import Tensor
from upslope.distributions import constraints
from upslope.distributions._base import Shape, _Expandable
from upslope.distributions.utils import broadcast_all, make_like, open_uniform

EULER_GAMMA = 0.5772156649015329
LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


class _LocationScale(_Expandable):
    """`loc + scale * z`. A subclass describes z, in the members that start with `_standard`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _standard_mean: Any = 0
    _standard_variance: Any
    _standard_entropy: Any
    _standard_log_prob: Any
    _standard_cdf: Any
    _standard_icdf: Any

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._standard_mean if self._standard_mean else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square().mul(self._standard_variance)

    def _standard_draws(self, shape: Shape) -> Any:
        return self._standard_icdf(open_uniform(shape, self.loc))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self.scale.mul(self._standard_draws(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        standard = (self._checked(value) - self.loc) / self.scale
        return ops.sub(self._standard_log_prob(standard), self.scale.log())

    def cdf(self, value: Tensor) -> Any:
        return self._standard_cdf((self._checked(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale.mul(self._standard_icdf(value))

    def entropy(self) -> Tensor:
        return self.scale.log().add(self._standard_entropy)


class Normal(_LocationScale):
    """The Gaussian distribution with the mean `loc` and the standard deviation `scale`."""

    _standard_variance = 1
    _standard_entropy = 0.5 + LOG_SQRT_TWO_PI

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def _standard_draws(self, shape: Shape) -> Tensor:
        return make_like(ops.randn, shape, self.loc)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return z.square() * -0.5 - LOG_SQRT_TWO_PI

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return (z * -math.sqrt(0.5)).erfc() / 2

    def _standard_icdf(self, p: Tensor) -> Tensor:
        return ops.erfinv(2 * p - 1) * math.sqrt(2)


class Laplace(_LocationScale):
    """The distribution whose density falls as `exp(-abs(x - loc) / scale)`."""

    _standard_variance = 2
    _standard_entropy = 1 + math.log(2)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -math.log(2) - z.abs()

    # Each half is computed on its own side, which keeps the tails exact and the slope at `loc`.
    def _standard_cdf(self, z: Tensor) -> Tensor:
        return ops.where(z < 0, z.clamp_max(0).exp() / 2, 1 - (-z).clamp_max(0).exp() / 2)

    def _standard_icdf(self, p: Tensor) -> Tensor:
        return ops.where(p < 0.5, (2 * p).log(), -(2 - 2 * p).log())


class Cauchy(_LocationScale):
    """The distribution with the median `loc`, whose density is half its peak at `scale` from it."""

    _standard_mean = math.nan
    _standard_variance = math.inf
    _standard_entropy = math.log(4 * math.pi)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -math.log(math.pi) - z.square().log1p()

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _standard_icdf(self, p: Tensor) -> Tensor:
        return ops.tan(math.pi * (p - 0.5))


class Gumbel(_LocationScale):
    """The distribution of maxima whose `cdf` is `exp(-exp((loc - x) / scale))`."""

    _standard_mean = EULER_GAMMA
    _standard_variance = math.pi**2 / 6
    _standard_entropy = 1 + EULER_GAMMA

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _standard_icdf(self, p: Tensor) -> Tensor:
        return -(-ops.log(p)).log()


class StudentT(_LocationScale):
    """Student's t distribution with `df` degrees of freedom, shifted and scaled."""

    arg_constraints = {"df": constraints.positive, **_LocationScale.arg_constraints}

    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        self.df, loc, scale = broadcast_all(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return ops.where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        df = ops.where(self.df > 2, self.df, 3)
        otherwise = ops.where(self.df > 1, ops.full_like(df, math.inf), math.nan)
        return ops.where(self.df > 2, self.scale.square() * df / (df - 2), otherwise)

    def entropy(self) -> Tensor:
        half = self.df / 2
        spread = (half + 0.5) * ((half + 0.5).digamma() - half.digamma())
        return self.scale.log() + spread + self._log_normalizer()

    def _log_normalizer(self) -> Tensor:
        half = self.df / 2
        return (math.pi * self.df).log() / 2 + half.lgamma() - (half + 0.5).lgamma()

    def _standard_draws(self, shape: Shape) -> Tensor:
        half = self.df / 2
        spread = ((half.log() - _core._log_gamma_draws(half.expand(shape))) / 2).exp()
        return make_like(ops.randn, shape, self.df) * spread.to(self.df.dtype)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return (z.square() / self.df).log1p() * (self.df + 1) / -2 - self._log_normalizer()

    cdf, icdf = _Expandable.cdf, _Expandable.icdf


class Uniform(_Expandable):
    """The distribution with one density from `low` up to but not including `high`."""

    has_rsample = True

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @property
    def arg_constraints(self) -> Any:
        """Each bound is limited by the other."""
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> Any:
        """The interval, with both its ends."""
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.low * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(make_like(ops.rand, self._extended_shape(sample_shape), self.low))

    def log_prob(self, value: Tensor) -> Tensor:
        is_inside = (self.low <= self._checked(value)) & (self.high > value)
        return ops.where(is_inside, -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
