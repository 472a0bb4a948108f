import copy
import math
import pickle
import threading

import numpy as np
import pytest

import upslope as up
from upslope import _core

COUNT = 100_000
DRAWS = {
    "rand": lambda x, **g: up.rand(2, 3, **g) + up.rand((3,), **g) + up.rand_like(x, **g),
    "randn": lambda x, **g: up.randn(2, 3, **g) + up.randn_like(x, **g),
    "integers": lambda x, **g: (
        up.randint(9, (3,), **g) + up.randperm(3, **g) + up.randint_like(x, 2, 9, **g)
    ),
    "bernoulli": lambda x, **g: (
        x.bernoulli(**g) + 2 * x.bernoulli(0.5, **g) + 4 * x.clone().bernoulli_(x, **g)
    ),
    "in place": lambda x, **g: (
        x.clone().uniform_(**g)
        + x.clone().normal_(**g)
        + x.clone().exponential_(**g)
        + x.clone().random_(9, **g)
    ),
    "normal": lambda x, **g: up.normal(x, **g) + up.normal(1, x, **g) + up.normal(0, 2, (3,), **g),
    "multinomial": lambda x, **g: up.cat([x.multinomial(3, **g), x.multinomial(9, True, **g)], 1),
    "rejection": lambda x, **g: (
        up.poisson(30 * x, **g) + up.binomial(99, x, **g) + _core._log_gamma_draws(x, **g)
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    up.manual_seed(0)


def assert_follows(draws, masses):
    """Pearson's test, on the values 0, 1, ... The rare ones are pooled."""
    counts, expected = (
        np.bincount(draws.long().numpy(), minlength=len(masses)),
        len(draws) * np.array(masses),
    )
    assert len(counts) == len(masses)
    assert not counts[expected == 0].any()
    is_common = expected > 20
    counts, expected = ([*x[is_common], x[~is_common].sum() + 1] for x in (counts, expected))
    freedom = len(counts) - 1
    assert (np.subtract(counts, expected) ** 2 / expected).sum() < freedom + 5 * math.sqrt(
        2 * freedom
    )


@pytest.mark.parametrize("name", DRAWS)
def test_a_generator_is_a_stream_of_its_own(name):
    def calls(function):
        return [function(up.full((2, 3), 0.4)).tolist() for _ in range(3)]

    assert up.manual_seed(5).initial_seed() == 5
    expected, state = calls(DRAWS[name]), up.get_rng_state()
    assert expected[0] != expected[1]
    up.manual_seed(5)
    assert calls(up.jit(DRAWS[name])) == pytest.approx(np.array(expected))
    generator = up.Generator()
    for wrap in (lambda function: function, up.jit):
        generator.manual_seed(5)
        assert calls(wrap(lambda x: DRAWS[name](x, generator=generator))) == pytest.approx(
            np.array(expected)
        )
        assert generator.get_state().equal(state)
        assert up.get_rng_state().equal(state)


def test_released_seeds_give_the_same_numbers():
    up.manual_seed(1)
    draws = [
        up.randint(-5, 1000, (2,)),
        up.randperm(4),
        up.empty(4).bernoulli_(0.5),
        up.rand(1) * 2**24,
    ]
    assert up.cat(draws).tolist() == [889, 583, 2, 0, 3, 1, 0, 1, 1, 0, 2689022]


def test_meta_tensors_take_no_draws():
    state = up.get_rng_state()
    assert up.randn(3, device="meta").uniform_().shape == (3,)
    assert up.get_rng_state().equal(state)


def test_a_generator_is_saved_and_restored():
    generator = up.Generator().manual_seed(np.int64(-1))
    assert (generator.initial_seed(), generator.device) == (2**64 - 1, "cpu")
    up.rand(3, generator=generator)
    twins = [generator, copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    twins.append(up.Generator().set_state(generator.get_state()))
    assert len({up.rand(1, generator=each).item() for each in twins}) == 1
    assert generator.seed() == generator.initial_seed() != generator.seed()


def test_threads_that_share_a_generator_draw_different_numbers():
    generator, draws = up.Generator(), []
    threads = [
        threading.Thread(
            target=lambda: draws.append(up.ones(COUNT).multinomial(9, generator=generator))
        )
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({tuple(each.tolist()) for each in draws}) == 4


def test_what_cannot_be_traced_is_refused(tmp_path):
    generator = up.Generator()
    with pytest.raises(up.Error, match="leave out the generator"):
        up.export(lambda x: x + up.rand(2, generator=generator), up.ones(2), tmp_path / "m.om")
    with pytest.raises(up.Error, match="poisson random numbers cannot be exported"):
        up.export(up.poisson, up.ones(2), tmp_path / "m.om")
    with pytest.raises(up.Error, match="makes a Generator"):
        up.jit(lambda: up.rand(2, generator=up.Generator()))()
    fast = up.jit(lambda x: up.poisson(x, generator))
    fast(up.ones(2))
    state = generator.get_state()
    with pytest.raises(up.Error, match="each rate"):
        fast(up.tensor([1, math.nan]))
    assert generator.get_state().equal(state)


@pytest.mark.parametrize("dtype", [up.float32, up.bfloat16, up.int64])
def test_multinomial_follows_its_weights(dtype):
    weights = up.tensor([0, 1, 0, 2, 5, 0], dtype)
    masses = weights.double().numpy() / 8
    assert_follows(weights.multinomial(COUNT, replacement=True), masses)
    assert_follows(weights.expand(COUNT, 6).multinomial(1)[:, 0], masses)
    first, second, third, fourth = weights.expand(COUNT, 6).multinomial(4).t()
    assert_follows(first, masses)
    odds = masses / (1 - masses)
    assert_follows(second, masses * (odds.sum() - odds))
    assert (first + second + third == 8).all()
    assert not weights[fourth].any()
    assert up.ones(0, 3).multinomial(2).shape == (0, 2)


@pytest.mark.parametrize("rate", [0.01, 3, 9.9, 10, 47.5, 2000])
def test_poisson(rate):
    logs = [k * math.log(rate) - rate - math.lgamma(k + 1) for k in range(int(2 * rate) + 30)]
    assert_follows(up.poisson(up.full((COUNT,), float(rate))), np.exp(logs))


@pytest.mark.parametrize(("count", "p"), [(1, 0.3), (19, 0.5), (20, 0.5), (300, 0.99), (500, 0.7)])
def test_binomial(count, p):
    masses = [math.comb(count, k) * p**k * (1 - p) ** (count - k) for k in range(count + 1)]
    assert_follows(up.binomial(count, up.full((COUNT,), p)), masses)


def test_extreme_counts():
    assert up.poisson(up.zeros(2, dtype=up.float16)).tolist() == [0, 0]
    assert up.binomial(up.tensor([0, 7, 7]), up.tensor([0.5, 0, 1])).tolist() == [0, 0, 7]
    means = up.full((COUNT,), 1e15, dtype=up.float64)
    for draws, variance in ((up.poisson(means), 1e15), (up.binomial(2 * means, 0.5), 5e14)):
        assert ((draws - means) ** 2).mean().item() == pytest.approx(variance, rel=0.02)
    assert up.poisson(up.tensor(1e300, up.float64)).item() == 1e300


def test_normal_and_exponential():
    mean = up.tensor([[1.0], [-3.0]], requires_grad=True)
    draws = up.normal(mean, up.full((COUNT,), 2.0))
    assert [*draws.mean(1).tolist(), *draws.std(1).tolist()] == pytest.approx(
        [1, -3, 2, 2], abs=0.03
    )
    assert not up.autograd.grad(draws.sum(), mean)[0].any()
    assert (
        up.normal(2, 0, (1,), dtype=up.float16).dtype
        == up.normal(0, up.ones(1).half()).dtype
        == up.float16
    )
    assert_follows(up.empty(COUNT).exponential_(0.5), -np.diff(np.exp(-np.arange(50) / 2)))


def test_random_fills_the_range_of_the_type():
    for dtype, last in ((up.bool, 1), (up.int8, 127), (up.bfloat16, 256), (up.float16, 2048)):
        assert_follows(up.empty(COUNT, dtype=dtype).random_(), [1 / (last + 1)] * (last + 1))
    assert set(up.empty(99).random_(-1, 2).tolist()) == {-1, 0, 1}
    whole = up.empty(99, dtype=up.int64).random_(-(2**63), None)
    assert whole.min() < -(2**62) < 2**62 < whole.max()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: up.tensor([1.0, -1]).multinomial(1), "at least 0, not -1"),
        (lambda: up.tensor([1.0, math.nan]).multinomial(1), "at least 0, not -?nan"),
        (lambda: up.tensor([1.0, math.inf]).multinomial(2), "finite sum above 0, not inf"),
        (lambda: up.tensor([[1.0], [0]]).multinomial(1), "finite sum above 0, not 0"),
        (lambda: up.ones(2).multinomial(3), "3 of 2 indices without replacement"),
        (lambda: up.ones(2).multinomial(0), "num_samples must be at least 1"),
        (lambda: up.ones(2, 0).multinomial(1, True), "some weights in each row"),
        (lambda: up.normal(up.ones(2), -1), "std must be at least 0"),
        (lambda: up.poisson(up.tensor([math.inf])), "finite"),
        (lambda: up.binomial(up.tensor([2.5]), 0.5), "whole"),
        (lambda: up.binomial(up.ones(1), 1.5), "from 0 to 1"),
        (lambda: up.ones(2).exponential_(0), "above 0"),
        (lambda: up.ones(2).long().exponential_(), "floating"),
        (lambda: up.ones(2).byte().random_(300), "uint8 cannot hold 299"),
        (lambda: up.ones(2).random_(3, 3), "from 3 up to 3"),
        (lambda: up.Generator().set_state(up.ones(2)), "get_state"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(up.Error, match=message):
        call()
