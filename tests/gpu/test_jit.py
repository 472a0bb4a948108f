"""Jitted code on a GPU gives the values and gradients of eager code on the CPU."""

import numpy as np
import pytest

import upslope as up
from jit_support import FUNCTION_CASES, assert_close, evaluate, trace_count
from operator_cases import CASES, inputs_of
from upslope import nn
from write_programs import run_program


def check_on(device, function, arrays):
    actual = evaluate(up.jit(function), arrays, up.float32, device)
    assert {tensor.device for tensor in actual} == {device}
    assert_close([x.cpu() for x in actual], evaluate(function, arrays, up.float32), 1e-4)


@pytest.mark.parametrize("name", CASES)
def test_operators(name, device):
    check_on(device, CASES[name][1], inputs_of(name))


# SavedThenFilled makes a tensor on the CPU.
@pytest.mark.parametrize("name", sorted(FUNCTION_CASES.keys() - {"SavedThenFilled"}))
def test_functions(name, device):
    check_on(device, FUNCTION_CASES[name], np.random.default_rng(0).uniform(-2, 2, (2, 3, 3)))


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed, device):
    rng = np.random.default_rng(seed)
    arrays = [rng.uniform(-1, 1, shape) for shape in [(3, 2), (2,)]]
    check_on(device, lambda *inputs: run_program(seed, *inputs), arrays)


def test_copies_between_devices(device):
    fast = up.jit(lambda x: ((x.to(device) * 2).cpu(), x.to(device) + 1))
    x = up.ones(2, requires_grad=True)
    here, there = fast(x)
    (here.sum() + there.sum().cpu()).backward()
    assert (here.device, there.device, x.grad.tolist()) == ("cpu", device, [3, 3])


def test_a_training_step(device):
    def train(where, wrap):
        up.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.25), nn.Linear(4, 2)).to(where)
        optimizer = up.optim.Adam(model.parameters(), 0.05)

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        losses = [step(up.randn(5, 3).to(where)) for _ in range(4)]
        return step, [x.detach().cpu() for x in (*losses, *model.parameters())]

    step, actual = train(device, up.jit)
    assert_close(actual, train("cpu", lambda function: function)[1], 1e-4)
    assert trace_count(step) == 2


def test_many_reductions_in_one_kernel(device):
    def recentre(x):
        for _ in range(10):
            x = x - 0.5 * x.mean(-1, keepdim=True)
        return x

    check_on(device, recentre, [np.random.default_rng(0).uniform(-2, 2, (3, 20))])
