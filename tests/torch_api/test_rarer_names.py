"""Rarer functions, layers, optimisers and distributions. Bare numbers are PyTorch 2.16's."""

import numpy as np
import pytest

import upslope.torch as torch
from upslope.torch import distributions, nn
from upslope.torch.distributions import constraints
from upslope.torch.nn.utils import prune
from upslope.torch.optim import lbfgs

X = np.array([[1.0, -2, 3, 4], [0, 5, -6, 2], [7, 1, 1, -3]])


def assert_near(actual, expected):
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("order", [1, 2])
def test_gradient_agrees_with_numpy(order):
    points = np.array([0.0, 1, 3, 7])
    found = torch.gradient(torch.tensor(X), spacing=[2, torch.tensor(points)], edge_order=order)
    assert_near(torch.stack(found), np.gradient(X, 2, points, edge_order=order))


def test_histogram_and_vander_agree_with_numpy():
    x, edges = torch.tensor(X), np.array([-2.0, 1, 5])
    assert_near(torch.cat(x.histogram(3)), np.concatenate(np.histogram(X, 3)))
    density = x.histogram(torch.tensor(edges), weight=x.abs(), density=True).hist
    assert_near(density, np.histogram(X, edges, weights=abs(X), density=True)[0])
    assert_near(torch.vander(x[0], 3), np.vander(X[0], 3))
    assert_near(torch.pca_lowrank(x, 2).S, np.linalg.svd(X - X.mean(0))[1][:2])


def test_losses_weigh_their_elements():
    x, weight, F = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 1.0]), nn.functional
    losses = [loss(x, x * 0, weight=weight) for loss in (F.mse_loss, F.l1_loss, F.huber_loss)]
    assert_near(torch.stack(losses), [7 / 4, 5 / 4, 3 / 2])


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (
            torch.optim.ASGD,
            {"lr": 0.1, "t0": 2, "weight_decay": 0.1, "lambd": 0.1},
            [0.2902, -1.5164, 4.4675],
        ),
        (torch.optim.Rprop, {"lr": 0.5}, [0.05, 0.252, 5.252]),
    ],
)
def test_optimisers_take_pytorchs_steps(kind, options, expected):
    x = torch.tensor([1.0, -2, 3], requires_grad=True)
    optimizer = kind([x], **options)
    for _ in range(6):
        optimizer.zero_grad()
        (x.sin() * x).sum().backward()
        optimizer.step()
    assert x.tolist() == pytest.approx(expected, abs=1e-4)


def test_the_line_search_finds_the_bottom_of_a_parabola():
    def along(x, step, direction):
        return (x + step * direction).square().sum(), 2 * (x + step * direction)

    x = torch.ones(1)
    loss, _, step, calls = lbfgs._strong_wolfe(along, x, 4, -x, 1.0, 2 * x, -2.0)
    assert (loss.item(), step, calls) == (0, 1, 2)
    assert lbfgs._cubic_interpolate(0, 1, -2, 4, 9, 6, bounds=(2, 3)) == 2


@pytest.mark.parametrize(
    "constraint",
    [
        constraints.positive,
        constraints.less_than(2),
        constraints.interval(1, 3),
        constraints.real_vector,
        constraints.simplex,
    ],
)
def test_a_bijection_reaches_its_constraint_and_knows_its_volume(constraint):
    transform, x = distributions.biject_to(constraint), torch.tensor(X[0])
    y = transform(x)
    assert constraint.check(y).all()
    assert constraint.check(distributions.transform_to(constraint)(x)).all()
    assert_near(transform.inv(y), X[0])
    jacobian = torch.autograd.functional.jacobian(transform, x)[:4].numpy()
    assert_near(transform.log_abs_det_jacobian(x, y).sum(), np.linalg.slogdet(jacobian)[1])


def test_rarer_distributions_have_their_entropies():
    class Waiting(distributions.ExponentialFamily):
        _mean_carrier_measure, _natural_params = 0, (torch.tensor([-2.0]),)

        def _log_normalizer(self, natural):
            return -(-natural).log()

    assert_near(Waiting([1]).entropy(), [1 - np.log(2)])
    x = torch.tensor(X)
    volume = np.linalg.slogdet(2 * np.pi * np.e * (X.T @ X + np.diag(X[0] ** 2)))[1]
    assert_near(distributions.LowRankMultivariateNormal(x[0], x.T, x[0] ** 2).entropy(), volume / 2)


def test_pruning_accumulates_and_can_be_made_permanent():
    layer = nn.Linear(4, 3)
    (weight := layer.weight).data, layer.bias.data = (
        torch.tensor(X).float(),
        torch.tensor([9, 2.5, 9]),
    )
    prune.l1_unstructured(layer, "weight", 4)
    prune.global_unstructured(
        [(layer, "weight"), (layer, "bias")], prune.L1Unstructured, amount=0.3
    )
    prune.ln_structured(layer, "weight", 1, 2, 0)
    layer(torch.ones(4)).sum().backward()
    expected = [[0, 0, 0, 0], [0, 5, -6, 0], [7, 0, 0, -3]]
    assert (layer.weight.tolist(), layer.bias.tolist()) == (expected, [9, 0, 9])
    assert weight.grad.equal(layer.weight_mask)
    assert prune.remove(layer, "weight").weight is weight
    assert (weight.tolist(), prune.is_pruned(layer)) == (expected, True)
    assert not prune.is_pruned(prune.remove(layer, "bias"))


def test_the_adaptive_softmax_scores_targets_as_its_full_table_does():
    layer, x = nn.AdaptiveLogSoftmaxWithLoss(4, 6, [2, 4], 2), torch.tensor(X).float()
    table, targets = layer.log_prob(x).detach(), torch.tensor([5, 0, 2])
    assert_near(table.exp().sum(1), [1, 1, 1])
    assert_near(layer(x, targets).output, table[range(3), targets].numpy())


def test_the_random_state_of_no_gpu_is_empty():
    assert torch.utils.checkpoint.get_device_states(torch.ones(1), [1]) == ([], [])
