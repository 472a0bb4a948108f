"""Factorizations beyond one panel, degenerate matrices, and what cannot be exported."""

import numpy as np
import pytest

import upslope as up
from jit_support import check_jit
from operator_cases.algebra import definite, distances
from support import assert_close
from upslope import linalg as L

SHAPES = [(1, 1), (2, 5, 3), (3, 7), (70, 70), (2, 90, 41), (0, 3, 3), (4, 0)]


def close(actual, expected):
    assert_close(actual.detach().numpy(), expected, 1e-10)


@pytest.mark.parametrize("batch", [(), (2, 1), (0,)])
@pytest.mark.parametrize("side", [0, 1, 33, 101])
def test_direct_methods_match_numpy(batch, side, rng):
    a, b = rng.standard_normal((*batch, side, side)), rng.standard_normal((3, side, 2))
    b = b[:1] if batch == (0,) else b
    close(L.solve(a, b), np.linalg.solve(a, b))
    close(L.solve(a, b.swapaxes(1, 2), left=False), b.swapaxes(1, 2) @ np.linalg.inv(a))
    close(L.cholesky(np.triu(definite(a)), upper=True).mT, np.linalg.cholesky(definite(a)))
    for actual, expected in zip(L.slogdet(a), np.linalg.slogdet(a), strict=True):
        close(actual, expected)


def test_the_gradient_of_a_blocked_solve(rng):
    a, b = (up.tensor(rng.standard_normal(s), requires_grad=True) for s in [(50, 50), (50,)])
    x = L.solve(a, b)
    x.sum().backward()
    of_b = np.linalg.solve(a.detach().numpy().T, np.ones(50))
    close(b.grad, of_b)
    close(a.grad, -np.outer(of_b, x.detach().numpy()))


@pytest.mark.parametrize("mode", ["reduced", "complete"])
@pytest.mark.parametrize("shape", SHAPES)
def test_qr_matches_numpy(shape, mode, rng):
    a = rng.standard_normal(shape)
    for actual, expected in zip(L.qr(a, mode), np.linalg.qr(a, mode), strict=True):
        close(actual, expected)


def degenerate_matrices(rng):
    low_rank = rng.standard_normal((9, 2)) @ rng.standard_normal((2, 9))
    graded = rng.standard_normal((6, 6)) * np.geomspace(1, 1e-30, 6)
    return [np.zeros((3, 3)), np.eye(4), np.ones((5, 5)), np.eye(5, k=1), low_rank, graded]


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_svd_and_eigh_rebuild_the_matrix(scale, rng):
    for a in [*map(rng.standard_normal, SHAPES), *degenerate_matrices(rng)]:
        u, s, vh = L.svd(a * scale)
        side = s.shape[-1]
        close(L.svdvals(a * scale) / scale, np.linalg.svd(a, compute_uv=False))
        close(u[..., :side] * (s / scale)[..., None, :] @ vh[..., :side, :], a)
        symmetric = a[..., :side, :side] + a[..., :side, :side].swapaxes(-1, -2)
        values, v = L.eigh(np.tril(symmetric) * scale)
        close(L.eigvalsh(np.triu(symmetric), "U"), np.linalg.eigvalsh(symmetric))
        close(v * (values / scale)[..., None, :] @ v.mT, symmetric)
        for each in (u, vh, v):
            close(each @ each.mT, np.broadcast_to(np.eye(each.shape[-1]), each.shape))


ITERATIVE = {
    "eigh": lambda x: L.eigh(x @ x.mT),
    "eigvalsh": lambda x: L.eigvalsh(x.mT @ x),
    "svd": lambda x: (*L.svd(x, False), *L.svd(x.mT, False)),
    "svdvals": lambda x: L.matrix_norm(x, "nuc") * L.matrix_norm(x, -2),
    "pinv": lambda x: (L.pinv(x), L.pinv(x.mT[..., :1] * x[..., :1, :2], rtol=1e-8)),
}


@pytest.mark.parametrize("name", ITERATIVE)
def test_iterative_methods_have_gradients_and_no_export(name, rng, tmp_path):
    function, a = ITERATIVE[name], rng.standard_normal((2, 2, 3))
    for check in (up.gradcheck, up.gradgradcheck):
        assert check(function, up.tensor(a, requires_grad=True))
    check_jit(function, [a])
    with pytest.raises(up.Error, match=f"{name}: cannot be exported"):
        up.export(function, [up.tensor(a)], tmp_path / "m.om")


def test_least_squares(rng):
    a, b = rng.standard_normal((6, 3)), rng.standard_normal((6, 2))
    results = L.lstsq(up.tensor(a), up.tensor(b), driver="gelsd")
    for actual, expected in zip(results, np.linalg.lstsq(a, b, None), strict=True):
        close(actual, expected)
    a[:, 2] = a[:, 0]
    solution, _, rank, _ = L.lstsq(up.tensor(a), up.tensor(b[:, 0]))
    close(solution, np.linalg.lstsq(a, b[:, 0], None)[0])
    assert rank.item() == 2


@pytest.mark.parametrize(
    ("a", "cofactors"),
    [
        ([[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        ([[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[-3, 6, -3], [6, -12, 6], [-3, 6, -3]]),
        ([[0]], [[1]]),
    ],
)
def test_the_gradient_of_a_zero_determinant(a, cofactors):
    x = up.tensor(a, up.float32, requires_grad=True)
    L.det(x).backward()
    assert_close(x.grad.numpy(), cofactors)


def test_unusable_matrices_raise():
    ones = up.ones(2, 2)
    for function in (L.inv, lambda a: L.solve(a, a)):
        with pytest.raises(L.LinAlgError, match="singular, since its pivot 2 is 0"):
            function(ones)
    with pytest.raises(L.LinAlgError, match="leading minor of order 40"):
        L.cholesky(up.eye(50) * (39 - up.arange(50)))
    fast = up.jit(L.cholesky)
    assert fast(up.eye(2)).tolist() == [[1, 0], [0, 1]]
    with pytest.raises(up.Error, match="not positive definite"):
        fast(-ones)
    assert [part.item() for part in L.slogdet(ones)] == [0, -np.inf]
    assert L.inv(ones.to("meta")).shape == (2, 2)
    assert L.svdvals(ones * np.inf).isnan().all()
    with pytest.raises(up.Error, match=r"the matrices \[2, 3\] are not square"):
        L.inv(up.ones(2, 3))


def test_an_export_may_have_a_dynamic_batch_but_not_side(rng, tmp_path):
    path, a = tmp_path / "m.om", rng.standard_normal((4, 5, 5))
    up.export(lambda a: L.inv(a), [up.tensor(a[:2])], path, dynamic_axes={"a": [0]})
    assert_close(up.Model(path).run({"a": a})[0], np.linalg.inv(a), 1e-10)
    with pytest.raises(up.Error, match="only batch axes may be dynamic"):
        up.export(lambda a: L.inv(a), [up.tensor(a)], path, dynamic_axes={"a": [1, 2]})


def test_matrix_exp_squares_each_matrix_as_it_needs():
    angles = np.array([0, 0.5, 300])[:, None, None]
    turn = np.array([[0, -1], [1, 0]])
    close(L.matrix_exp(angles * turn), np.cos(angles) * np.eye(2) + np.sin(angles) * turn)


@pytest.mark.parametrize("rows", [3, 30])
@pytest.mark.parametrize("p", [0, 0.5, 1, 2, np.inf])
def test_cdist_of_points_with_themselves(rows, p, rng):
    a = rng.standard_normal((rows, 4)) + 1e4
    x = up.tensor(a, requires_grad=True)
    result = up.cdist(x, x, p)
    assert_close(result.detach().numpy(), distances(a, a, p), 1e-7)
    assert up.autograd.grad(result.sum(), x)[0].isfinite().all()


def test_a_beta_of_0_hides_the_input():
    x = up.full((1, 1), np.nan)
    assert x.addmm_(up.ones(1, 2), up.ones(2, 1), beta=0, alpha=3).item() == 6
    with pytest.raises(up.Error, match="does not broadcast"):
        up.addmm(up.ones(2, 1), x, x)


def test_einsum_with_lists_of_axes(rng):
    a, b = rng.standard_normal((2, 3, 4)), rng.standard_normal((4, 3))
    for axes in [([0, 1, 30], [30, 1]), ([..., 1], [1, 2], [2, ...])]:
        actual = up.einsum(up.tensor(a), axes[0], up.tensor(b), *axes[1:])
        close(actual, np.einsum(a, axes[0], b, *axes[1:]))
