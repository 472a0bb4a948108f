"""The same distributions, transforms and loaders in Upslope and in PyTorch."""
# ruff: noqa: E501

import numpy as np
import pytest
import scipy.special
import torch

import upslope.torch as ours

# Each is made of `a` and `b`, which are positive and [2, 3], and `m`, a covariance matrix.
DISTRIBUTIONS = [
    *(f"D.{name}(a, b[0])" for name in ("Normal", "LogNormal", "Laplace", "Cauchy", "Gumbel", "Gamma", "Beta")),
    *(f"D.{name}(a)" for name in ("Exponential", "Poisson", "Dirichlet", "Chi2", "HalfNormal", "HalfCauchy")),
    *(f"D.{name}{given})" for name in ("Bernoulli(", "Geometric(", "Binomial(6, ", "NegativeBinomial(b, ", "Categorical(", "OneHotCategorical(", "Multinomial(4, ", "RelaxedBernoulli(b[0, 0], ", "RelaxedOneHotCategorical(b[0, 0], ") for given in ("a / 4", "logits=a")),
    "D.Uniform(-a, b)",
    "D.Pareto(a, b + 2)",
    "D.Weibull(a, b + 1)",
    "D.StudentT(2 * a, b, 1.5)",
    *(f"D.MultivariateNormal(a, {given})" for given in ("m", "precision_matrix=m * b[:, :1, None]", "scale_tril=m.tril()")),
    "D.Independent(D.Normal(a, b), 2)",
    "D.MixtureSameFamily(D.Categorical(a), D.Normal(a, b))",
    "D.MixtureSameFamily(D.Categorical(a[:, 0]), D.Independent(D.Gamma(a, b), 1))",
    *(f"D.TransformedDistribution(D.Normal(a / 3, b / 3), {transforms})" for transforms in (
        "D.TanhTransform()", "[D.SigmoidTransform(), D.AffineTransform(1, -2)]", "[D.SoftplusTransform(), D.PowerTransform(2.0)]",
        "D.AffineTransform(a, b, event_dim=1)", "D.IndependentTransform(D.ExpTransform(), 2)",
    )),
]  # fmt: skip
FACTS = [
    "d.batch_shape + (0,) + d.event_shape", "d.expand((4, *d.batch_shape)).sample((5,)).shape", "d.has_rsample", "d.support.event_dim",
    "d.log_prob(x)", "d.cdf(x)", "d.icdf(a / 4)", "d.mean", "d.variance", "d.mode", "d.entropy()", "d.probs", "d.logits",
    "d.enumerate_support()", "d.enumerate_support(False)", "D.kl_divergence(d, other)",
]  # fmt: skip
LACKED = {
    "Gamma d.cdf(x)",
    "Pareto D.kl_divergence(d, other)",
    "Chi2 d.cdf(x)",
    "Geometric D.kl_divergence(d, other)",
    "HalfNormal D.kl_divergence(d, other)",
    "HalfCauchy D.kl_divergence(d, other)",
}


def scope_of(library, code, seed):
    rng = np.random.default_rng(seed)
    a, b, m = (
        library.tensor(rng.uniform(0.3, 3, shape), requires_grad=True)
        for shape in ((2, 3), (2, 3), (3, 3))
    )
    scope = {"D": library.distributions, "a": a, "b": b, "m": m @ m.mT + library.eye(3)}
    return scope | {"d": eval(code, scope), "leaves": [a, b, m]}


def evaluate(library, code, fact, draws):
    scope = scope_of(library, code, 0) | {
        "x": library.tensor(draws),
        "other": scope_of(library, code, 1)["d"],
    }
    result = library.as_tensor(eval(fact, scope))
    if result.requires_grad and result.isfinite().all():
        result.sin().sum().backward()
    gradients = [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in scope["leaves"]]
    return [result.detach().numpy(), *gradients]


@pytest.mark.parametrize("code", DISTRIBUTIONS)
def test_distributions(code):
    torch.manual_seed(0)
    distribution = scope_of(torch, code, 0)["d"]
    draws = distribution.sample((4,)).numpy()
    for fact in FACTS:
        try:
            expected = evaluate(torch, code, fact, draws)
        except (NotImplementedError, AttributeError):
            continue
        if f"{type(distribution).__name__} {fact}" not in LACKED:
            for got, wanted in zip(evaluate(ours, code, fact, draws), expected, strict=True):
                assert got.shape == wanted.shape, fact
                np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-8, err_msg=fact)


@pytest.mark.parametrize("concentration", [0.02, 0.7, 1, 9, 300, 4000, 4200, 1e5])
def test_the_gradient_of_a_gamma_draw_keeps_its_quantile(concentration):
    ours.manual_seed(0)
    a = ours.full((2000,), concentration, dtype=ours.float64, requires_grad=True)
    draws = ours.distributions.Gamma(a, 1).rsample()
    draws.sum().backward()
    quantiles, step = (
        scipy.special.gammainc(concentration, draws.detach().numpy()),
        1e-6 * concentration,
    )
    above, below = (
        scipy.special.gammaincinv(concentration + each, quantiles) for each in (step, -step)
    )
    np.testing.assert_allclose(a.grad, (above - below) / (2 * step), rtol=2e-6)


LOADERS = [
    "DataLoader(samples, 3)",
    "DataLoader(samples, 3, drop_last=True, num_workers=2)",
    "DataLoader(samples, None)",
    "DataLoader(Subset(samples, [4, 1, 2]) + samples, batch_sampler=BatchSampler(range(9, 0, -2), 2, False))",
]


def described(value):
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    return (
        (str(value.dtype).partition(".")[2], value.tolist()) if hasattr(value, "dtype") else value
    )


@pytest.mark.parametrize("code", LOADERS)
def test_loaders(code):
    def run(library):
        samples = [
            {
                "x": (library.full((2,), i), np.ones(2, np.uint8)),
                "y": [i, i / 2, True, np.float16(i), str(i)],
            }
            for i in range(7)
        ]
        loader = eval(code, vars(library.utils.data) | {"samples": samples})
        return len(loader), described(list(loader))

    assert run(ours) == run(torch)
