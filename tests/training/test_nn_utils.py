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
