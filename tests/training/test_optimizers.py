from pathlib import Path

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


def averaged(state, name, value, decay):
    state[name] = decay * state.get(name, 0) + (1 - decay) * value
    return state[name]


def adagrad(p, g, state, step):
    state["sum"] = state.get("sum", 2) + g * g
    return p - 0.01 / (1 + (step - 1) / 2) * g / (np.sqrt(state["sum"]) + 1e-10)


def adadelta(p, g, state, _):
    g = g + 0.1 * p
    delta = g * np.sqrt((state.get("u", 0) + 1e-6) / (averaged(state, "v", g * g, 0.9) + 1e-6))
    averaged(state, "u", delta**2, 0.9)
    return p - 0.01 * delta


def rmsprop(p, g, state, _):
    variance = averaged(state, "v", g * g, 0.99) - averaged(state, "m", g, 0.99) ** 2
    state["b"] = state.get("b", 0) / 2 + g / (np.sqrt(variance) + 1e-8)
    return p - 0.01 * state["b"]


def adamax(p, g, state, step):
    state["u"] = np.maximum(0.999 * state.get("u", 0), np.abs(g) + 1e-8)
    return p - 0.01 * averaged(state, "m", g, 0.9) / (1 - 0.9**step) / state["u"]


def nadam(p, g, state, step):
    mu, scale = 0.45, np.sqrt(averaged(state, "v", g * g, 0.999) / (1 - 0.999**step)) + 1e-8
    ahead = mu * averaged(state, "m", g, 0.9) / (1 - mu ** (step + 1))
    return p - 0.01 * (ahead + (1 - mu) * g / (1 - mu**step)) / scale


def radam(p, g, state, step):
    m, v = averaged(state, "m", g, 0.9) / (1 - 0.9**step), averaged(state, "v", g * g, 0.9)
    if (rho := 19 - 2 * step * 0.9**step / (1 - 0.9**step)) <= 5:
        return p - 0.01 * m
    rectifier = np.sqrt((rho - 4) * (rho - 2) * 19 / (15 * 17 * rho))
    return p - 0.01 * m * rectifier * np.sqrt(1 - 0.9**step) / (np.sqrt(v) + 1e-8)


@pytest.mark.parametrize("is_contiguous", [True, False])
@pytest.mark.parametrize(
    ("name", "options", "formula"),
    [
        ("SGD", {}, lambda p, g, *_: p - 0.01 * g),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}, momentum),
        ("Adam", {"weight_decay": 0.1}, lambda p, g, *rest: adam(p, g + 0.1 * p, *rest)),
        ("AdamW", {"weight_decay": 0.5}, lambda p, *rest: adam(p * 0.995, *rest)),
        ("Adagrad", {"lr_decay": 0.5, "initial_accumulator_value": 2}, adagrad),
        ("Adadelta", {"weight_decay": 0.1}, adadelta),
        ("RMSprop", {"momentum": 0.5, "centered": True}, rmsprop),
        ("Adamax", {}, adamax),
        ("NAdam", {"momentum_decay": 0}, nadam),
        ("RAdam", {"betas": (0.9, 0.9)}, radam),
    ],
)
def test_steps(name, options, formula, is_contiguous, rng):
    expected, state = rng.standard_normal((201, 103)), {}
    values = up.tensor(expected) if is_contiguous else up.tensor(expected.T.copy()).T
    parameter, idle = up.nn.Parameter(values), up.nn.Parameter(up.ones(1))
    optimizer = getattr(up.optim, name)([parameter, idle], lr=0.01, **options)
    for step in range(1, 8):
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


def test_decay_is_decoupled_by_an_argument_a_group_or_a_state():
    def after_a_step(make, state=None):
        parameter = up.ones(1, requires_grad=True)
        optimizer = make(parameter)
        if state:
            optimizer.load_state_dict(state)
        parameter.grad = up.zeros(1)
        optimizer.step()
        return parameter.item()

    adam, adamw, options = up.optim.Adam, up.optim.AdamW, {"lr": 0.1, "weight_decay": 0.5}
    decoupled = options | {"decoupled_weight_decay": True}
    states = [kind([up.ones(1)], **options).state_dict() for kind in (adam, adamw)]
    assert after_a_step(lambda p: adam([p], **options)) == pytest.approx(0.9)
    assert [
        after_a_step(lambda p: adam([p], **decoupled)),
        after_a_step(lambda p: adam([{"params": p} | decoupled])),
        after_a_step(lambda p: adam([p]), states[1]),
        after_a_step(lambda p: adamw([p]), states[0]),
    ] == pytest.approx([0.95] * 4)


STATEFUL = {
    "SGD": lambda p: up.optim.SGD(p, 0.5, 0.999, nesterov=True),
    "Adam": lambda p: up.optim.Adam(p, 0.01, amsgrad=True),
    "AdamW": lambda p: up.optim.AdamW(p, 0.01, weight_decay=0.5),
}


@pytest.mark.parametrize("is_contiguous", [True, False])
@pytest.mark.parametrize("dtype", [up.float16, up.bfloat16])
@pytest.mark.parametrize("name", STATEFUL)
def test_16_bit_parameters_have_float32_state(tmp_path, name, dtype, is_contiguous, rng):
    """Each step is float32's, rounded once."""
    start = up.tensor(rng.standard_normal((70, 50)), dtype)
    narrow = up.nn.Parameter(start if is_contiguous else start.T)
    wide = up.nn.Parameter(narrow.float())
    optimizer, reference = STATEFUL[name]([narrow]), STATEFUL[name]([wide])
    for _ in range(3):
        narrow.grad = up.tensor(rng.standard_normal(narrow.shape) * 1e-3, dtype)
        wide.data, wide.grad = narrow.detach().float(), narrow.grad.float()
        optimizer.step()
        reference.step()
        assert up.equal(narrow, wide.to(dtype))
        up.save(optimizer.state_dict(), tmp_path / "c")
        optimizer = STATEFUL[name]([narrow])
        optimizer.load_state_dict(up.load(tmp_path / "c"))
        for key, expected in reference.state[wide].items():
            np.testing.assert_array_equal(optimizer.state[narrow][key], expected)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", STATEFUL)
def test_the_first_releases_state_resumes(name, dtype):
    """It holds a run after two steps, and the parameter that the release had after a third."""
    saved = up.load(Path(__file__).parents[1] / "data/training_v1.safetensors")[name][dtype]
    parameter = up.nn.Parameter(saved["parameter"])
    optimizer = STATEFUL[name]([parameter])
    optimizer.load_state_dict(saved["optimizer"])
    parameter.grad = parameter.detach().cos()
    optimizer.step()
    tolerance = {"float32": 1e-6, "float16": 2e-3, "bfloat16": 2e-2}[dtype]
    assert_close(parameter.numpy(), saved["next"].numpy(), tolerance)


def test_a_subclass_keeps_its_own_options_and_state(tmp_path):
    class Custom(up.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": None, "eps": (1e-30, 1e-3), "later": 1})

        def __setstate__(self, state):
            super().__setstate__(state)
            self.param_groups[0].setdefault("later", 2)

    parameter = up.ones(2, dtype=up.float16, requires_grad=True)
    first, second = Custom([parameter]), Custom([parameter])
    first.state["steps"] = 3
    first.state[parameter] = {"master": up.full((2,), 1.0001), "mask": up.ones(2).bool()}
    del first.param_groups[0]["later"]
    up.save(first.state_dict(), tmp_path / "c")
    second.load_state_dict(up.load(tmp_path / "c"))
    assert repr(second.state[parameter]) == repr(first.state[parameter])
    assert (second.state["steps"], second.param_groups[0]["later"]) == (3, 2)
    with pytest.raises(up.Error, match="another optimiser's: it has no dampening"):
        up.optim.SGD([parameter]).load_state_dict(first.state_dict())


def test_options_count_whenever_they_are_changed():
    parameter = up.ones(1, requires_grad=True)
    group = {"params": parameter}
    optimizer, parameter.grad = up.optim.Adam([group], lr=0.25), up.ones(1)
    optimizer.step()
    group.update(lr=0.5, amsgrad=True)
    optimizer.step()
    assert parameter.item() == pytest.approx(0.25)
    with pytest.raises(up.Error, match="differentiable"):
        up.optim.SGD([{"params": parameter, "differentiable": True}])


def test_a_state_with_tensors_for_counts_loads():
    """PyTorch writes them so."""
    parameter = up.zeros(2, requires_grad=True)
    optimizer, parameter.grad = up.optim.Adagrad([parameter], 1, lr_decay=1), up.full((2,), 3.0)
    state = {0: {"step": up.tensor(4.0), "sum": up.full((2,), 16.0)}}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    up.jit(lambda: optimizer.step())()
    assert parameter.tolist() == pytest.approx([-3 / 5 / 5] * 2)


def test_an_option_that_groups_share_is_shared_after_loading():
    groups = [{"params": up.ones(1)}, {"params": up.ones(1)}]
    optimizer = up.optim.Optimizer(groups, {"cache": []})
    optimizer.load_state_dict(optimizer.state_dict())
    assert groups[0]["cache"] is groups[1]["cache"]


def rosenbrock(optimizer, x, y):
    def closure():
        optimizer.zero_grad()
        loss = (100 * (y - x**2) ** 2 + (1 - x) ** 2).sum()
        loss.backward()
        return loss

    return optimizer.step(closure)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_converges_and_resumes(tmp_path, search):
    x, y = (up.tensor(v, up.float64, requires_grad=True) for v in ([-1.2], [[1.0]]))
    for step in range(12):
        optimizer = up.optim.LBFGS([x, y], max_iter=8, history_size=5, line_search_fn=search)
        if step:
            optimizer.load_state_dict(up.load(tmp_path / "c"))
        assert (rosenbrock(optimizer, x, y).item() == pytest.approx(24.2)) == (step == 0)
        up.save(optimizer.state_dict(), tmp_path / "c")
    assert [x.item(), y.item()] == pytest.approx([1, 1], abs=1e-4)
    with pytest.raises(up.Error, match="closure"):
        optimizer.step()


def test_a_line_search_backs_away_from_nan():
    x = up.tensor([3.0], requires_grad=True)
    optimizer = up.optim.LBFGS([x], 50, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (x - x.log()).sum()).backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-2)
