"""Optimisers, schedules and function transforms give PyTorch's numbers."""
# ruff: noqa: E501

import itertools
import re

import numpy as np
import pytest
import torch

import upslope.torch as ours

pytestmark = pytest.mark.filterwarnings("ignore")

# <a|b> stands for each in turn.
COMMON = "weight_decay=<0|0.1>, maximize=<False|True>"
OPTIMIZERS = [
    f"SGD(p, 0.01, <0|0.9>, <0|0.3>, {COMMON})",
    f"Adagrad(p, 0.1, <0|0.2>, initial_accumulator_value=<0|2>, {COMMON})",
    f"Adadelta(p, 0.7, <0|0.9|1>, 1e-3, {COMMON})",
    f"RMSprop(p, 0.01, 0.9, 1e-3, momentum=<0|0.5>, centered=<False|True>, {COMMON})",
    f"<Adam|AdamW>(p, 0.05, eps=1e-3, amsgrad=<False|True>, {COMMON})",
    f"Adamax(p, 0.05, (0.8, 0.9), 1e-3, {COMMON})",
    f"<NAdam|RAdam>(p, 0.05, (0.8, <0.5|0.99>), 1e-3, decoupled_weight_decay=<False|True>, {COMMON})",
    "LBFGS(p, <0.1|1>, <1|4>, <None|30>, history_size=<2|100>, line_search_fn=<None|'strong_wolfe'>)",
    "LBFGS(p, <1e-3|300>, 2, 40, line_search_fn='strong_wolfe')",
    "LBFGS(p, 0.01, 1, maximize=True)",
]
SCHEDULES = [
    "MultiStepLR(o, <[2, 5, 5]|[0, 3.5, 7.0]>, 0.5)",
    "<ExponentialLR|ConstantLR>(o, <0.5|1.0>)",
    "PolynomialLR(o, <1|6>, <1.0|2.5>)",
    "MultiplicativeLR(o, <lambda i: 0.9|[lambda i: 1 / (i + 2), lambda i: 1.1]>)",
    "CosineAnnealingWarmRestarts(o, <1|3>, <1|2>, 0.01)",
    "CyclicLR(o, <0.01|[0.01, 0.02]>, 0.5, 2, <None|3>, <'triangular'|'triangular2'|'exp_range'>, 0.9, cycle_momentum=<False|True>)",
    "CyclicLR(o, 0.01, 0.5, 2, scale_fn=lambda x: 1 / (x + 1), scale_mode=<'cycle'|'iterations'>)",
    "OneCycleLR(o, <1.0|[1.0, 2.0]>, <12|None>, 3, 5, 0.3, <'cos'|'linear'>, <False|True>, three_phase=<False|True>)",
    "ReduceLROnPlateau(o, <'min'|'max'>, 0.5, <0|1>, 0.1, <'rel'|'abs'>, <0|2>, <0|[0.2, 0.01]>)",
    "ChainedScheduler([ConstantLR(o, 0.5, 3), ExponentialLR(o, 0.9), StepLR(o, 4)])",
    "SequentialLR(o, [ConstantLR(o), <ExponentialLR(o, 0.9)|MultiStepLR(o, [2])|PolynomialLR(o)|CosineAnnealingWarmRestarts(o, 3, 2)>], [4])",
    "T.optim.swa_utils.SWALR(o, 0.05, <0|1|5>, <'cos'|'linear'>)",
]
TRANSFORMS = [
    "A.<jvp|vjp>(pair, (x, y), (x + 1, y - 1))",
    "A.jacobian(pair, (x, y), vectorize=True, strategy=<'reverse-mode'|'forward-mode'>)",
    "A.hessian(loss, (x, y))",
    "A.<hvp|vhp>(loss, (x, y), (x + 1, y - 1))",
    "F.<grad|grad_and_value|hessian>(loss, <0|(1, 0)>)(x, y)",
    "F.<jacrev|jacfwd>(<pair|F.jacfwd(pair, 1)>, <0|(0, 1)>)(x, y)",
    "F.<grad_and_value|jacrev|jacfwd>(lambda x: (x.sin().sum(), x * 2), has_aux=True)(x)",
    "F.jvp(F.grad(loss), (x, y), (x + 1, y - 1))",
    "F.vmap(F.vmap(lambda a, b: {'c': a * b}, (0, None), <0|-1>), (<0|-2>, None), <0|1>)(x, y)['c']",
]


def expanded(patterns):
    for pattern in patterns:
        parts = re.split(r"<(.*?)>", pattern)
        choices = [part.split("|") if i % 2 else [part] for i, part in enumerate(parts)]
        yield from map("".join, itertools.product(*choices))


def make(library, module, call, **names):
    return eval(call, {n: getattr(module, n) for n in module.__all__} | names | {"T": library})


def converted(value):
    if isinstance(value, dict):
        return {key: converted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [converted(item) for item in value]
    return ours.tensor(value.detach().numpy()) if isinstance(value, torch.Tensor) else value


def train(library, call, steps, start=((0.5, -1.0, 2.0), ((1.5,),)), state=None):
    p = [library.tensor(np.array(each), requires_grad=True) for each in start]
    optimizer = make(library, library.optim, call, p=p)
    if state is not None:
        optimizer.load_state_dict(converted(state))

    def closure():
        optimizer.zero_grad()
        loss = (
            (p[0].cumsum(0) - p[1].sin()).square().sum() / 4
            + (p[0] ** 4).sum() / 9
            + p[1].sum() ** 2
        )
        loss.backward()
        return loss

    losses = [optimizer.step(closure).item() for _ in range(steps)]
    return losses, [each.tolist() for each in p], optimizer.state_dict()


@pytest.mark.parametrize("call", [*expanded(OPTIMIZERS)])
def test_optimizers(call):
    expected, _, state = train(torch, call, 9)
    actual, _, own_state = train(ours, call, 9)
    np.testing.assert_allclose(actual, expected, 1e-6, 1e-9)
    names = [set(each["state"].get(0, ())) - {"al"} for each in (state, own_state)]
    assert names[0] == names[1]
    _, values, state = train(torch, call, 3)
    np.testing.assert_allclose(train(ours, call, 6, values, state)[0], expected[3:], 1e-6, 1e-9)


def follow(library, call, kind):
    groups = [{"params": library.ones(1), "lr": rate} for rate in (1.0, 0.3)]
    optimizer, seen = getattr(library.optim, kind)(groups), []
    schedule = make(library, library.optim.lr_scheduler, call, o=optimizer)
    for metric in (5, 4, 4, 3.8, 4.3, 6, 6, 1, 1, 1, 9, 0.95):
        seen += [[g["lr"], g.get("momentum", 0), *g.get("betas", ())] for g in groups]
        assert schedule.get_last_lr() == [group["lr"] for group in groups]
        schedule.step(*[metric] * ("Plateau" in call))
    return seen


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("call", [*expanded(SCHEDULES)])
def test_schedules(call, kind):
    np.testing.assert_allclose(follow(ours, call, kind), follow(torch, call, kind), 1e-10, 1e-14)


def transform(library, call):
    def pair(x, y):
        return (x * y).softmax(1), (x.tanh().sum(0) * y).cumsum(0)

    def loss(x, y):
        return pair(x, y)[1].square().sum()

    rng = np.random.default_rng(0)
    x, y = (library.tensor(rng.standard_normal(shape)) for shape in ((2, 3), 3))
    return eval(call, {"A": library.autograd.functional, "F": library.func} | locals())


@pytest.mark.parametrize("call", [*expanded(TRANSFORMS)])
def test_transforms(call):
    ours.testing.assert_close(transform(ours, call), converted(transform(torch, call)))
