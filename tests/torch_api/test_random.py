import math

import pytest

import upslope.torch as torch
from upslope.torch import distributions as D
from upslope.torch.utils.data import DataLoader, StackDataset

COUNT = 40_000


def test_the_default_generator():
    assert torch.manual_seed(4) is torch.default_generator
    twin = torch.default_generator.clone_state()
    with torch.random.fork_rng():
        assert torch.seed() == torch.initial_seed() != 4
    assert torch.rand(2).equal(torch.rand(2, generator=twin))


def test_rarer_fills():
    torch.manual_seed(0)
    x = torch.empty(COUNT)
    assert ((x.cauchy_(1, 2) - 1).abs() < 2).float().mean() == pytest.approx(0.5, abs=0.01)
    logs = x.log_normal_(1, 0.5).log()
    assert [logs.mean().item(), logs.std().item()] == pytest.approx([1, 0.5], abs=0.01)
    trials = x.long().geometric_(0.25)
    assert [trials.min().item(), trials.float().mean().item()] == pytest.approx([1, 4], abs=0.1)


@pytest.mark.parametrize(
    "distribution",
    [
        D.Chi2(3.0),
        D.HalfNormal(2.0),
        D.Geometric(0.3),
        D.Pareto(4.0, 12.0),
        D.Weibull(2.0, 1.5),
        D.NegativeBinomial(2.5, 0.6),
    ],
    ids=lambda each: type(each).__name__,
)
def test_moments_and_densities(distribution):
    torch.manual_seed(0)
    draws = distribution.sample((COUNT,))
    step = 1 if distribution.support.is_discrete else 0.01
    x = torch.arange(0, 80, step)
    x = x[distribution.support.check(x)]
    masses = distribution.log_prob(x).exp() * step
    expected = pytest.approx([distribution.mean.item(), distribution.variance.item()], rel=0.05)
    assert [draws.mean().item(), draws.var().item()] == expected
    assert [(masses @ x).item(), (masses @ (x - masses @ x) ** 2).item()] == expected


def test_relaxed_draws_round_to_the_discrete_ones():
    torch.manual_seed(0)
    probs = torch.tensor([0.3, 0.7])
    single, paired = D.RelaxedBernoulli(0.5, probs[0]), D.RelaxedOneHotCategorical(0.5, probs)
    assert single.rsample((COUNT,)).round().mean() == pytest.approx(0.3, abs=0.01)
    assert paired.rsample((COUNT,))[:, 0].round().mean() == pytest.approx(0.3, abs=0.01)
    density = 0.5 * 0.21 / 0.16**1.5 / (0.3 / 0.2**0.5 + 0.7 / 0.8**0.5) ** 2
    assert single.log_prob(torch.tensor(0.2)) == pytest.approx(math.log(density), abs=1e-5)
    assert paired.log_prob(torch.tensor([0.2, 0.8])) == pytest.approx(math.log(density), abs=1e-5)


def test_a_loader_has_no_state_and_reads_its_sampler_as_it_goes():
    keys = [0, 1]
    loader = DataLoader(range(9), sampler=keys)
    batches = iter(loader)
    assert next(batches) == 0
    keys[1] = 7
    assert list(batches) == [7]
    assert not hasattr(loader, "state_dict")


def test_stacked_datasets():
    assert list(StackDataset("ab", range(2))) == [("a", 0), ("b", 1)]
    assert StackDataset(x="ab")[1] == {"x": "b"}
