import itertools
import math
import pickle

import numpy as np
import pytest

import upslope as up
from upslope import distributions as D

COUNT = 40_000


def tensor(values, requires_grad=False):
    return up.tensor(values, up.float64, requires_grad=requires_grad)


def make(kind, *parameters):
    return kind(*map(tensor, parameters))


@pytest.fixture(autouse=True)
def seeded():
    up.manual_seed(0)


def squashed(loc, scale):
    parts = [
        D.TanhTransform(),
        D.AffineTransform(0.5, -0.5),
        D.SigmoidTransform().inv,
        D.SoftplusTransform(),
    ]
    return D.TransformedDistribution(D.Normal(loc, scale), D.ComposeTransform(parts))


def mixture(loc, scale):
    weights = D.Categorical(tensor([1, 3]))
    return D.MixtureSameFamily(weights, D.Normal(up.stack([loc, -loc], -1), scale.unsqueeze(-1)))


def bell(x):
    return np.exp(-x * x / 2)


# Uneven grids, on which the trapezoid rule follows a heavy tail or a pole.
LINE = np.sinh(np.linspace(-16, 16, 20_001))
HALF = np.exp(np.linspace(-40, 5, 20_001))
UNIT = 1 / (1 + np.exp(np.linspace(30, -30, 20_001)))
WHOLE = np.arange(60.0)
factorial = np.vectorize(lambda k: math.gamma(k + 1))

# The parameters, a grid over the support, and the density but for a constant factor.
SCALARS = {
    D.Normal: ((1, 2), LINE, lambda x: bell((x - 1) / 2)),
    D.Laplace: ((1, 2), LINE, lambda x: np.exp(-abs(x - 1) / 2)),
    D.Cauchy: ((1, 2), LINE, lambda x: 1 / (4 + (x - 1) ** 2)),
    D.Gumbel: ((1, 2), LINE[abs(LINE) < 99], lambda x: np.exp((1 - x) / 2 - np.exp((1 - x) / 2))),
    D.StudentT: ((7, 1, 2), LINE, lambda x: (28 + (x - 1) ** 2) ** -4),
    D.Uniform: ((1, 3), 1 + 2 * UNIT, np.ones_like),
    D.LogNormal: ((0.2, 0.5), HALF, lambda x: bell(2 * np.log(x) - 0.4) / x),
    D.Exponential: ((2,), HALF, lambda x: np.exp(-2 * x)),
    D.Gamma: ((0.6, 2), HALF, lambda x: x**-0.4 * np.exp(-2 * x)),
    D.Beta: ((2, 3.5), UNIT, lambda x: x * (1 - x) ** 2.5),
    squashed: (
        (1, 0.5),
        HALF[(HALF > 1e-5) & (HALF < 9)],
        lambda x: bell(np.log(np.expm1(x)) + 2) / -np.expm1(-x),
    ),
    mixture: ((2, 1), LINE, lambda x: bell(x - 2) + 3 * bell(x + 2)),
    D.Bernoulli: ((0.3,), WHOLE[:2], lambda k: (3 / 7) ** k),
    lambda p: D.Binomial(9, p): (
        (0.35,),
        WHOLE[:10],
        lambda k: (7 / 13) ** k / factorial(k) / factorial(9 - k),
    ),
    D.Poisson: ((3.5,), WHOLE, lambda k: 3.5**k / factorial(k)),
    D.Categorical: (([1, 2, 3],), WHOLE[:3], lambda k: k + 1),
}


@pytest.mark.parametrize("kind", SCALARS)
def test_everything_follows_from_the_density(kind):
    parameters, x, kernel = SCALARS[kind]
    distribution = pickle.loads(pickle.dumps(make(kind, *parameters)))
    is_discrete = distribution.support.is_discrete
    widths = 1 if is_discrete else np.gradient(x)
    density = kernel(x) / (kernel(x) * widths).sum()
    masses = density * widths
    np.testing.assert_allclose(
        distribution.log_prob(tensor(x)).exp(), density, rtol=1e-4, atol=1e-12
    )
    cdf = np.cumsum(masses) - (0 if is_discrete else masses / 2)
    draws = np.sort(distribution.sample((COUNT,)).numpy())
    assert abs(np.searchsorted(draws, x, "right") / COUNT - cdf).max() < 2 / math.sqrt(COUNT)

    is_central = (cdf > 0.01) & (cdf < 0.99)
    facts = [
        (lambda: distribution.entropy(), -masses @ np.log(density + 1e-300)),
        (lambda: distribution.cdf(tensor(x)), cdf),
        (lambda: distribution.icdf(tensor(cdf[is_central])), x[is_central]),
        (lambda: distribution.enumerate_support(), x),
    ]
    if kind not in (D.Cauchy, D.Categorical):
        facts.append((lambda: distribution.mean, masses @ x))
        facts.append((lambda: distribution.stddev**2, masses @ (x - masses @ x) ** 2))
    if kind is not D.Uniform:
        facts.append((lambda: distribution.mode, x[density.argmax()]))
    for compute, expected in facts:
        try:
            np.testing.assert_allclose(compute(), expected, rtol=2e-3, atol=2e-3)
        except NotImplementedError:
            continue


@pytest.mark.parametrize("kind", SCALARS)
def test_batches(kind):
    one = make(kind, *SCALARS[kind][0])
    many = one.expand((2, 3))
    draws = many.sample([50])
    assert (many.batch_shape, many.event_shape, draws.shape) == ((2, 3), (), (50, 2, 3))
    assert not draws[:, 0].equal(draws[:, 1])
    assert many.log_prob(draws).allclose(one.log_prob(draws))
    assert many.log_prob(draws[0, 0, 0]).shape == (2, 3)


@pytest.mark.parametrize("concentration", [0.001, 0.4, 1, 30, 4000, 5000])
def test_the_gradient_of_gamma_draws(concentration):
    """The mean of x is a, and that of x^2 is a (a + 1)."""
    a = tensor([concentration] * COUNT, requires_grad=True)
    draws = D.Gamma(a, 1).rsample()
    (slopes,) = up.autograd.grad(draws.sum(), a, create_graph=True)
    for estimates, expected in (
        (draws, concentration),
        (slopes, 1),
        (2 * draws * slopes, 2 * concentration + 1),
    ):
        assert abs(estimates.mean() - expected) < 5 * estimates.std() / math.sqrt(COUNT)
    with pytest.raises(up.Error, match="no second derivative"):
        slopes.sum().backward()


def test_a_dirichlet_with_tiny_concentrations_picks_corners():
    draws = D.Dirichlet(up.tensor([1e-4, 3e-4])).sample((COUNT,))
    assert (draws.amax(1) > 0.99).float().mean() > 0.99
    assert draws.mean(0).tolist() == pytest.approx([0.25, 0.75], abs=0.01)


COVARIANCE = np.array([[2, 0.6], [0.6, 1]])
VECTORS = {
    "Dirichlet": lambda k: D.Dirichlet(tensor([[1.5, 2, 3], [4, 1, 2]]) * k),
    "OneHotCategorical": lambda k: D.OneHotCategorical(
        logits=tensor([[0, 1, -math.inf], [0, 1, 2]]) * k
    ),
    "Multinomial": lambda k: D.Multinomial(5, tensor([[1, 0, k], [1, 2, 3]])),
    "MultivariateNormal": lambda k: D.MultivariateNormal(
        tensor([[0, 1], [2, k]]), tensor(COVARIANCE**k)
    ),
    "Independent": lambda k: D.Independent(D.Laplace(tensor([[0, 1], [2, 3]]), k), 1),
}


@pytest.mark.parametrize("name", VECTORS)
def test_draws_of_vectors(name):
    p, q = VECTORS[name](1), VECTORS[name](2)
    draws = p.expand((COUNT, 2)).sample()
    assert draws.shape == (COUNT, 2, *p.event_shape)
    facts = [
        (draws, p.mean),
        ((draws - p.mean) ** 2, p.variance),
        (-p.log_prob(draws), p.entropy()),
    ]
    if name != "Multinomial":
        facts.append((p.log_prob(draws) - q.log_prob(draws), D.kl_divergence(p, q)))
    for estimates, expected in facts:
        assert (
            (estimates.mean(0) - expected).abs() <= 5 * estimates.std(0) / math.sqrt(COUNT)
        ).all()


def test_the_three_matrices_of_a_multivariate_normal():
    batch = np.stack([COVARIANCE, COVARIANCE**2])
    matrices = {
        "covariance_matrix": batch,
        "precision_matrix": np.linalg.inv(batch),
        "scale_tril": np.linalg.cholesky(batch),
    }
    x = np.arange(6.0).reshape(3, 1, 2)
    squares = np.einsum("sbi,bij,sbj->sb", x, matrices["precision_matrix"], x)
    expected = -(squares + np.log(np.linalg.det(2 * np.pi * batch))) / 2
    for given, read in itertools.product(matrices, repeat=2):
        normal = D.MultivariateNormal(tensor([0, 0]), **{given: tensor(matrices[given])})
        np.testing.assert_allclose(getattr(normal, read), matrices[read], atol=1e-12)
        np.testing.assert_allclose(normal.log_prob(tensor(x)), expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *((kind, kind) for kind in SCALARS if kind not in (D.StudentT, mixture)),
        *((kind, D.Normal) for kind in (D.Beta, D.Gamma, D.Gumbel, D.Uniform)),
        (D.Normal, D.Laplace),
        (D.Gamma, D.Exponential),
    ],
)
def test_divergences(first, second):
    parameters, x, _ = SCALARS[first]
    p = make(first, *parameters)
    q = make(second, *(np.power(each / np.float64(1.1), 1.2) for each in SCALARS[second][0]))
    log_p, log_q = (each.log_prob(tensor(x)).numpy() for each in (p, q))
    masses = np.exp(log_p) * (1 if p.support.is_discrete else np.gradient(x))
    assert D.kl_divergence(p, q).item() == pytest.approx(masses @ (log_p - log_q), rel=1e-3)


def test_certain_outcomes():
    logits = tensor([0, -math.inf], requires_grad=True)
    masked = D.Categorical(logits=logits)
    assert masked.entropy() == 0
    assert up.autograd.grad(masked.entropy(), logits)[0].isfinite().all()
    assert D.kl_divergence(make(D.Categorical, [1, 1]), make(D.Categorical, [1, 0])) == math.inf
    assert D.Bernoulli(logits=math.inf).log_prob(up.tensor([1.0, 0])).tolist() == [0, -math.inf]


def test_a_transform_enlarges_the_batch_and_keeps_its_last_pair():
    affine = D.AffineTransform(up.zeros(3, 2), 50, event_dim=1)
    base = D.Normal(up.zeros(2), 1)
    squashed = D.TransformedDistribution(base, [affine, D.TanhTransform(cache_size=1)])
    assert (squashed.batch_shape, squashed.event_shape) == ((3,), (2,))
    draws = squashed.sample((9,))
    assert (draws.abs() == 1).any()
    assert squashed.log_prob(draws).isfinite().all()
    assert squashed.log_prob(draws).shape == (9, 3)


def test_a_subclass():
    class Point(D.Distribution):
        arg_constraints = {"at": D.constraints.positive}  # noqa: RUF012

        def __init__(self, at):
            (self.at,) = D.utils.broadcast_all(at)
            super().__init__(self.at.shape)

        def rsample(self, sample_shape=()):
            return self.at.expand(self._extended_shape(sample_shape))

    assert Point(2).sample((2,)).tolist() == [2, 2]
    assert D.TransformedDistribution(D.Independent(Point(up.ones(2)), 1), []).sample().shape == (2,)
    with pytest.raises(ValueError, match="invalid at"):
        Point(-1)
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(Point(1), D.Normal(0, 1))
    D.register_kl(Point, D.Distribution)(lambda p, q: -q.log_prob(p.at))
    assert D.kl_divergence(Point(1), D.Exponential(1)) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(math.nan, 1), "invalid loc"),
        (lambda: D.Uniform(1, 1), "invalid low"),
        (lambda: D.Bernoulli(), "either probs or logits"),
        (lambda: make(D.Categorical, [2, -1]), "invalid probs"),
        (lambda: make(D.Categorical, [1, 1]).log_prob(up.tensor(2)), "invalid value"),
        (lambda: make(D.Poisson, 1).log_prob(tensor(0.5)), "invalid value"),
        (lambda: make(D.Normal, [0, 0], 1).log_prob(up.ones(3)), "does not fit"),
        (lambda: make(D.MultivariateNormal, [0, 0], [[1, 2], [2, 1]]), "invalid covariance_matrix"),
    ],
)
def test_validation(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_jit_keeps_the_draws_the_gradients_and_the_checks():
    def loss(x):
        policy, share = D.Categorical(x), D.Beta(x, 2)
        return policy.log_prob(policy.sample()).sum() + share.log_prob(share.rsample()).sum()

    def run(function):
        up.manual_seed(1)
        x = tensor([[1, 2, 3]], requires_grad=True)
        return up.cat([up.autograd.grad(function(x), x)[0] for _ in range(3)])

    fast = up.jit(loss)
    assert run(fast).allclose(run(loss))
    with pytest.raises(up.Error, match=r"invalid|at least 0"):
        fast(tensor([[1, -2, 3]], requires_grad=True))
