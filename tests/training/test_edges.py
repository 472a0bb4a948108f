"""Layers and losses at the ends of their ranges, and arguments that are easy to overlook."""

import math

import numpy as np
import pytest

import upslope as up
from support import assert_close
from upslope import nn
from upslope.nn import functional as F

INF = math.inf


def with_gradients(function, *values, dtype=up.float32):
    inputs = [up.tensor(value, dtype, requires_grad=True) for value in values]
    result = function(*inputs)
    result.sum().backward()
    return [x.tolist() for x in (result, *(x.grad for x in inputs))]


def test_binary_cross_entropy_near_0_and_1():
    values, by_input, by_target = with_gradients(
        lambda p, t: F.binary_cross_entropy(p, t, reduction="none"),
        [0, 0, 1e-20, 1e-20, 1, 1, 0.25],
        [0, 1, 0, 1, 1, 0.5, 0.5],
    )
    log = 20 * math.log(10)
    assert values == pytest.approx([0, 100, 1e-20, log, 0, 50, -math.log(3 / 16) / 2], 1e-6, 0)
    assert by_input == pytest.approx([0, -1e12, 1e-8, -1e12, 0, 5e11, -4 / 3], 1e-6, 0)
    assert by_target == pytest.approx([100, 100, log, log, -100, -100, math.log(3)])
    inputs = [up.tensor([0.2, 0.7], requires_grad=True), up.tensor([0.4, 0.9], requires_grad=True)]
    assert up.gradgradcheck(F.binary_cross_entropy, inputs)


@pytest.mark.parametrize("bad", [-0.01, 1.01, math.nan])
def test_binary_cross_entropy_takes_only_probabilities(bad):
    good, bad = up.full((40,), 0.5), up.tensor([0.5] * 20 + [bad] + [0.5] * 19)
    for operands, name in (((bad, good), "input"), ((good, bad), "target")):
        with pytest.raises(up.Error, match=f"the {name} must be from 0 to 1"):
            nn.BCELoss()(*operands)


def test_a_target_may_be_an_array():
    x, target = up.full((1, 2), 0.5, dtype=up.float16), np.ones((1, 2), np.float16)
    for loss in (
        F.binary_cross_entropy,
        F.binary_cross_entropy_with_logits,
        F.kl_div,
        F.huber_loss,
    ):
        assert loss(x, target) == loss(x, up.tensor(target))
    assert F.nll_loss(x, np.ones(1, int)) == -0.5


def test_an_input_may_be_a_list():
    x, target = [0.5, 3.0], up.tensor(1.0)
    assert F.huber_loss(x, target) == F.smooth_l1_loss(x, target) == (0.125 + 1.5) / 2
    loss = F.binary_cross_entropy_with_logits(x, target).item()
    assert loss == pytest.approx(np.logaddexp(0, np.negative(x)).mean())
    with pytest.raises(TypeError):
        F.huber_loss("text", target)


def test_losses_are_exported(tmp_path):
    def losses(p, t):
        each = F.binary_cross_entropy, F.binary_cross_entropy_with_logits, F.kl_div
        return sum(loss(p, t, reduction="none") for loss in each)

    axes = {name: {0: "n"} for name in "pt"}
    up.export(losses, (up.rand(2), up.rand(2)), tmp_path / "m.om", dynamic_axes=axes)
    p, t = np.float32([0, 0.3, 1]), np.float32([0, 1, 0.5])
    (actual,) = up.Model(tmp_path / "m.om").run({"p": p, "t": t})
    assert_close(actual, losses(up.tensor(p), up.tensor(t)).numpy())


def test_infinite_logits():
    values, gradient = with_gradients(
        lambda x: F.binary_cross_entropy_with_logits(
            x, up.tensor([1, 0, 0, 1]), reduction="none", pos_weight=up.tensor([2.0])
        ),
        [INF, -INF, INF, -INF],
    )
    assert (values, gradient) == ([0, 0, INF, INF], [0, 0, 1, -2])
    hard = with_gradients(F.binary_cross_entropy_with_logits, [3, 3], [0, 1])
    assert hard[2] == pytest.approx([-1.5, -1.5])


@pytest.mark.parametrize("log_target", [False, True])
def test_kl_div_where_the_target_is_zero(log_target):
    value, by_input, by_target = with_gradients(
        lambda x, t: F.kl_div(x, t, reduction="sum", log_target=log_target),
        [-INF, -1, -2],
        [-INF, -INF, 0] if log_target else [0, 0, 1],
    )
    assert (value, by_input) == (2, [0, 0, -1])
    assert np.isfinite(by_target).all()


def test_norms_at_zero():
    zeros = [[0, 0]]
    assert with_gradients(lambda x: F.normalize(x, eps=0.5), zeros) == [zeros, [[2, 2]]]
    results = with_gradients(lambda a, b: F.cosine_similarity(a, b, eps=0.5), zeros, [[0, 3]])
    assert results == [[0], [[0, 2]], zeros]
    parameter = up.ones(2, requires_grad=True)
    parameter.grad = up.zeros(2)
    for order in (0.5, 2, "inf"):
        assert nn.utils.clip_grad_norm_(parameter, 0, order) == 0
        assert parameter.grad.tolist() == [0, 0]


def test_a_norm_beyond_float16_still_clips():
    parameter = up.ones(4, dtype=up.float16, requires_grad=True)
    parameter.grad = up.full_like(parameter, 60_000)
    nn.utils.clip_grad_norm_(parameter, 1)
    assert parameter.grad.tolist() == [0.5] * 4


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("kind", ["bool", "uint8", "float32"])
def test_attention_over_a_sample_that_is_all_padding(kind, need_weights):
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), up.randn(2, 3, 4)
    hidden = up.tensor([[False, False, True], [True, True, True]])
    mask = up.where(hidden, -INF, 0.0) if kind == "float32" else hidden.to(kind)
    output, weights = layer(x, x, x, mask, need_weights)
    assert not output[1].any()
    assert weights is None or not weights[1].any()
    alone = layer(x[:1], x[:1, :2], x[:1, :2])[0]
    both = (up.autograd.grad(y[0].square().sum(), [*layer.parameters()]) for y in (output, alone))
    for actual, expected in zip(*both, strict=True):
        assert_close(actual.numpy(), expected.numpy())


def test_is_causal_beside_a_mask_that_hides_nothing():
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, 0), up.randn(3, 4)
    expected = layer(x, up.ones(3, 3).triu(1).bool())
    assert_close(layer(x, up.zeros(3, 3), is_causal=True).numpy(), expected.numpy())


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 2), (20, 30, 2, 3), (20, 30, 2, 1, 3)])
def test_dropout2d_throws_a_coin_for_each_channel_of_each_sample(shape):
    up.manual_seed(0)
    y = nn.Dropout2d(0.5)(up.ones(shape)).numpy().reshape(20, 30, -1)
    assert (y == y[..., :1]).all()
    assert all((y.std(axis) > 0).all() for axis in (0, 1))


@pytest.mark.filterwarnings("ignore:with no dim")
@pytest.mark.parametrize(("rank", "axis"), [(1, 0), (2, 1), (3, 0), (4, 1), (5, 1)])
def test_softmax_with_no_dim(rank, axis):
    x = up.randn([2] * rank)
    for y in (F.softmax(x), nn.Softmax()(x), F.log_softmax(x).exp(), nn.LogSoftmax(None)(x).exp()):
        assert_close(y.numpy(), (x.exp() / x.exp().sum(axis, keepdim=True)).numpy())
    assert up.equal(F.softmax(x, axis=-1, dtype=up.float64), x.double().softmax(-1))


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "ReLU",
        "ReLU6",
        "SiLU",
        "Mish",
        "ELU",
        "LeakyReLU",
        "Hardswish",
        "Hardsigmoid",
        "Hardtanh",
        "Dropout",
        "Dropout2d",
    ],
)
def test_inplace_writes_to_the_input(name, requires_grad):
    leaf, results = up.randn(3, 4, 5, requires_grad=requires_grad), []
    for inplace in (False, True):
        up.manual_seed(0)
        x = leaf * 4
        y = getattr(nn, name)(inplace=inplace)(x[1:])
        y = x[1:] if inplace else y
        gradients = up.autograd.grad(y.square().sum(), leaf) if requires_grad else ()
        results.append([y, *gradients])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual.numpy(), expected.numpy())


def test_small_operands():
    assert with_gradients(F.prelu, -2, [0.5]) == [-1, 0.5, [-2]]
    classes = up.tensor([156, 1], up.uint8)  # -100 wraps round to 156
    assert F.nll_loss(-up.arange(200.0).expand(2, 200), classes, up.ones(200)) == 78.5
    small = up.tensor([3e-4], up.float16)
    assert F.smooth_l1_loss(small, small * 0, beta=1e-5).item() == pytest.approx(2.95e-4, 1e-3)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda x: F.prelu(x[:, :1], x[0]), "3 slopes for 1 channel"),
        (lambda x: F.dropout2d(x[0]), "batch and the channels"),
        (lambda x: F.hardtanh(x, 1, 0), "above max_val"),
        (lambda x: F.huber_loss(x, x, delta=0), "above 0"),
        (lambda x: F.smooth_l1_loss(x, x, beta=-1), "at least 0"),
        (lambda x: F.nll_loss(x, x[0].long(), up.ones(4)), "for 3 classes"),
        (lambda x: F.binary_cross_entropy(x[0], x[0], x[:, :1]), "weight .* must broadcast"),
        (lambda x: nn.BCEWithLogitsLoss(pos_weight=x[0])(x[:, :1], x[:, :1]), "pos_weight"),
        (lambda x: nn.MultiheadAttention(3, 1)(x, x, x, attn_mask=x.long()), "cannot be int64"),
        (lambda x: nn.Conv1d(3, 1, 2, 2, "same", padding_mode="reflect"), "stride of 1"),
        (lambda x: nn.Embedding(3, 1, 3), "padding_idx"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(up.Error, match=message):
        action(up.ones(3, 3))
