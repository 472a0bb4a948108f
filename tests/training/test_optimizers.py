import numpy as np
import pytest

import upslope as up
from support import assert_close


def momentum(p, g, state, _):
    g = g + 0.1 * p
    state["v"] = 0.9 * state.get("v", 0) + g
    return p - 0.01 * (g + 0.9 * state["v"])


def adam(p, g, state, step):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
    return p - 0.01 * state["m"] / (1 - 0.9**step) / (
        np.sqrt(state["v"] / (1 - 0.999**step)) + 1e-8
    )


@pytest.mark.parametrize("is_contiguous", [True, False])
@pytest.mark.parametrize(
    ("name", "options", "formula"),
    [
        ("SGD", {}, lambda p, g, *_: p - 0.01 * g),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}, momentum),
        ("Adam", {"weight_decay": 0.1}, lambda p, g, *rest: adam(p, g + 0.1 * p, *rest)),
        ("AdamW", {"weight_decay": 0.5}, lambda p, *rest: adam(p * 0.995, *rest)),
    ],
)
def test_steps(name, options, formula, is_contiguous, rng):
    expected, state = rng.standard_normal((201, 103)), {}
    values = up.tensor(expected) if is_contiguous else up.tensor(expected.T.copy()).T
    parameter, idle = up.nn.Parameter(values), up.nn.Parameter(up.ones(1))
    optimizer = getattr(up.optim, name)([parameter, idle], lr=0.01, **options)
    for step in range(1, 5):
        optimizer.zero_grad()
        parameter.sin().sum().backward()
        optimizer.step()
        expected = formula(expected, np.cos(expected), state, step)
    assert_close(parameter.numpy(), expected, 1e-10)
    assert idle.item() == 1


def test_a_step_spoils_graphs_that_saved_the_parameter():
    parameter = up.nn.Parameter(up.ones(2))
    loss = parameter.square().sum()
    loss.backward(retain_graph=True)
    up.optim.SGD([parameter]).step()
    with pytest.raises(up.Error, match="in place"):
        loss.backward()


def test_warm_up_and_cosine():
    optimizer = up.optim.SGD([up.nn.Parameter(up.ones(1))], lr=2)
    schedule, rates = up.optim.lr_scheduler.WarmupCosineLR(optimizer, 2, 6, eta_min=1), []
    for _ in range(8):
        rates += schedule.get_last_lr()
        schedule.step()
    assert rates == pytest.approx([1, 2, 2, 1.5 + 2**-1.5, 1.5, 1.5 - 2**-1.5, 1, 1])


def test_clipping():
    parameters = [up.ones(1, requires_grad=True) for _ in range(3)]
    (3 * parameters[0] - 4 * parameters[1]).backward()
    assert up.nn.utils.clip_grad_norm_(parameters, 1).item() == 5
    up.nn.utils.clip_grad_value_(parameters, 0.7)
    assert [p.grad.item() for p in parameters[:2]] == pytest.approx([0.6, -0.7])
