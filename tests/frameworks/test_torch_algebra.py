"""Special functions, products and linalg: the same expression in Upslope and in PyTorch."""
# ruff: noqa: E501

import numpy as np
import pytest
import torch

import upslope.torch

# In these, `t` is the package, `x` and `y` are [2, 4, 4], `p` is from 0 to 1, and `s` is symmetric
# and positive definite.
EXPRESSIONS = """
(x * 9).lgamma(), (x * 9).digamma(), t.polygamma(2, x * 9), (p * 30).polygamma(7), (p + 2).mvlgamma(3)
(x * 9).erfc(), (p * 2 - 1).erfinv(), t.special.erfcx(x * 5), t.special.ndtr(x), t.special.log_ndtr(x * 20), t.special.ndtri(p**40)
(x * 9).i0(), t.special.i1(x * 9), t.special.i0e(x * 99), t.special.i1e(x * 99), t.special.entr(p), t.special.xlog1py(x, p)
p.arcsin(), p.arccos(), x.arctan(), x.arcsinh(), (1 / p).arccosh(), p.arctanh(), x.arctan2(y), x.hypot(y), x.sinc()
x.exp2(), x.frac(), x.round(decimals=2), (x * 99).round(decimals=-1), p.logit(0.2), x.lerp(y, p), x.lerp(y, 0.7), x.log().nan_to_num(neginf=1).detach()
x.copysign(y), x.copysign(-0.0), x.signbit(), x.fmax(y), x.fmin(y), x.detach().relu().heaviside(y.detach()), (1 / x.relu()).isposinf(), x.sgn(), x.fix()
t.pow(2, x), p.float_power(y), x.ldexp(y), x.logaddexp2(y), x.deg2rad(), t.rsub(x, 2, alpha=3), (x * 1).div_(y, rounding_mode="floor")
t.clamp(x, y, p), t.clamp(x, max=0.5), t.where(x > 0, x, 0), t.where(x > 0, 1, 2.5), x.where(y > 0, p), *t.where(x > 0)
(x * 99).long().bitwise_left_shift(3), t.bitwise_right_shift((x * 99).int(), (p * 5).int()), t.bitwise_left_shift(1, (p * 9).long())
t.addmm(x[0, 0], x[1], y[0]), x.baddbmm(y, p, beta=0.5, alpha=2), x[0].addbmm(y, p), x[0, 0].addmv(y[0], p[0, 0]), x[0].addr(y[0, 0], p[0, 0], beta=0)
x[0].mv(y[0, 0]), x.inner(y), t.tensordot(x, y, 0), t.tensordot(x[0], y[0]), t.tensordot(x, y, ([0, -1], [0, 1])), x.kron(y[0]), x.dist(y, 3)
t.linalg.cross(x[..., :3], y[:1, :, 1:]), x[:, :3].cross(y[:, 1:], 1), t.linalg.vecdot(x, y, dim=1), t.linalg.multi_dot([x[0, 0], y[0], p[1], s[0]])
t.cdist(x, y[0]), t.cdist(x, x, 1), t.cdist(x, y, 0.5), t.cdist(x, y, 0), t.cdist(x, y, float("inf")), t.cdist(x.reshape(32, 1), y.reshape(32, 1))
t.einsum("...ii -> ...i", x), t.einsum("b i j, ...jk", [x, y]), t.einsum(x, [0, 1, 2], y, [..., 2], [1, ...])
[f(n, periodic, dtype=t.float64) for f in (t.hann_window, t.hamming_window, t.blackman_window, t.bartlett_window, t.kaiser_window) for n in (0, 1, 6) for periodic in (False, True)]
[t.linalg.norm(x, o, (2, 0), True) for o in (None, "fro", "nuc", 1, -1, 2, -2, float("inf"), -float("inf"))]
t.linalg.norm(x), t.linalg.norm(x[0], 1), t.linalg.norm(x, dim=-1), t.linalg.norm(x[0, 0], 3), t.linalg.vector_norm(x, -1, (0, 1)), t.linalg.matrix_norm(x)
t.linalg.solve(x, y[:, 0]), t.linalg.solve(x[0], y, left=False), x.inverse(), *t.linalg.inv_ex(x), *t.linalg.solve_ex(x, y[0, 0])
t.linalg.solve_triangular(x, y[0], upper=False), t.linalg.solve_triangular(x[0], y, upper=True, left=False, unitriangular=True)
t.linalg.cholesky(s), *t.linalg.cholesky_ex(s + x.tril(-1).detach(), upper=True), x.cholesky_solve(s.tril()), t.linalg.cholesky(s).cholesky_inverse()
*t.linalg.lu(x), *t.linalg.lu_factor_ex(x), *t.lu_unpack(*x[0].lu()), t.linalg.lu_solve(*t.linalg.lu_factor(x), y[0]), t.linalg.lu_solve(*t.linalg.lu_factor(x[0]), y, left=False)
(x.relu().nextafter(y) - x.relu()).detach() * 1e300,
x.det(), x.slogdet().sign.detach(), x.slogdet().logabsdet, s.logdet(), x.matrix_power(-3), x.matrix_power(0).detach(), x.matrix_power(6), (x * 3).matrix_exp()
*t.linalg.qr(x), *t.linalg.qr(x[..., :2]), *t.linalg.qr(x[:, :2], "complete"), *t.linalg.qr(x.detach(), "r")
[part**2 for part in (*t.linalg.eigh(x), *t.linalg.eigh(x, "U"), *t.linalg.svd(x[..., :3], False), *x[:, :3].svd())]
t.linalg.eigvalsh(x), t.linalg.svdvals(x), t.linalg.cond(x), t.linalg.cond(x.detach(), "fro"), t.linalg.matrix_rank(x, atol=1.0), t.linalg.matrix_rank(s, rtol=0.3, hermitian=True)
t.linalg.pinv(x[:, :3]), x[..., :3].pinverse(), t.linalg.pinv(s, hermitian=True), t.linalg.pinv(x.detach(), 0.3)
[part for driver in (None, "gels", "gelsd") for part in t.linalg.lstsq(x[..., :2].detach(), y.detach(), driver=driver)] + [t.linalg.lstsq(x[:, :3], y[:, :3, 0]).solution]
"""


def results_in(package, expression):
    rng = np.random.default_rng(0)
    arrays = [*rng.standard_normal((2, 2, 4, 4)), rng.uniform(size=(2, 4, 4))]
    x, y, p = leaves = [package.tensor(array, requires_grad=True) for array in arrays]
    names = {"t": package, "x": x, "y": y, "p": p, "s": p @ p.mT + package.eye(4)}
    for result in eval(f"({expression})", names):
        yield result.detach().numpy()
        if result.requires_grad:
            weights = package.tensor(np.random.default_rng(1).uniform(size=tuple(result.shape)))
            found = package.autograd.grad(result, leaves, weights, True, allow_unused=True)
            yield np.stack([np.zeros((2, 4, 4)) if g is None else (g + 0).numpy() for g in found])


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_values_and_gradients(expression):
    ours, theirs = (list(results_in(package, expression)) for package in (upslope.torch, torch))
    for place, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), place
        np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-10, err_msg=str(place))
