"""Special functions, products and linear algebra."""
# ruff: noqa: E501

import math
from statistics import NormalDist

import numpy as np

import upslope as up
from upslope import linalg as L

lgamma, erfc, ndtri = map(np.vectorize, (math.lgamma, math.erfc, NormalDist().inv_cdf))


def ndtr(x):
    return erfc(-x / 2**0.5) / 2


def digamma(x):
    far = x + 2000
    return (
        np.log(far)
        - 1 / (2 * far)
        - 1 / (12 * far**2)
        - sum(1 / (x + k) for k in range(2000)[::-1])
    )


def trigamma(x):
    far = x + 2000
    return (
        1 / far
        + 1 / (2 * far**2)
        + 1 / (6 * far**3)
        + sum((x + k) ** -2 for k in range(2000)[::-1])
    )


def i1(x):
    return sum((x / 2) ** (2 * k + 1) / float(math.factorial(k) ** 2 * (k + 1)) for k in range(40))


def eye(x):
    size = x.shape[-1]
    return (
        up.eye(size, dtype=x.dtype, device=x.device) if isinstance(x, up.Tensor) else np.eye(size)
    )


def definite(x):
    return x @ x.swapaxes(-1, -2) + eye(x)


def distances(x, y, p):
    return np.linalg.norm(x[..., None, :] - y[..., None, :, :], p, -1)


def exponential(x):
    return sum(np.linalg.matrix_power(x, k) / float(math.factorial(k)) for k in range(30))


CASES = {
    "inverse sines": ("6", lambda x: (x / 3).asin() + (x / 3).acos() ** 2 + x.atan(), lambda x: np.arcsin(x / 3) + np.arccos(x / 3) ** 2 + np.arctan(x)),
    "inverse sinh": ("6", lambda x: x.asinh() + (x + 3.5).acosh() + (x / 3).atanh(), lambda x: np.arcsinh(x) + np.arccosh(x + 3.5) + np.arctanh(x / 3)),
    "polar": ("4,1 4", lambda y, x: y.atan2(x) * y.hypot(x), lambda y, x: np.arctan2(y, x) * np.hypot(y, x)),
    "exp2 and sinc": ("6", lambda x: x.exp2() + x.sinc() + (x / 25).sinc(), lambda x: 2**x + np.sinc(x) + np.sinc(x / 25)),
    "lgamma": ("6", lambda x: x.lgamma() + (x * x * 9).lgamma(), lambda x: lgamma(x) + lgamma(x * x * 9)),
    "digamma": ("+4", lambda x: x.digamma() + up.polygamma(1, x / 4 - 0.75), lambda x: digamma(x) + trigamma(x / 4 - 0.75)),
    "erfc": ("6", lambda x: x.erfc() + up.erfcx(x / 2) + up.ndtr(x) * up.log_ndtr(x), lambda x: erfc(x) + np.exp(x * x / 4) * erfc(x / 2) + ndtr(x) * np.log(ndtr(x))),
    "erfinv": ("6", lambda x: (x / 3).erfinv() + up.ndtri(x / 5 + 0.5), lambda x: ndtri(x / 6 + 0.5) / 2**0.5 + ndtri(x / 5 + 0.5)),
    "bessel": ("6", lambda x: x.i0() + up.i1(x) + up.i0e(7 * x) + up.i1e(7 * x), lambda x: np.i0(x) + i1(x) + (np.i0(7 * x) + i1(7 * x)) * np.exp(-7 * abs(x))),
    "logit and xlog1py": ("3 +3", lambda x, y: (y / 3).logit() + (y / 3).logit(0.3) + up.xlog1py(x, y), lambda x, y: sum(np.log(p / (1 - p)) for p in (y / 3, (y / 3).clip(0.3))) + x * np.log1p(y)),
    "lerp": ("2,3 3 2,3", up.lerp, lambda x, y, w: x + w * (y - x)),
    "digits": ("6", lambda x: x.frac() * x.round(decimals=1), lambda x: np.modf(x)[0] * x.round(1)),
    "signs": ("4 4", lambda x, y: x.copysign(y) * x.signbit() + x.relu().heaviside(y), lambda x, y: np.copysign(x, y) * (x < 0) + np.heaviside(x.clip(0), y)),
    "fmax and nan_to_num": ("6 6", lambda x, y: (z := x.where(x > 0, math.nan)).fmax(y) * z.fmin(y) + z.nan_to_num(2), lambda x, y: np.where(x > 0, x * y + x, y * y + 2)),
    "addmm": ("2 3,4 4,2", lambda x, a, b: x.addmm(a, b) * x.addmm(a, b, beta=2, alpha=0.5), lambda x, a, b: (x + a @ b) * (2 * x + a @ b / 2)),
    "baddbmm": ("2 2,3,2 2,2,2", lambda x, a, b: x.baddbmm(a, b, beta=0) + x.addbmm(a, b), lambda x, a, b: a @ b + x + (a @ b).sum(0)),
    "addmv and addr": ("2 2,3 3", lambda x, a, v: a.addr(x.addmv(a, v, alpha=0.5), v), lambda x, a, v: a + np.outer(x + a @ v / 2, v)),
    "tensordot": ("2,3,4 2,4,3", lambda x, y: up.tensordot(x, y, ([1, 2], [2, 1])) + x[:, 0].inner(y[..., 0]), lambda x, y: np.einsum("aij,bji", x, y) + x[:, 0] @ y[..., 0].T),
    "kron": ("2,2 3", up.kron, np.kron),
    "cross": ("2,3 1,3", up.cross, np.cross),
    "cdist": ("2,2,3 4,3", lambda x, y: sum(up.cdist(x, y, p) for p in (1, 2, 3, math.inf)) + up.cdist(x, y, 2, "use_mm_for_euclid_dist"), lambda x, y: sum(distances(x, y, p) for p in (1, 2, 2, 3, np.inf))),
    "linalg.norm": ("3,4", lambda x: L.norm(x, 1) + L.norm(x, "fro") * L.norm(x, -math.inf) + L.norm(x, 3, 0), lambda x: np.linalg.norm(x, 1) + np.linalg.norm(x) * np.linalg.norm(x, -np.inf) + np.linalg.norm(x, 3, 0)),
    "solve": ("2,3,3 3,2", lambda a, b: L.solve(a + 6 * eye(a).flip(0), b), lambda a, b: np.linalg.solve(a + 6 * eye(a)[::-1], b)),
    "solve_triangular": ("3,3 2,3,3", lambda a, b: L.solve_triangular(a, b, upper=True) + L.solve_triangular(a, b, upper=True, left=False, unitriangular=True), lambda a, b: np.linalg.solve(np.triu(a), b) + b @ np.linalg.inv(np.triu(a, 1) + eye(a))),
    "inv and matrix_power": ("3,3", lambda x: L.inv(definite(x)) + L.matrix_power(x / 2, 3), lambda x: np.linalg.inv(definite(x)) + np.linalg.matrix_power(x / 2, 3)),
    "cholesky": ("2,3,3", lambda x: L.cholesky(definite(x)), lambda x: np.linalg.cholesky(definite(x))),
    "det": ("2,3,3", lambda x: L.det(x / 2) + math.prod(L.slogdet(x + 6 * eye(x).flip(0))), lambda x: np.linalg.det(x / 2) + math.prod(np.linalg.slogdet(x + 6 * eye(x)[::-1]))),
    "qr": ("4,2", lambda x: up.cat([*L.qr(x), L.qr(x.T).R.T]), lambda x: np.vstack([*np.linalg.qr(x), np.linalg.qr(x.T)[1].T])),
    "matrix_exp": ("2,2", L.matrix_exp, exponential),
    "vector and matrix norms": ("3,4 4", lambda a, v: L.vector_norm(a.mv(v), 3) * L.matrix_norm(a), lambda a, v: np.linalg.norm(a @ v, 3) * np.linalg.norm(a)),
    "shifts and infinities": ("4", lambda x: x * (((x > 0).long() + 2 << 2 >> 1) + (x / 0).isposinf() - 2 * (x / 0).isneginf()), lambda x: x * np.where(x > 0, 7, 2)),
    "eigh": ("3,3", lambda x: L.eigh(definite(x)).eigenvectors.square() * L.eigvalsh(definite(x)), lambda x: np.linalg.eigh(definite(x))[1] ** 2 * np.linalg.eigvalsh(definite(x))),
    "svd": ("3,2", lambda x: L.svd(x, False).U.square() * L.svdvals(x) * L.matrix_rank(x), lambda x: np.linalg.svd(x, False)[0] ** 2 * np.linalg.svd(x)[1] * 2),
    "pinv and lstsq": ("3,2 3,2", lambda a, b: L.pinv(a) @ b + L.lstsq(a, b).solution, lambda a, b: 2 * np.linalg.pinv(a) @ b),
}  # fmt: skip
