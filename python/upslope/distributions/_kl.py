"""The Kullback-Leibler divergence of one distribution from another."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from upslope import _functional, _linalg
from upslope import _operators as ops
from upslope._core import Tensor
from upslope.distributions._base import Distribution
from upslope.distributions._composite import Independent, TransformedDistribution
from upslope.distributions._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    OneHotCategorical,
    Poisson,
)
from upslope.distributions._gamma import (
    Beta,
    Dirichlet,
    Exponential,
    Gamma,
    expected_logs,
    log_beta,
)
from upslope.distributions._location_scale import (
    EULER_GAMMA,
    Cauchy,
    Gumbel,
    Laplace,
    Normal,
    Uniform,
)
from upslope.distributions._multivariate_normal import MultivariateNormal
from upslope.distributions.utils import sum_rightmost, times_log

Formula = TypeVar("Formula", bound=Callable[[Any, Any], Any])
_formulas: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """Decorates the function that `kl_divergence` calls for two such classes, or subclasses."""

    def register(formula: Formula) -> Formula:
        _formulas[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over the x that `p` gives, for each of the batch.

    Raises `NotImplementedError` if no formula is registered for the two.
    """
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if formula := _formulas.get((type_p, type_q)):
                return formula(p, q)
    raise NotImplementedError(
        f"kl_divergence has no formula for {type(p).__name__} and {type(q).__name__}; "
        "add one with register_kl"
    )


def _outcome(p: Tensor, log_p: Tensor, q: Tensor, log_q: Tensor) -> Tensor:
    """One outcome's term. Logits that come from probabilities are finite even where those are 0."""
    return ops.where((q == 0) & (p > 0), math.inf, times_log(p, log_p) - times_log(p, log_q))


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _classes(p: Any, q: Any) -> Tensor:
    return _outcome(p.probs, p.logits, q.probs, q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _trial(p: Any, q: Any) -> Tensor:
    log_sigmoid = _functional.logsigmoid
    success = _outcome(p.probs, log_sigmoid(p.logits), q.probs, log_sigmoid(q.logits))
    return success + _outcome(
        1 - p.probs, log_sigmoid(-p.logits), 1 - q.probs, log_sigmoid(-q.logits)
    )


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence has no formula for a Binomial with fewer trials")
    return ops.where(p.total_count > q.total_count, math.inf, p.total_count * _trial(p, q))


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _from_normal(p: Distribution, q: Normal) -> Tensor:
    return p.variance / q.variance / 2 - q.log_prob(p.mean) - p.entropy()


@register_kl(Normal, Laplace)
def _normal_from_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale / math.sqrt(2)
    distance = p.scale * math.sqrt(2) * ((-z.square()).exp() / math.sqrt(math.pi) + z * z.erf())
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-distance / p.scale).exp() + distance / q.scale - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (
        ((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)
    ).log1p()


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return EULER_GAMMA * (ratio - 1) - ratio.log() + shift + ((ratio + 1).lgamma() - shift).expm1()


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return ops.where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())


@register_kl(Exponential, Exponential)
@register_kl(Exponential, Gamma)
@register_kl(Gamma, Exponential)
@register_kl(Gamma, Gamma)
def _gammas(p: Any, q: Any) -> Any:
    a, b = (getattr(each, "concentration", ops.ones_like(each.rate)) for each in (p, q))
    ratio = q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return ((a - b) * expected_logs(a)).sum(-1) + log_beta(b) - log_beta(a)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    ratio = _linalg.solve_triangular(
        q._unbroadcasted_scale_tril, p._unbroadcasted_scale_tril, upper=False
    )
    return ratio.square().sum((-2, -1)) / 2 - q.log_prob(p.loc) - p.entropy()


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Any:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence needs Independents that join as many axes")
    return sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence needs equal transforms and event shapes")
    return kl_divergence(p.base_dist, q.base_dist)
