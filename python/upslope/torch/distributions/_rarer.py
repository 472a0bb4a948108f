"""The rarer distributions, each a small change to one of Upslope's."""

import math
from typing import Any

import upslope as up
from upslope import Tensor
from upslope.distributions import (
    Cauchy,
    Distribution,
    Exponential,
    Gamma,
    MultivariateNormal,
    Normal,
    OneHotCategorical,
    SigmoidTransform,
    TransformedDistribution,
    constraints,
)
from upslope.distributions._base import Shape, _Expandable
from upslope.distributions._discrete import _Chances, _Classes, _Trials
from upslope.distributions._gamma import standard_gamma
from upslope.distributions._location_scale import EULER_GAMMA
from upslope.distributions.transforms import AffineTransform, ExpTransform
from upslope.distributions.utils import broadcast_all, open_uniform, sum_rightmost
from upslope.nn.functional import logsigmoid
from upslope.torch._extend import extends
from upslope.torch.distributions.transforms import PowerTransform

__all__ = [
    "Chi2",
    "ExpRelaxedCategorical",
    "ExponentialFamily",
    "Geometric",
    "HalfCauchy",
    "HalfNormal",
    "LogitRelaxedBernoulli",
    "LowRankMultivariateNormal",
    "NegativeBinomial",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "Weibull",
]


@extends(Distribution)
class _DistributionMembers:
    def perplexity(self: Any) -> Any:
        """`exp(entropy())`."""
        return self.entropy().exp()


@extends(_Chances)
class _ChancesMembers:
    @property
    def param_shape(self: Any) -> Any:
        """The shape of `probs` and of `logits`."""
        return self.logits.shape


class ExponentialFamily(Distribution):
    """A base that finds the entropy from `_natural_params` and `_log_normalizer`.

    A subclass defines those and `_mean_carrier_measure`. No built-in distribution is one.
    """

    def entropy(self: Any) -> Any:
        with up.enable_grad():
            natural = [
                x if x.requires_grad else x.detach().requires_grad_()
                for x in map(up.clone, self._natural_params)
            ]
            log_normalizer = self._log_normalizer(*natural)
            means = up.autograd.grad(log_normalizer.sum(), natural, create_graph=True)
        axes = len(self.batch_shape)
        terms = (sum_rightmost(x * m, x.ndim - axes) for x, m in zip(natural, means, strict=True))
        return log_normalizer - self._mean_carrier_measure - sum(terms)


class LowRankMultivariateNormal(MultivariateNormal):
    """The Gaussian of covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`, held whole."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        self.cov_factor, self.cov_diag = cov_factor, cov_diag
        covariance = cov_factor @ cov_factor.mT + cov_diag.diag_embed()
        super().__init__(loc, covariance, validate_args=validate_args)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return 2 * self.concentration


class _Half(_Expandable):
    """The absolute value of a distribution that is symmetric about 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _family: type[Normal | Cauchy]

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        (self.scale,) = broadcast_all(scale)
        super().__init__(self.scale.shape, validate_args=validate_args)

    @property
    def base_dist(self) -> Distribution:
        """The whole distribution."""
        return self._family(0, self.scale, validate_args=False)

    @property
    def mode(self) -> Tensor:
        return up.zeros_like(self.scale)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).abs()

    def log_prob(self, value: Tensor) -> Tensor:
        return up.where(
            self._checked(value) >= 0, self.base_dist.log_prob(value) + math.log(2), -math.inf
        )

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Half):
    """The absolute value of `Normal(0, scale)`."""

    _family = Normal
    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = property(lambda self: self.scale.square() * (1 - 2 / math.pi))


class HalfCauchy(_Half):
    """The absolute value of `Cauchy(0, scale)`."""

    _family = Cauchy
    mean = variance = property(lambda self: self.scale * math.inf)


class Pareto(TransformedDistribution):
    """The power law that exceeds x with the probability `(scale / x) ** alpha`."""

    arg_constraints = {"scale": constraints.positive, "alpha": constraints.positive}
    support = property(lambda self: constraints.greater_than_eq(self.scale))
    mean = property(lambda self: self.scale * self.alpha / (self.alpha - 1).relu())
    mode = property(lambda self: self.scale)
    variance = property(lambda self: self.mean.square() / (self.alpha * (self.alpha - 2).relu()))

    def __init__(self, scale: Any, alpha: Any, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        transforms = ExpTransform(), AffineTransform(0, self.scale)
        super().__init__(Exponential(self.alpha, validate_args=False), transforms, validate_args)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 / self.alpha + 1


class Weibull(TransformedDistribution):
    """The lifetime that exceeds x with the probability `exp(-((x / scale) ** concentration))`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    mean = property(lambda self: self._moment(1))
    mode = property(
        lambda self: self.scale * (1 - 1 / self.concentration).relu() ** (1 / self.concentration)
    )
    variance = property(lambda self: self._moment(2) - self.mean.square())

    def __init__(self, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        transforms = PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)
        super().__init__(Exponential(up.ones_like(self.scale)), transforms, validate_args)

    def entropy(self) -> Tensor:
        return (
            EULER_GAMMA * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1
        )

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()


class Geometric(_Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer
    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: up.zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require("probs", self.probs, constraints.positive)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        uniform = open_uniform(self._extended_shape(sample_shape), self.probs)
        return (uniform.log() / up.log1p(-self.probs.detach())).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(1, self._checked(value))

    def entropy(self) -> Tensor:
        return -self._log_chance(1, self.mean)


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures, which need not be a whole number."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor
    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp_min(0))
    variance = property(lambda self: self.mean * (1 + self.logits.exp()))

    def __init__(
        self,
        total_count: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        counts = self.total_count.expand(self._extended_shape(sample_shape))
        return up.poisson(standard_gamma(counts) * self.logits.exp())

    def log_prob(self, value: Tensor) -> Tensor:
        count, value = self.total_count, self._checked(value).to(self.total_count.dtype)
        orders = (count + value).lgamma() - count.lgamma() - (value + 1).lgamma()
        return orders.masked_fill(count + value == 0, 0) + self._log_chance(value, count)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class LogitRelaxedBernoulli(_Trials):
    """The logit of a `RelaxedBernoulli`."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = up.as_tensor(temperature)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        uniform = open_uniform(self._extended_shape(sample_shape), self.logits)
        return (self.logits + uniform.log() - (-uniform).log1p()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return self.temperature.log() + logsigmoid(noise) + logsigmoid(-noise)


class ExpRelaxedCategorical(_Classes):
    """The logarithm of a `RelaxedOneHotCategorical`."""

    support = constraints.real_vector
    has_rsample = True
    entropy = Distribution.entropy

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = up.as_tensor(temperature)

    def rsample(self, sample_shape: Shape = ()) -> Any:
        times = -open_uniform(self._extended_shape(sample_shape), self.logits).log()
        return ((self.logits - times.log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Any:
        scores = (self.logits - self._checked(value) * self.temperature).log_softmax(-1)
        count = self._num_events
        return scores.sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class _Relaxed(TransformedDistribution):
    """The concrete distributions (Maddison, Mnih and Teh, 2017)."""

    _parts: Any
    temperature = property(lambda self: self.base_dist.temperature)
    probs = property(lambda self: self.base_dist.probs)
    logits = property(lambda self: self.base_dist.logits)

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        base, transform = self._parts
        super().__init__(
            base(temperature, probs, logits, validate_args), transform(), validate_args
        )


class RelaxedBernoulli(_Relaxed):
    """Numbers in (0, 1), with gradients, that near a `Bernoulli`'s as the temperature falls."""

    _parts = LogitRelaxedBernoulli, SigmoidTransform


class RelaxedOneHotCategorical(_Relaxed):
    """Shares, with gradients, that near a `OneHotCategorical`'s as the temperature falls."""

    _parts = ExpRelaxedCategorical, ExpTransform
    support = constraints.simplex
