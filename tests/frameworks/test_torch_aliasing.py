"""Each operator beside PyTorch's: the order of its result, what it shares, and what it saves."""
# ruff: noqa: E501

import itertools

import numpy as np
import pytest
import torch

import upslope as up

pytestmark = pytest.mark.filterwarnings("ignore")

UNARY = "abs ceil clone cos cosh double erf exp expm1 float floor log log10 log1p log2 neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt square tan tanh tril triu trunc"
BINARY = "add div fmod gt logaddexp matmul maximum minimum mul pow remainder sub"
REDUCTIONS = "amax amin cumsum flip log_softmax logsumexp mean prod softmax std sum var"
ACTIVATIONS = "elu gelu glu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish normalize relu6 silu softplus"
LOSSES = "binary_cross_entropy binary_cross_entropy_with_logits cosine_similarity cross_entropy huber_loss kl_div l1_loss mse_loss smooth_l1_loss"

# x and y are [2, 4, 4, 4].
CALLS = [
    *(f"x.{name}()" for name in UNARY.split()),
    *(f"x.{name}(y)" for name in BINARY.split()),
    *(f"x.{name}({axis})" for name in REDUCTIONS.split() for axis in (1, 3)),
    *(f"F.{name}(x)" for name in ACTIVATIONS.split()),
    *(f"F.{name}(x, y)" for name in LOSSES.split()),
    *(f"F.{name}2d(x, {size})" for name in ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool") for size in (1, 2, 4)),
    *(f"F.interpolate(x, {size}, mode='{mode}')" for mode in ("nearest", "bilinear", "bicubic", "area") for size in (4, 6)),
    *(f"F.pad(x, {pads}, '{mode}')" for mode in ("constant", "reflect", "replicate", "circular") for pads in ((1, 1, 1, 0), (0, 0, 0, 0), (-1, 0, 0, 0))),
    "x.max()", "x.max(1).values", "x.sort(1).values", "x.topk(2, 1).values", "x.norm()", "x.norm(1)", "x.norm(3, 1)",
    "x ** 2", "x ** 0.5", "2 ** x", "2 / x", "x / 2", "x + 0", "x * 1", "x.clamp(0.3, 0.6)", "x.addcmul(x, y)", "x.addcdiv(x, y)",
    "lib.where(x > 0.5, x, y)", "x.masked_fill(y > 0.5, 0)", "x[x > 0.5]", "x[:, [1, 0]]", "x.gather(1, picks)",
    "x.scatter(1, picks[:, :1], y)", "x.scatter_add(1, picks, y)", "x.index_add(1, lib.arange(4), y)", "x.index_select(1, lib.arange(3))",
    "x.repeat(1, 1, 1, 1)", "x.repeat_interleave(1, 1)", "x.repeat_interleave(2, 1)", "lib.cat([x])", "lib.cat([x, y], 1)", "lib.stack([x])",
    "x.flatten(1, 1)", "x.flatten(1)", "x.reshape(x.shape)", "x.contiguous()", "x.sum_to_size(x.shape)", "x.mean(0, True)", "x[:1].sum(0)",
    "lib.einsum('abcd,abde->abce', x, y)", "F.linear(x, y[0, 0])", "F.conv2d(x, y[:, :, :2, :2].contiguous())", "F.conv2d(x, y[:, :, :1, :1].contiguous())",
    "F.conv_transpose2d(x, y[0, :, None].contiguous(), stride=2, padding=1)", "F.conv1d(x[0], y[0, :, :, :2].contiguous())",
    "F.layer_norm(x, (4,))", "F.rms_norm(x, (4,))", "F.group_norm(x, 2)", "F.batch_norm(x, None, None, training=True)",
    "F.dropout(x, 0.0)", "F.dropout(x, 0.5, False)", "F.prelu(x, y[0, 0, 0])", "F.embedding(picks, x[0, 0])",
    "F.cross_entropy(x, picks[:, 0])", "F.nll_loss(x, picks[:, 0])", "F.scaled_dot_product_attention(x, y, y)",
]  # fmt: skip

VALUES = np.random.default_rng(0).uniform(0.1, 0.9, (2, 2, 4, 4, 4))
PICKS = np.random.default_rng(1).integers(4, size=(2, 4, 4, 4))


def call(lib, text, order=(0, 1, 2, 3)):
    leaves = [lib.tensor(values, requires_grad=True) for values in VALUES]
    x, y = (
        leaf.permute(order).contiguous().permute(np.argsort(order).tolist()) * 1 for leaf in leaves
    )
    names = {"lib": lib, "F": lib.nn.functional, "x": x, "y": y, "picks": lib.tensor(PICKS)}
    return leaves, x, y, eval(text, names)


@pytest.mark.parametrize("text", CALLS)
def test_a_result_is_row_major_where_pytorchs_is(text):
    # PyTorch makes these row-major whatever the input, and ours follow it as their families do.
    follows = any(words in text for words in ("logsigmoid", "circular", "2 ** x"))
    for order in [(0, 1, 2, 3), (0, 2, 3, 1), (0, 1, 3, 2), (3, 2, 1, 0)][: 1 if follows else 4]:
        if call(torch, text, order)[-1].is_contiguous():
            assert call(up, text, order)[-1].is_contiguous(), order


@pytest.mark.parametrize("text", CALLS)
def test_writes_after_it_have_pytorchs_effect(text):
    def effects(lib, target):
        leaves, *tensors = call(lib, text)
        if tensors[-1].requires_grad:
            tensors[target].mul_(1.5)
            sum((t * t).sum() for t in tensors).backward()
        return [
            t.detach().tolist()
            for t in (*tensors, *(leaf.grad for leaf in leaves))
            if t is not None
        ]

    for target in range(3):
        try:
            expected = effects(torch, target)
        except RuntimeError:
            continue
        for ours, theirs in itertools.zip_longest(effects(up, target), expected):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7, err_msg=str(target))
