"""The names for arithmetic and linear algebra that only `upslope.torch` has."""

import math

import numpy as np
import pytest

from upslope import torch

A = [[4.0, 2.0], [2.0, 5.0]]
INVERSE = np.linalg.inv(A)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda a: a.clone().clip_(3).true_divide_(2).greater(2), [[0, 0], [0, 1]]),
        (lambda a: torch.relu_(a - 3), [[1, 0], [0, 2]]),
        (lambda a: a.rad2deg().deg2rad_(), A),
        (lambda a: (a * 2.0**-100).ldexp(torch.tensor(200)), np.multiply(A, 2.0**100)),
        (lambda a: a.logaddexp2(a), np.add(A, 1)),
        (lambda a: a.dist(a - 1, 1), 4),
        (lambda a: a.logdet() + a.det(), math.log(16) + 16),
        (lambda a: a.cholesky(upper=True).cholesky_inverse(upper=True), INVERSE),
        (lambda a: torch.linalg.inv_ex(a).inverse + a.pinverse(), 2 * INVERSE),
        (lambda a: (d := a.svd()).U * d.S @ d.V.mT, A),
        (lambda a: torch.linalg.multi_dot([a[0], a, a.inverse(), a[1]]), 18),
        (lambda a: torch.linalg.cholesky_ex(torch.stack([a, a - 3.5, -a])).info, [0, 2, 1]),
        (lambda a: torch.linalg.matrix_rank(a, 3.0), 1),
        (lambda a: torch.linalg.cond(a, 1), np.linalg.cond(A, 1)),
        (lambda a: torch.special.entr(a[0] - 4), [0, -math.inf]),
        (lambda a: a[0, 1].mvlgamma(2), math.log(math.pi / 2)),
        (lambda a: (f := torch.linalg.lu(a.flip(0))).P @ f.L @ f.U, A[::-1]),
        (lambda a: a.lu_solve(*torch.lu(a.flip(0))), INVERSE @ A[::-1]),
        (lambda a: a.clone().addmm_(3, -2, a, torch.eye(2)), A),
        (lambda a: torch.linalg.norm(input=a, ord=1, axis=0), [6, 7]),
        (lambda a: torch.linalg.svdvals(a, driver=None).prod(), 16),
        (lambda _: torch.hamming_window(5), np.hamming(6)[:5]),
        (lambda _: torch.kaiser_window(4, False, 3), np.kaiser(4, 3)),
    ],
)
def test_values(call, expected):
    np.testing.assert_allclose(call(torch.tensor(A)).numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize("goal", [-math.inf, 0, 3, math.nan])
def test_nextafter_of_every_float16(goal):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        expected = np.nextafter(x, np.float16(goal))
    np.testing.assert_array_equal(torch.tensor(x).nextafter(torch.tensor(goal)).numpy(), expected)


def test_lu_has_gradients():
    a = torch.tensor([[1.0, 2, 0], [3, 1, 1], [0, 5, 2]], torch.float64, requires_grad=True)
    assert torch.gradgradcheck(lambda a: torch.linalg.lu_factor(a).LU, a)
    assert torch.gradcheck(lambda a: torch.linalg.lu_factor(a).LU, a)


def test_a_write_refuses_to_truncate():
    with pytest.raises(torch.Error, match="cannot hold the result"):
        torch.tensor([90]).deg2rad_()
