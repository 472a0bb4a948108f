"""Operators that pick, place, scan and rank elements."""
# ruff: noqa: E501

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import upslope as up
from operator_cases.basic import MASK, PICKS, assigned, scattered

ROWS = np.array([2, 0])


def through_a_diagonal(x, y):
    x = x * 1
    x[:, 1:].diagonal().mul_(y)
    return x


def distinct(x):
    values, inverse, counts = up.cat([x, x[:2]]).unique(return_inverse=True, return_counts=True)
    return (values * counts)[inverse] + x.repeat_interleave(2).unique_consecutive()[0]


def counted(x):
    classes = (x > 0).long()
    return x * classes.bincount(minlength=2)[classes] + x.histc(4, -2, 2) + classes.bincount(x, 2)[0].to(x.dtype)  # fmt: skip


CASES = {
    "diagonal": ("3,2,4", lambda x: x.diagonal(1, 0, 2) * x[0].diag(2)[:, None], lambda x: x.diagonal(1, 0, 2) * x[0].diagonal(2)[:, None]),
    "write to a diagonal": ("2,4 2", through_a_diagonal, lambda x, y: assigned(x, ([0, 1], [1, 2]), x.diagonal(1) * y)),
    "diag_embed": ("2,2", lambda x: x.diag_embed(1, 2, 0) + x[0].diag(1)[:, None], lambda x: np.stack([np.diag(row, -1) + np.diag(x[0], 1) for row in x], 1)),
    "windows of an axis": ("5,2", lambda x: x.unfold(0, 3, 2) * x.as_strided((2, 3), (1, 2), 1), lambda x: sliding_window_view(x, 3, 0)[::2] * x.ravel()[[[1, 3, 5], [2, 4, 6]]]),
    "roll and tile": ("2,3", lambda x: x.roll((1, -4), (0, 1)).tile(2).roll(5), lambda x: np.roll(np.tile(np.roll(x, (1, -4), (0, 1)), 2), 5)),
    "meshgrid": ("2 3", lambda x, y: up.sub(*up.meshgrid(x, y, indexing="xy")) * up.broadcast_tensors(x, y[:, None])[0], lambda x, y: np.subtract(*np.meshgrid(x, y)) * x),
    "tensor_split and diff": ("5,2", lambda x: x.tensor_split(3)[1] * x.diff(2, 0, append=x[:1]).tensor_split([2])[1], lambda x: x[2:4] * np.diff(x, 2, 0, append=x[:1])[2:]),
    "masked_select": ("2,3", lambda x: x.masked_select(x > 0), lambda x: x[x > 0]),
    "masked_scatter": ("2,3 4", lambda x, y: x.masked_scatter(MASK, y).masked_scatter_(MASK[:, :1], y * y), lambda x, y: assigned(assigned(x, MASK, y[:3]), 0, y[:3] ** 2)),
    "index_copy": ("2,3 2,2 _", lambda x, y, v: x.index_copy(1, ROWS, y).index_fill_(1, ROWS[1:], v), lambda x, y, v: assigned(assigned(x, np.s_[:, ROWS], y), np.s_[:, 0], v)),
    "index_put": ("2,3 2,2", lambda x, y: x.index_put((np.array([[0], [1]]), PICKS), y, accumulate=True), lambda x, y: scattered(x, y, np.add)),
    "scatter_reduce": ("2,3 2,2", lambda x, y: sum(x.scatter_reduce(1, PICKS, y, how) for how in ("prod", "amax", "amin")), lambda x, y: sum(scattered(x, y, f) for f in (np.multiply, max, min))),
    "scattered means": ("3 2", lambda x, y: x.scatter_reduce(0, PICKS[1], y, "mean", include_self=False), lambda x, y: assigned(x, 1, y.mean())),
    "take_along_dim": ("2,3", lambda x: x.take_along_dim(ROWS[None], 1), lambda x: x[:, ROWS]),
    "repeat by counts": ("2,2", lambda x: x.repeat_interleave(ROWS + 1, 1), lambda x: x.repeat(ROWS + 1, 1)),
    "cumprod": ("5,2", lambda x: x.cumprod(0)),
    "logcumsumexp": ("2,4", lambda x: x.logcumsumexp(1), lambda x: np.logaddexp.accumulate(x, 1)),
    "cummax": ("5,2", lambda x: x.cummax(0).values * x.cummin(0).indices, lambda x: np.maximum.accumulate(x) * [x[: i + 1].argmin(0) for i in range(5)]),
    "searchsorted": ("5 3", lambda x, y: y * up.bucketize(y, x.sort().values) + x[0] * up.isin(x[:3], x[1:]), lambda x, y: y * np.sort(x).searchsorted(y) + x[0] * np.array([0, 1, 1])),
    "unique": ("3", distinct, lambda x: (x * [2, 2, 1])[[0, 1, 2, 0, 1]] + x[0]),
    "bincount and histc": ("4", counted, lambda x: x * np.bincount(x > 0)[1 * (x > 0)] + np.histogram(x, 4, (-2, 2))[0] + x[x < 0].sum()),
    "median": ("3,5", lambda x: x.median(1).values * x.kthvalue(2).values + x.nanmedian() * x.mode().values, lambda x: np.median(x, 1) * np.sort(x)[:, 1] + np.median(x) * x.min(1)),
    "quantile": ("4,2", lambda x: x.quantile(0.25, 0) * x.nanquantile(0.5, interpolation="higher"), lambda x: np.quantile(x, 0.25, 0) * np.quantile(x, 0.5, method="higher")),
    "index_fill and searchsorted": ("2,3", lambda x: x.index_fill(1, up.tensor([1]), 2.0) * up.searchsorted(x.sort().values, x), lambda x: np.where([0, 1, 0], 2, x) * x.argsort().argsort()),
}  # fmt: skip
