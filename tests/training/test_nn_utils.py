"""`nn.utils` and `nn.init`."""

import copy
import pickle

import numpy as np
import pytest

import upslope as up
from support import assert_close
from upslope import nn
from upslope.nn import utils
from upslope.nn.utils import parametrizations, parametrize


class Doubled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * 2

    def right_inverse(self, y):
        return y / 2


def test_a_parametrization_from_start_to_end():
    layer, doubled = nn.Linear(1, 1), Doubled()
    original = nn.init.constant_(layer.weight, 6)
    for name, each in [("weight", doubled), ("weight", Doubled()), ("bias", Doubled())]:
        parametrize.register_parametrization(layer, name, each)
    assert layer.parametrizations.weight.original is original
    assert (layer.weight.item(), original.item()) == (12, 3)
    layer.weight = up.full((1, 1), 8.0)
    before = doubled.calls
    with parametrize.cached():
        (layer.weight * layer.weight).backward()
    assert (doubled.calls - before, original.item(), original.grad.item()) == (1, 2, 64)

    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        parametrize.remove_parametrizations(twin, "weight", leave_parametrized=False)
        assert (twin.weight.item(), layer.weight.item()) == (2, 8)
    for name in ("weight", "bias"):
        parametrize.remove_parametrizations(layer, name)
    assert (type(layer), layer.weight.item()) == (nn.Linear, 8)
    assert layer.weight is original
    assert list(layer.state_dict()) == ["weight", "bias"]


def test_a_parametrization_must_keep_the_shape():
    layer = nn.Linear(2, 2)
    with pytest.raises(up.Error, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert not parametrize.is_parametrized(layer)


def test_weight_norm_in_both_forms():
    old, x = utils.weight_norm(nn.Conv1d(2, 3, 2)), up.randn(2, 4)
    nn.init.constant_(old.weight_g, 5)
    new = parametrizations.weight_norm(nn.Conv1d(2, 3, 2))
    new.load_state_dict(old.state_dict())
    assert up.equal(new(x), old(x))
    assert_close(up.jit(new)(x).detach(), old(x).detach())
    assert_close(utils.remove_weight_norm(old).weight.norm(2, (1, 2)).detach(), np.full(3, 5.0))
    assert list(old.state_dict()) == ["bias", "weight"]
    with pytest.raises(ValueError, match="has no WeightNorm"):
        utils.remove_weight_norm(old)


@pytest.mark.parametrize("norm", [utils.spectral_norm, parametrizations.spectral_norm])
def test_spectral_norm(norm):
    up.manual_seed(0)
    layer, x = norm(nn.Linear(3, 4), n_power_iterations=50), up.ones(3)
    (layer(x) - layer(-x)).sum().backward()
    assert np.linalg.norm(layer.weight.detach().numpy(), 2) == pytest.approx(1, abs=1e-4)


def test_parameters_as_one_vector():
    layer = nn.Linear(2, 1)
    utils.vector_to_parameters(up.tensor([2.0, 3, 6]), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[2, 3]], [6])
    utils.parameters_to_vector(layer.parameters()).square().sum().backward()
    total = utils.get_total_norm([p.grad for p in layer.parameters()])
    utils.clip_grads_with_norm_(layer.parameters(), 7, total)
    assert (total.item(), layer.bias.grad.item()) == pytest.approx((14, 6))


@pytest.mark.parametrize("shape", [(3, 2, 4), (5, 2)])
def test_orthogonal(shape):
    matrix = nn.init.orthogonal_(up.empty(shape), 3).flatten(1).numpy()
    assert_close(np.linalg.svd(matrix, compute_uv=False), np.full(min(matrix.shape), 3.0))


def test_a_truncated_normal_far_out_in_the_tail():
    up.manual_seed(0)
    values = nn.init.trunc_normal_(up.empty(1000), a=4, b=9)
    assert values.min() >= 4
    assert values.mean().item() == pytest.approx(4.2256, abs=0.03)


def test_structured_initialisers():
    x = up.randn(1, 4, 5)
    assert up.equal(up.conv1d(x, nn.init.dirac_(up.empty(4, 2, 3), 2), padding=1, groups=2), x)
    assert nn.init.eye_(up.empty(1, 2)).tolist() == [[1, 0]]
    assert (nn.init.sparse_(up.empty(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]


@pytest.mark.parametrize("name", ["trunc_normal_", "kaiming_uniform_", "orthogonal_"])
def test_an_initialiser_draws_from_its_generator(name):
    first, second = (
        getattr(nn.init, name)(up.empty(2, 3), generator=up.Generator().manual_seed(1))
        for _ in range(2)
    )
    assert up.equal(first, second)
