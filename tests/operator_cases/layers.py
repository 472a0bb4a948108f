"""The layers for images, bags and unaligned sequences."""
# ruff: noqa: E501

import itertools

import numpy as np

from operator_cases.basic import PICKS, attended, log_softmax, normalized, windows
from upslope.nn import functional as F


def columns(x, size, **sliding):
    patches = windows(x, size, **sliding).transpose(0, 1, 4, 5, 2, 3)
    return patches.reshape(len(x), x.shape[1] * size * size, -1)


def folded(parts, shape, size, **sliding):
    """The transpose of `columns`, for one channel."""
    basis = columns(np.eye(np.prod(shape)).reshape(-1, 1, *shape), size, **sliding)
    return np.einsum("pkl,nkl->np", basis, parts).reshape(-1, 1, *shape)


def tent(distance):
    return (1 - abs(distance)).clip(0)


def cubic(distance, a=-0.75):
    d = abs(distance)
    return np.where(
        d < 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2)
    )


def sampled(x, grid, kernel, padding="constant", margin=0.5):
    """Pads the image far enough, and weighs all of it for each point."""
    result = np.pad(x, [(0, 0)] * 2 + [(6, 6)] * (x.ndim - 2), padding)
    result = result.reshape(*x.shape[:2], 1, *result.shape[2:])
    for axis, size in enumerate(x.shape[:1:-1]):
        at = (grid[..., axis].reshape(len(x), 1, -1) + 1) / 2 * (size - 1 + 2 * margin) - margin
        at = at.reshape(at.shape + (1,) * (result.ndim - 3))
        result = (result * kernel(np.arange(-6, size + 6) - at)).sum(-1)
    return result.reshape(*x.shape[:2], *grid.shape[1:-1])


def antialiased(x, sizes):
    for size in sizes:
        step = x.shape[2] / size
        weights = tent((np.arange(x.shape[2])[:, None] + 0.5) / step - np.arange(size) - 0.5)
        x = np.moveaxis(x, 2, -1) @ (weights / weights.sum(0))
    return x


def affine_grid(theta):
    points = [[(x, y, 1) for x in (-2 / 3, 0, 2 / 3)] for y in (-0.5, 0.5)]
    return np.einsum("hwk,njk->nhwj", points, theta)


def unpooled(x):
    maxima = windows(x, 2, 2).max((4, 5)).repeat(2, 2).repeat(2, 3)
    return np.where(x == maxima, x, 0)


def bags(weight, factors):
    indices, offsets = [1, 0, 2, 2, 1], np.array([0, 0, 2])
    pooled = [
        F.embedding_bag(np.array(indices), weight, offsets, mode="sum", per_sample_weights=factors),
        F.embedding_bag(np.array(indices), weight, offsets, mode="max"),
        F.embedding_bag(np.array(indices), weight, offsets, padding_idx=1),
    ]
    return pooled[0] + 2 * pooled[1] + 3 * pooled[2]


def bags_in_numpy(w, factors):
    first = factors[:2] @ w[[1, 0]] + 2 * w[:2].max(0) + 3 * w[0]
    return np.stack([0 * first, first, factors[2:] @ w[[2, 2, 1]] + 2 * w[1:].max(0) + 3 * w[2]])


def ctc_by_enumeration(x, target):
    """Adds up the probability of every path that collapses to the target."""
    logs = log_softmax(x, -1)
    paths = itertools.product(range(x.shape[1]), repeat=len(x))
    fitting = (p for p in paths if [c for c, _ in itertools.groupby(p) if c] == target)
    return -np.log(sum(np.exp(logs[range(len(x)), path].sum()) for path in fitting))


CASES = {
    "unfold patches": ("2,2,3,4", lambda x: F.unfold(x, 2, 2, 1, 2), lambda x: columns(x, 2, stride=2, pad=1, gap=2)),
    "fold patches": ("2,4,4", lambda x: F.fold(x, 3, 2) + F.fold(x, 3, 2, 2, 1, 2), lambda x: folded(x, (3, 3), 2) + folded(x, (3, 3), 2, stride=2, pad=1, gap=2)),
    "grid_sample": ("2,2,3,2 2,1,3,2", lambda x, g: F.grid_sample(x, g * 0.7) + F.grid_sample(x, g, "nearest", "border"), lambda x, g: sampled(x, g * 0.7, tent) + sampled(x, g, lambda d: abs(d) < 0.5, "edge")),
    "cubic grid_sample": ("1,1,3,3 1,2,1,2", lambda x, g: F.grid_sample(x, g, "bicubic", "reflection", True), lambda x, g: sampled(x, g, cubic, "reflect", 0)),
    "grid_sample of volumes": ("1,1,2,3,2 1,1,2,1,3", lambda x, g: F.grid_sample(x, g, padding_mode="reflection"), lambda x, g: sampled(x, g, tent, "symmetric")),
    "affine_grid": ("2,2,3", lambda theta: F.affine_grid(theta, (2, 1, 2, 3)), affine_grid),
    "antialias": ("1,1,5,4", lambda x: F.interpolate(x, (2, 3), mode="bilinear", antialias=True), lambda x: antialiased(x, (2, 3))),
    "max_unpool": ("1,2,2,4", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), unpooled),
    "adaptive indices": ("1,2,5", lambda x: x.gather(2, F.adaptive_max_pool1d(x, 2, True)[1]) + F.avg_pool1d(x, 3, 2, divisor_override=2), lambda x: np.stack([p.max(-1) + p.sum(-1) / 2 for p in (x[..., :3], x[..., 2:])], -1)),
    "pixel_shuffle": ("1,4,1,2", lambda x: F.pixel_shuffle(x, 2), lambda x: x.reshape(2, 2, 2).transpose(0, 2, 1).reshape(1, 1, 2, 4)),
    "pixel_unshuffle": ("1,2,4", lambda x: F.pixel_unshuffle(x, 2), lambda x: x.reshape(2, 2, 2).transpose(0, 2, 1).reshape(4, 1, 2)),
    "instance_norm": ("2,2,3 2 2", lambda x, w, b: F.instance_norm(x, weight=w, bias=b), lambda x, w, b: normalized(x, 2) * w[:, None] + b[:, None]),
    "embedding_bag": ("3,2 5", bags, bags_in_numpy),
    "bags in rows": ("3,2", lambda w: F.embedding_bag(PICKS, w), lambda w: w[PICKS].mean(1)),
    "ctc_loss": ("4,2,3", lambda x: F.ctc_loss(x.log_softmax(2), np.array([1, 1, 2]), (4, 3), (2, 1)), lambda x: ctc_by_enumeration(x[:, 0], [1, 1]) / 4 + ctc_by_enumeration(x[:3, 1], [2]) / 2),
    "grouped-query attention": ("4,1,2 2,2,2 2,2,1", lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True), lambda q, k, v: attended(q, k.repeat(2, 0), v.repeat(2, 0), True)),
    "max_unpool in 1d and 3d": ("1,1,2,2,2", lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2).flatten(2) + F.max_unpool1d(*F.max_pool1d(x.flatten(2), 8, return_indices=True), 8), lambda x: (2 * x * (x == x.max())).reshape(1, 1, 8)),
}  # fmt: skip
