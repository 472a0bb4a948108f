"""Each argument of the layers, losses, optimisers and schedules does what PyTorch's does."""
# ruff: noqa: E501

import itertools
import random
import re

import numpy as np
import pytest
import torch

import upslope as up
from support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore")

# <a|b> stands for each in turn. x(...) is a normal input, p(...) a uniform one, n(k, ...) holds
# classes below k, and m(module) gives a module fixed weights.
REDUCTION = "reduction=<'mean'|'sum'|'none'>"
CALLS = [
    "F.<relu|relu6|silu|mish|hardsigmoid|hardswish>(x(9) * 4, <False|True>)",
    "F.<leaky_relu|elu>(x(9) * 4, <0|0.3|2>, <False|True>)",
    "F.hardtanh(x(9) * 2, <-1|0.5>, <0.5|2>, <False|True>)",
    "F.softplus(x(9) * 9, <1|0.5|3|-2>)",
    "F.gelu(x(9), approximate=<'none'|'tanh'>)",
    "F.glu(x(2, 4, 6), <0|1|-1>)",
    "F.prelu(x(<|3|2, 3|2, 3, 4>), x(<|1|3>))",
    "F.<softmax|log_softmax>(x(<|3|2, 3|2, 3, 4|2, 3, 4, 2>), <None|0|-1>, dtype=<None|T.float64>)",
    "F.normalize(x(3, 4) * <1|0>, <1|2|3|float('inf')>, <0|1>, <1e-3|2>)",
    "F.cosine_similarity(x(2, 3, 4), x(<2, 3, 4|1, 3, 4|3, 4>), <1|-1>, <1e-8|1e-3>)",
    "F.one_hot(n(4, 2, 3), <-1|6>)",
    "F.<dropout|dropout2d>(x(2, 3, 4) * 1, <0|1>, <False|True>, <False|True>)",
    f"F.<mse_loss|l1_loss>(x(3, 4), x(<3, 4|>), {REDUCTION})",
    f"nn.HuberLoss({REDUCTION}, delta=<0.3|2>)(x(3, 4), x(3, 4))",
    f"nn.SmoothL1Loss({REDUCTION}, beta=<0|0.3|2>)(x(3, 4), x(3, 4))",
    f"nn.NLLLoss(<None|p(3).detach()>, ignore_index=<-100|1>, {REDUCTION})(<x(3), n(3)|x(5, 3), n(3, 5)|x(2, 3, 4), n(3, 2, 4)>)",
    f"nn.CrossEntropyLoss(<None|p(3).detach()>, ignore_index=<-100|1>, {REDUCTION}, label_smoothing=<0.|0.2>)(<x(3), n(3)|x(2, 3, 4), n(3, 2, 4)|x(5, 3), p(5, 3)>)",
    f"nn.BCELoss(<None|p(4).detach()>, {REDUCTION})(p(3, 4) * <1|1e-15>, p(3, 4))",
    f"nn.BCEWithLogitsLoss(<None|p(4).detach()>, {REDUCTION}, pos_weight=<None|p(4).detach() * 3>)(x(3, 4) * <1|80>, p(3, 4))",
    "nn.KLDivLoss(reduction=<'mean'|'sum'|'none'|'batchmean'>, log_target=<False|True>)(<x(3, 4), p(3, 4)|x(), p()>)",
    "m(nn.Linear(3, 2, <True|False>))(x(<3|0, 3|2, 2, 3>))",
    "m(nn.Embedding(4, 2, <None|0|-1>))(n(4, 3, 5))",
    "m(nn.Conv1d(2, 4, <2|3>, <1|2>, <0|2|'same'|'valid'>, <1|3>, <1|2>, True, <'zeros'|'reflect'|'replicate'|'circular'>))(x(<2, 9|1, 2, 9>))",
    "m(nn.Conv3d(2, 2, (1, 2, 3), 1, <(0, 1, 2)|'same'>, bias=False, padding_mode=<'zeros'|'reflect'|'replicate'|'circular'>))(x(1, 2, 3, 4, 5))",
    "m(nn.ConvTranspose2d(2, 4, (2, 3), <1|(2, 3)>, <0|(1, 2)>, <0|(1, 0)>, <1|2>, <True|False>, <1|2>))(x(1, 2, 4, 5))",
    "nn.MaxPool2d(<2|(3, 2)>, <None|1|(2, 3)>, <0|1>, <1|2>, ceil_mode=<False|True>)(x(2, 7, 8))",
    "nn.AvgPool<2d|3d>(<2|3>, <None|1|2>, <0|1>, <False|True>, <False|True>)(x(1, 4, 7, 8))",
    "nn.Adaptive<Avg|Max>Pool<1d|2d>(<1|3|9>)(x(2, 5, 7))",
    "nn.Upsample(<(3, 9), None|(1, 5), None|None, 1.5|None, (0.7, 2)>, <'nearest'|'nearest-exact'|'area'|'bilinear'|'bicubic'>, <None|False|True>)(x(1, 2, 4, 5))",
    "F.pad(x(2, 3, 4), <(1, 2)|(-1, 2)|(0, 0, 2, 1)>, <'constant'|'reflect'|'replicate'|'circular'>, <None|3>)",
    "twice(m(nn.BatchNorm1d(3, 0.1, <0.3|0|None>, <True|False>, <True|False>)), x(4, 3, 2), track_running_stats=<True|False>, training=<True|False>)",
    "m(nn.LayerNorm(<4|[3, 4]>, 0.1, <True|False>, <True|False>))(x(2, 3, 4))",
    "m(nn.RMSNorm(<4|[3, 4]>, <None|0.1>, <True|False>))(x(2, 3, 4) * <1|1e-4>)",
    "m(nn.GroupNorm(<1|2>, 4, 0.1, <True|False>))(x(<2, 4|2, 4, 3>))",
    "nn.Flatten(<0|1>, <1|-1>)(nn.Unflatten(<1|-1>, (2, -1))(x(2, 4, 6)))",
    "nn.PReLU(<1|3>, 0.4)(x(2, 3))",
    "twice(nn.<Max|Avg>Pool1d(2), x(2, 9), kernel_size=3)",
    "twice(m(nn.Conv1d(2, 2, 3)), x(2, 9), <stride=2|padding=(2,)|dilation=(2,)>)",
    "m(nn.MultiheadAttention(4, 2, 0, <True|False>, batch_first=<False|True>))(x(3, 3, 4), x(3, 3, 4), x(3, 3, 4), <None|x(3, 3)>, <True|False>, <None|x(3, 3)|x(6, 3, 3)|T.ones(3, 3).triu(1).bool()>, <True|False>)",
    "m(nn.MultiheadAttention(4, 2, kdim=3))(x(3, 4), x(5, 3), x(5, 4), <None|x(5)>, <True|False>, <None|x(2, 3, 5)>, <True|False>)",
    "m(nn.TransformerEncoderLayer(4, 2, 6, 0, <'relu'|F.silu>, 0.1, <False|True>, <False|True>, <True|False>))(x(3, 3, 4), <None, None|T.ones(3, 3).triu(1).bool(), T.eye(3).bool().triu(2), True|T.zeros(3, 3), None, True>)",
    "clipped(x(3), x(2, 2), max_norm=<0|1|99>, norm_type=<0.5|1|2|'inf'>)",
    "T.tensor(nn.init.calculate_gain(<'linear'|'conv_transpose2d'|'sigmoid'|'tanh'|'relu'|'selu'|'leaky_relu'>, <None|0.3>) * 1.0)",
]  # fmt: skip


def variants(template):
    parts = re.split(r"<(.*?)>", template)
    choices = [part.split("|") if index % 2 else [part] for index, part in enumerate(parts)]
    return map("".join, itertools.product(*choices))


def results_of(text, library):
    """The outputs, and the gradients of all inputs and weights."""
    rng, leaves = np.random.default_rng(0), []

    def leaf(array):
        leaves.append(library.tensor(np.array(array, np.float32), requires_grad=True))
        return leaves[-1]

    def with_fixed_weights(module):
        for parameter in module.parameters():
            parameter.data.copy_(library.tensor(rng.standard_normal(parameter.shape) / 2))
            leaves.append(parameter)
        return module

    def twice(module, input, **changes):
        first = module(input)
        vars(module).update(changes)
        return first.detach(), module(input * 2), *module.buffers()

    def clipped(*parameters, **options):
        for parameter in parameters:
            parameter.grad = parameter.detach().clone()
        return library.nn.utils.clip_grad_norm_(parameters, **options)

    names = {"T": library, "nn": library.nn, "F": library.nn.functional, "m": with_fixed_weights}
    names |= {
        "x": lambda *shape: leaf(rng.standard_normal(shape)),
        "p": lambda *shape: leaf(rng.random(shape)),
        "n": lambda count, *shape: library.tensor(rng.integers(0, count, shape)),
        "twice": twice,
        "clipped": clipped,
    }
    outputs = eval(text, names)
    outputs = [y for y in (outputs if isinstance(outputs, tuple) else [outputs]) if y is not None]
    weighted = [(y * library.tensor(rng.random(y.shape))).sum() for y in outputs if y.requires_grad]
    if weighted:
        sum(weighted).backward()
    gradients = [library.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    return [np.array(tensor.detach().numpy()) for tensor in (*outputs, *gradients)]


@pytest.mark.parametrize("template", CALLS)
def test_calls(template, subtests):
    compared = 0
    for text in variants(template):
        try:
            expected = results_of(text, torch)
        except (RuntimeError, ValueError, IndexError):
            continue  # PyTorch has no answer for this combination
        compared += 1
        with subtests.test(text):
            for ours, theirs in zip(results_of(text, up), expected, strict=True):
                assert ours.dtype == theirs.dtype
                assert_close(ours, theirs)
    assert compared > 0


OPTIONS = {
    "SGD": {"momentum": [0, 0.9], "dampening": [0, 0.3], "nesterov": [False, True]},
    "Adam": {"betas": [(0.5, 0.7), (0.0, 0.9)], "eps": [1e-8, 0.1], "decoupled_weight_decay": [False, True]},
}  # fmt: skip
OPTIONS["AdamW"] = OPTIONS["Adam"]
COMMON_OPTIONS = {"lr": [0.1, 0.03], "weight_decay": [0, 0.2], "maximize": [False, True]}
SCHEDULES = [
    "s.StepLR(o, 3, 0.5)",
    "s.LinearLR(o, 0.2, 0.9, 6)",
    "s.LinearLR(o, 1, 0, 4)",
    "s.CosineAnnealingLR(o, 5, 0.01)",
    "s.LambdaLR(o, lambda step: 0.9**step)",
    "s.SequentialLR(o, [s.LinearLR(o, 0.1, 1, 3), s.CosineAnnealingLR(o, 4), s.StepLR(o, 2)], [3, 8])",
]  # fmt: skip


def trained(library, seed):
    """A run in which options change, and schedules join, at random steps."""
    choices = random.Random(seed)
    name = choices.choice(list(OPTIONS))
    options = OPTIONS[name] | COMMON_OPTIONS
    weights = [library.tensor([0.5, -2.0], dtype=library.float64, requires_grad=True) for _ in "ab"]
    groups = [{"params": w} | {k: choices.choice(v) for k, v in options.items()} for w in weights]
    optimizer, schedules, history = getattr(library.optim, name)(groups), [], []
    for _ in range(16):
        if choices.random() < 0.3:
            option = choices.choice(list(options))
            choices.choice(groups)[option] = choices.choice(options[option])
        if choices.random() < 0.2:
            names = {"s": library.optim.lr_scheduler, "o": optimizer}
            schedules.append(eval(choices.choice(SCHEDULES), names))
        optimizer.zero_grad(choices.random() < 0.5)
        sum(w.sin().sum() for w in choices.sample(weights, choices.randint(1, 2))).backward()
        optimizer.step()
        for schedule in schedules:
            schedule.step()
            history += schedule.get_last_lr()
        history += [*weights[0].tolist(), *weights[1].tolist()]
    return history


@pytest.mark.parametrize("seed", range(150))
def test_optimizers_under_stacked_schedules(seed):
    assert trained(up, seed) == pytest.approx(trained(torch, seed), rel=1e-7, abs=1e-12)
