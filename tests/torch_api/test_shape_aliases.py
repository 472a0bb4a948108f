"""The other spellings of shapes and statistics give what NumPy's functions of those names do."""

import itertools

import numpy as np
import pytest

import upslope.torch as torch

X = np.random.default_rng(0).standard_normal((4, 6))
GAPS = np.where(X > 1, np.nan, X)


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: (m.hstack([x, x]), m.vstack([x, x[0]]), m.dstack([x[0], x[1]])),
        lambda m, x: (m.column_stack([x, x[:, 0]]), m.atleast_3d(x[0, 0]), *m.atleast_2d(x[0], x)),
        lambda m, x: (*m.hsplit(x, 3), *m.vsplit(x, [1]), *m.dsplit(x[None], 2)),
        lambda m, x: (m.fliplr(x), m.flipud(x), *(m.rot90(x, k) for k in range(4))),
        lambda m, x: (m.ravel(x.T), m.moveaxis(x[None], (0, 1), (2, 0)), m.diagflat(x[:2, :2], 1)),
        lambda m, x: (m.trace(x), m.argwhere(x > 0), m.count_nonzero(x > 0, 1)),
        lambda m, x: (m.take(x, x.argsort()), *m.unravel_index(x.argsort() * 4, (2, 3, 4))),
        lambda m, x: (m.nansum(x, 0), m.nanmean(x, 1), m.cov(x), m.corrcoef(x)),
        lambda m, x: (m.trapezoid(x, x[0]), m.trapezoid(x, dx=2), m.trapezoid(x, x * x)),
    ],
)
@pytest.mark.parametrize("array", [X, GAPS])
def test_as_numpy(call, array):
    for ours, expected in zip(call(torch, torch.tensor(array)), call(np, array), strict=True):
        np.testing.assert_allclose(ours.numpy(), expected, strict=True)


def test_choices():
    x, values = torch.tensor([5, 3, 8, 1]), [5, 3, 8, 1]
    for ours, expected in [
        (torch.combinations(x, 3), itertools.combinations(values, 3)),
        (torch.combinations(x, 2, True), itertools.combinations_with_replacement(values, 2)),
        (torch.cartesian_prod(x, x[:2]), itertools.product(values, values[:2])),
        (torch.tril_indices(3, 4, 1), np.tril_indices(3, 1, 4)),
        (torch.triu_indices(3, 4, 1), np.triu_indices(3, 1, 4)),
        (torch.block_diag(x[:2], x[2:, None]), [[5, 3, 0], [0, 0, 8], [0, 0, 1]]),
    ]:
        assert ours.tolist() == [list(row) for row in expected]
    assert torch.broadcast_shapes((2, 1), 3, ()) == (2, 3)


@pytest.mark.parametrize(("shape", "wrap"), [((7, 2), True), ((7, 2), False), ((2, 2, 2), False)])
def test_fill_diagonal(shape, wrap):
    np.fill_diagonal(expected := np.zeros(shape), 3, wrap)
    assert torch.zeros(shape).fill_diagonal_(3, wrap).tolist() == expected.tolist()


def test_copies_with_a_part_replaced():
    x, pair, at = torch.ones(2, 2), torch.tensor([2.0, 3]), torch.tensor([1, 1])
    assert x.select_scatter(pair, 1, 0).tolist() == [[2, 1], [3, 1]]
    assert x.slice_scatter(pair[None], start=1).tolist() == [[1, 1], [2, 3]]
    assert x.diagonal_scatter(pair).tolist() == [[2, 1], [1, 3]]
    assert x.put_(at, pair, accumulate=True).tolist() == [[1, 6], [1, 1]]
    assert x.index_reduce_(1, at, pair.expand(2, 2), "prod").tolist() == [[1, 36], [1, 6]]


def test_renorm_shortens_only_the_long_slices():
    x = torch.tensor([[3.0, 0.3], [4, 0.4]])
    np.testing.assert_allclose(x.renorm_(2, 1, 1), [[0.6, 0.3], [0.8, 0.4]], rtol=1e-6)


def test_pairs_of_statistics():
    x = torch.tensor(X)
    np.testing.assert_allclose(torch.var_mean(x, 1, False), [X.var(1), X.mean(1)])
    np.testing.assert_allclose(torch.std_mean(x, True), [X.std(ddof=1), X.mean()])
    assert x.aminmax(dim=0).max.tolist() == X.max(0).tolist()
