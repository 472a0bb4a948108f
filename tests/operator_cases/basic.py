"""Arithmetic, reductions, views and the common layers."""
# ruff: noqa: E501

import math

import numpy as np

import upslope as up
from upslope.nn import functional as F

erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def logsumexp(x, axis=None, keepdims=False):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


def log_softmax(x, axis):
    return x - logsumexp(x, axis, True)


def assigned(x, key, value):
    x = x * 1
    x[key] = value
    return x


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


MASK = np.array([[True, False, True], [False, False, True]])
PICKS = np.array([[2, 0], [1, 1]])
CLASSES = np.array([2, -100, 0, 2])
WEIGHT = np.array([0.5, 1.0, 2.0])


def weighted_loss(x, smoothing=0.0):
    rows = CLASSES >= 0
    wanted = np.eye(3)[CLASSES[rows]] * (1 - smoothing) + smoothing / 3
    return -(log_softmax(x[rows], 1) * wanted * WEIGHT).sum() / WEIGHT[CLASSES[rows]].sum()


def loss(x, function=up.cross_entropy, **options):
    return function(x, *(up.tensor(v, device=x.device) for v in (CLASSES, WEIGHT)), **options)


def huber(error, delta):
    return np.where(abs(error) < delta, error**2 / 2, delta * (abs(error) - delta / 2))


def binary_loss(logits, target, pos_weight=1):
    return -pos_weight * target * np.log(sigmoid(logits)) - (1 - target) * np.log(sigmoid(-logits))


def windows(x, size, stride=1, pad=0, gap=1, fill=0.0):
    """[batch, channels, height, width, size, size]"""
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(padded, ((size - 1) * gap + 1,) * 2, (2, 3))
    return every[:, :, ::stride, ::stride, ::gap, ::gap]


def conv(x, w, groups=1, **sliding):
    parts = zip(
        np.split(windows(x, w.shape[-1], **sliding), groups, 1), np.split(w, groups), strict=True
    )
    return np.concatenate([np.einsum("nchwij,ocij->nohw", a, b) for a, b in parts], 1)


def conv_transpose(x, w, stride):
    result = np.zeros((len(x), w.shape[1], (x.shape[2] - 1) * stride + w.shape[2] + 1))
    for i in range(x.shape[2]):
        result[..., i * stride : i * stride + w.shape[2]] += np.einsum("nc,cok->nok", x[..., i], w)
    return result


def resized(x, size):
    at = (np.arange(size) + 0.5) * x.shape[-1] / size - 0.5
    return np.apply_along_axis(lambda row: np.interp(at, np.arange(len(row)), row), -1, x)


def scattered(x, values, combine):
    result = x.copy()
    for (row, column), pick in np.ndenumerate(PICKS):
        result[row, pick] = combine(result[row, pick], values[row, column])
    return result


def attended(q, k, v, keeps):
    return (
        np.exp(
            log_softmax(np.where(keeps, q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5, -np.inf), -1)
        )
        @ v
    )


CASES = {
    **{
        name: ("2,3", getattr(up, name), getattr(np, name))
        for name in "abs ceil cos cosh exp expm1 floor negative reciprocal round sign sin sinh square tan tanh trunc".split()  # noqa: SIM905
    },
    **{name: ("+2,3", getattr(up, name), getattr(np, name)) for name in ("log", "log10", "log1p", "log2", "sqrt")},
    **{
        name: ("2,1,3 4,1", getattr(up, name), getattr(np, name))
        for name in "add divide floor_divide fmod logaddexp maximum minimum multiply remainder subtract".split()  # noqa: SIM905
    },
    "rsqrt": ("+3", up.rsqrt, lambda x: x**-0.5),
    "xlogy": ("2,3 +3", lambda x, y: up.xlogy(x, y) + up.xlogy(0 * x, 0 * y), lambda x, y: x * np.log(y)),
    "erf": ("5", up.erf, erf),
    "numbers": ("3", lambda x: (2 - x) / 3 + 1.5 * x + 2 / x + 2**x - x % 0.7),
    "pow": ("+2,3 3", lambda x, y: x**y + x**2 + x**3 + x**-1.5 + x**0),
    "alpha": ("3 3", lambda x, y: up.add(x, y, alpha=2).sub(y, alpha=5), lambda x, y: x - 3 * y),
    "addcmul": ("3 3 3", lambda x, y, z: x.addcmul(y, z, value=2), lambda x, y, z: x + 2 * y * z),
    "addcdiv": ("3 3 3", up.addcdiv, lambda x, y, z: x + y / z),
    "clamp": ("4,3 3 +4,1", up.clamp, np.clip),
    "clamp_min": ("6", lambda x: x.clamp_min(-1).clamp_max(1), lambda x: x.clip(-1, 1)),
    "where": ("2,3 3", lambda x, y: up.where(x > y, x, y * y), lambda x, y: np.where(x > y, x, y * y)),
    "masked_fill": ("2,3 _", lambda x, v: x.masked_fill(MASK, v), lambda x, v: np.where(MASK, v, x)),
    "relu": ("6", up.relu, lambda x: x.clip(0)),
    "leaky_relu": ("6", up.leaky_relu, lambda x: np.where(x > 0, x, x / 100)),
    "elu": ("6", lambda x: up.elu(x, 2), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
    "sigmoid": ("6", up.sigmoid, sigmoid),
    "silu": ("6", up.silu, lambda x: x * sigmoid(x)),
    "softplus": ("6", up.softplus, lambda x: np.log1p(np.exp(x))),
    "gelu": ("6", up.gelu, lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    "tanh gelu": ("6", lambda x: up.gelu(x, "tanh"), lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
    "hardsigmoid": ("6", lambda x: up.hardsigmoid(2 * x), lambda x: (x / 3 + 0.5).clip(0, 1)),
    "hardswish": ("6", up.hardswish, lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    "mish": ("6", F.mish, lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    "logsigmoid": ("6", F.logsigmoid, lambda x: np.log(sigmoid(x))),
    "hardtanh": ("6", lambda x: F.hardtanh(x) + F.relu6(4 * x), lambda x: x.clip(-1, 1) + (4 * x).clip(0, 6)),
    "prelu": ("2,3,2 3", F.prelu, lambda x, w: np.where(x > 0, x, x * w[:, None])),
    "glu": ("4,2", lambda x: F.glu(x, 0), lambda x: x[:2] * sigmoid(x[2:])),
    "matmul": ("2,1,3,4 2,4,2", lambda x, y: x @ y),
    "matmul by one matrix": ("2,3,4 4,2", lambda x, y: x @ y),
    "matmul of vectors": ("3 2,3,4 4", lambda x, y, z: x @ y @ z),
    "dot": ("3 3", up.dot, np.dot),
    "mm": ("2,3 2,3", lambda x, y: up.mm(x.t(), y), lambda x, y: x.T @ y),
    "bmm": ("2,1,3 2,3,2", up.bmm, np.matmul),
    "outer": ("2 3", up.outer, np.outer),
    "sum": ("2,3,2", lambda x: x.sum(axis=(0, -1)) * x.sum()),
    "mean": ("2,3,2", lambda x: x.mean(axis=1, keepdims=True) * x.mean()),
    "prod": ("2,3", lambda x: x.prod(axis=1) + x.prod()),
    "amax": ("3,4", lambda x: x.amax(0) * x.max(), lambda x: x.max(0) * x.max()),
    "amin": ("3,4", lambda x: x.amin(-1, keepdim=True), lambda x: x.min(-1, keepdims=True)),
    "max along": ("3,4", lambda x: x.max(1).values * x.min(dim=1)[0], lambda x: x.max(1) * x.min(1)),
    "max of two": ("3 3", lambda x, y: up.max(x, y) * x.min(y), lambda x, y: x * y),
    "var": ("3,4", lambda x: x.var(0) + x.var(correction=0), lambda x: x.var(0, ddof=1) + x.var()),
    "std": ("3,4", lambda x: x.std(1, keepdim=True), lambda x: x.std(1, ddof=1, keepdims=True)),
    "norm": ("5", lambda x: x.norm() + x.norm(1) * x.norm(3), lambda x: np.linalg.norm(x) + abs(x).sum() * np.linalg.norm(x, 3)),
    "logsumexp": ("2,3,2", lambda x: up.logsumexp(x, (0, 2)), lambda x: logsumexp(x, (0, 2))),
    "logsumexp of 0-d": ("_", lambda x: up.logsumexp(x, 0), lambda x: x),
    "softmax": ("3,4", lambda x: x.softmax(0), lambda x: np.exp(log_softmax(x, 0))),
    "log_softmax": ("3,4", lambda x: x.log_softmax(-1), lambda x: log_softmax(x, -1)),
    "layer_norm": ("2,2,3 2,3 2,3", lambda x, w, b: up.layer_norm(x, (2, 3), w, b), lambda x, w, b: normalized(x, (1, 2)) * w + b),
    "plain layer_norm": ("2,4", lambda x: up.layer_norm(x, 4), lambda x: normalized(x, 1)),
    "cross_entropy": ("4,3", loss, weighted_loss),
    "smoothed": ("4,3", lambda x: loss(x, label_smoothing=0.2), lambda x: weighted_loss(x, 0.2)),
    "soft targets": ("2,3,2 +2,3,2", up.cross_entropy, lambda x, p: -(log_softmax(x, 1) * p).sum(1).mean()),
    "nll_loss": ("4,3", lambda x: loss(x.log_softmax(1), F.nll_loss), weighted_loss),
    "mse and l1": ("2,3 2,3", lambda x, y: F.mse_loss(x, y) + F.l1_loss(x, y, reduction="sum"), lambda x, y: ((x - y) ** 2).mean() + abs(x - y).sum()),
    "huber": ("6 6", lambda x, y: F.huber_loss(x, y, "none", 2) + F.smooth_l1_loss(x, y, beta=2), lambda x, y: huber(x - y, 2) + huber(x - y, 2).mean() / 2),
    "binary_cross_entropy": ("2,3 2,3 3", lambda x, y, w: F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), w), lambda x, y, w: (binary_loss(x, sigmoid(y)) * w).mean()),
    "with logits": ("2,3 2,3 3", lambda x, y, w: F.binary_cross_entropy_with_logits(x, y, pos_weight=w), lambda x, y, w: binary_loss(x, y, w).mean()),
    "kl_div": ("2,3 +2,3", lambda x, p: F.kl_div(x, p, reduction="batchmean"), lambda x, p: (p * (np.log(p) - x)).sum() / 2),
    "cosine_similarity": ("2,3 3", F.cosine_similarity, lambda x, y: x @ y / np.linalg.norm(x, axis=1) / np.linalg.norm(y)),
    "reshape": ("2,3", lambda x: x.T.reshape(2, -1) * x.reshape((2, 3))),
    "view": ("2,3", lambda x: x.view(3, 2).view_as(x), lambda x: x),
    "flatten": ("2,3,2", lambda x: x.flatten(1).unflatten(1, (2, 3)), lambda x: x.reshape(2, 2, 3)),
    "squeeze": ("2,1,3", lambda x: x.squeeze().unsqueeze(-1), lambda x: x.reshape(2, 3, 1)),
    "permute": ("2,3,4", lambda x: x.permute(2, 0, 1).mT, lambda x: x.transpose(2, 1, 0)),
    "movedim": ("2,3,4", lambda x: x.movedim(0, -1), lambda x: np.moveaxis(x, 0, -1)),
    "expand": ("3,1", lambda x: x.expand(2, -1, 2), lambda x: np.broadcast_to(x, (2, 3, 2))),
    "sum_to_size": ("2,3,2", lambda x: x.sum_to_size(3, 1), lambda x: x.sum((0, 2))[:, None]),
    "repeat": ("2,1", lambda x: x.repeat(2, 1, 3), lambda x: np.tile(x, (2, 1, 3))),
    "flip": ("2,3", lambda x: x.flip(0, 1), np.flip),
    "narrow": ("4,3", lambda x: x.narrow(0, 1, 2).select(1, -1), lambda x: x[1:3, -1]),
    "split": ("5,2", lambda x: x.split(2)[2] * x.split([1, 4])[1], lambda x: x[4:] * x[1:]),
    "chunk": ("2,5", lambda x: x.chunk(2, 1)[1] * x.unbind(1)[0], lambda x: x[:, 3:] * x[:, 0]),
    "cat": ("2,1 2,3", lambda x, y: up.cat([x, y, x], -1), lambda x, y: np.hstack([x, y, x])),
    "stack": ("3 3", lambda *parts: up.stack(parts, 1), lambda *parts: np.stack(parts, 1)),
    "triangles": ("3,4", lambda x: x.tril() * 2 + x.triu(2), lambda x: np.tril(x) * 2 + np.triu(x, 2)),
    "clone": ("2,3", lambda x: x.T.contiguous().clone(), lambda x: x.T),
    "slices": ("4,5", lambda x: x[None, 1:, ::-2][..., 1]),
    "indices": ("3,2,3", lambda x: x[PICKS, :, [0, 0]] * x[:, 1, [2, 2]].sum()),
    "mask": ("2,3,2", lambda x: x[MASK]),
    "index_select": ("2,3", lambda x: x.index_select(1, PICKS[1]), lambda x: x[:, PICKS[1]]),
    "gather": ("2,3", lambda x: x.gather(1, PICKS), lambda x: np.take_along_axis(x, PICKS, 1)),
    "assign a slice": ("3,4 2", lambda x, y: assigned(x, np.s_[1:, ::2], y)),
    "assign one place twice": ("2,3 2,2", lambda x, y: assigned(x, np.s_[:, PICKS], y)),
    "assign under a mask": ("2,3 3", lambda x, y: assigned(x, MASK, y)),
    "in place": ("3 3", lambda x, y: (x * 1).mul_(y).exp_().add_(y).div_(x).sub_(1).pow_(2), lambda x, y: ((np.exp(x * y) + y) / x - 1) ** 2),
    "conv": ("2,2,4,4 3,2,3,3 3", lambda x, w, b: up.conv2d(x, w, b, padding=1), lambda x, w, b: conv(x, w, pad=1) + b[:, None, None]),
    "grouped conv": ("1,4,6,5 4,2,2,2", lambda x, w: up.conv2d(x, w, None, 2, 1, 2, 2), lambda x, w: conv(x, w, 2, stride=2, pad=1, gap=2)),
    "depthwise conv": ("1,2,5,4 2,1,3,3", lambda x, w: up.conv2d(x, w, padding="same", dilation=2, groups=2), lambda x, w: conv(x, w, 2, pad=2, gap=2)),
    "conv_transpose": ("2,2,3 2,3,3 3", lambda x, w, b: up.conv_transpose1d(x, w, b, 2, 1, 1), lambda x, w, b: conv_transpose(x, w, 2)[..., 1:-1] + b[:, None]),
    "max_pool": ("1,2,5,4", lambda x: up.max_pool2d(x, 3, 2, 1), lambda x: windows(x, 3, 2, 1, fill=-np.inf).max((4, 5))),
    "avg_pool": ("1,2,4,3", lambda x: up.avg_pool2d(x, 2, padding=1, ceil_mode=True, count_include_pad=False), lambda x: np.nanmean(windows(x, 2, 2, 1, fill=np.nan), (4, 5))),
    "adaptive pools": ("1,2,5", lambda x: up.adaptive_avg_pool1d(x, 2) * up.adaptive_max_pool1d(x, 2), lambda x: np.stack([p.mean(-1) * p.max(-1) for p in (x[..., :3], x[..., 2:])], -1)),
    "linear": ("2,2,3 4,3 4", up.linear, lambda x, w, b: x @ w.T + b),
    "batch_norm": ("3,2,2 2 2", lambda x, w, b: up.batch_norm(x, None, None, w, b, True), lambda x, w, b: normalized(x, (0, 2)) * w[:, None] + b[:, None]),
    "group_norm": ("2,4,2 4 4", lambda x, w, b: up.group_norm(x, 2, w, b), lambda x, w, b: normalized(x.reshape(2, 2, 4), 2).reshape(x.shape) * w[:, None] + b[:, None]),
    "rms_norm": ("2,3 3", lambda x, w: up.rms_norm(x, 3, w, 0.1), lambda x, w: x * w / np.sqrt((x * x).mean(1, keepdims=True) + 0.1)),
    "embedding": ("3,2", lambda x: up.embedding(PICKS, x), lambda x: x[PICKS]),
    "attention": ("2,2,2 2,3,2 2,3,1", lambda q, k, v: up.scaled_dot_product_attention(q, k, v, MASK) + up.scaled_dot_product_attention(q, k, v, is_causal=True), lambda q, k, v: attended(q, k, v, MASK) + attended(q, k, v, np.tri(2, 3))),
    "scatter": ("2,3 2,2", lambda x, y: x.scatter(1, PICKS, y), lambda x, y: scattered(x, y, lambda _, new: new)),
    "scatter_add": ("2,3 2,2", lambda x, y: (x * 1).scatter_add_(1, PICKS, y), lambda x, y: scattered(x, y, np.add)),
    "index_add": ("2,3 2,2", lambda x, y: x.index_add(1, PICKS[1], y), lambda x, y: x + y.sum(1, keepdims=True) * [0, 1, 0]),
    "repeat_interleave": ("2,2", lambda x: x.repeat_interleave(2, 0), lambda x: x.repeat(2, 0)),
    "einsum": ("2,3,2 2,2 3", lambda *x: up.einsum("bij,jk,i->kb", *x), lambda *x: np.einsum("bij,jk,i->kb", *x)),
    "sort": ("3,4", lambda x: x.sort(0).values * x.topk(1, -1).values, lambda x: np.sort(x, 0) * x.max(1, keepdims=True)),
    "cumsum": ("3,2", lambda x: x.cumsum(0)),
    "pad": ("2,3", lambda x: up.pad(x, (2, -1, 0, 1), value=3), lambda x: np.pad(x[:, :2], [(0, 1), (2, 0)], constant_values=3)),
    "pad from inside": ("1,3", lambda x: sum(up.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular")), lambda x: sum(np.pad(x, [(0, 0), (2, 1)], mode) for mode in ("reflect", "edge", "wrap"))),
    "nearest": ("1,2,2,2", lambda x: up.interpolate(x, scale_factor=2), lambda x: x.repeat(2, 2).repeat(2, 3)),
    "interpolate": ("1,2,3", lambda x: up.interpolate(x, 7, mode="linear"), lambda x: resized(x, 7)),
}  # fmt: skip
