"""Norms, solves and factorizations of matrices.

Each takes a matrix in the last two axes of a tensor, and any axes before those are a batch. 16-bit
floats and integers are computed in float32.
"""

from typing import NamedTuple as _NamedTuple

from upslope._core import Error as _Error
from upslope._core import Tensor as _Tensor
from upslope._linalg import *  # noqa: F403
from upslope._linalg import matrix_rank, pinv, svdvals

__all__ = [  # noqa: F405
    "LinAlgError",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vector_norm",
]


class LinAlgError(_Error):
    """A matrix is singular, or is not positive definite."""


class QR(_NamedTuple):
    """What `qr` returns."""

    Q: _Tensor
    R: _Tensor


class SVD(_NamedTuple):
    """What `svd` returns."""

    U: _Tensor
    S: _Tensor
    Vh: _Tensor


class Eigenpairs(_NamedTuple):
    """What `eigh` returns."""

    eigenvalues: _Tensor
    eigenvectors: _Tensor


class SignAndLog(_NamedTuple):
    """What `slogdet` returns."""

    sign: _Tensor
    logabsdet: _Tensor


class LeastSquares(_NamedTuple):
    """What `lstsq` returns."""

    solution: _Tensor
    residuals: _Tensor
    rank: _Tensor
    singular_values: _Tensor


def lstsq(
    A: _Tensor, B: _Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The smallest X that minimises the norm of `A @ X - B`, which is `pinv(A, rtol=rcond) @ B`.

    It returns `(solution, residuals, rank, singular_values)`. `driver` only chooses which of the
    others are not left empty: `rank` by default and for 'gelsy', `residuals` for 'gels', and all
    for 'gelsd' and 'gelss'. The residuals also need more rows than columns, and full rank.
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise _Error(f"lstsq: the driver {driver!r} is not 'gels', 'gelsy', 'gelsd' or 'gelss'")
    holds_vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    sides = B[..., None] if holds_vectors else B
    if A.ndim < 2 or sides.ndim < 2 or A.shape[-2] != sides.shape[-2]:
        raise _Error(f"lstsq: the shapes {list(A.shape)} and {list(B.shape)} do not fit A @ X = B")
    rtol = None if rcond is None or rcond < 0 else rcond
    solution, rank = pinv(A, rtol=rtol) @ sides, matrix_rank(A, rtol=rtol)
    residuals = nothing = solution.new_zeros(0)
    rows, columns = A.shape[-2:]
    if driver not in (None, "gelsy") and rows > columns and (rank == columns).all():
        residuals = (A @ solution - sides).square().sum(-2)
    return LeastSquares(
        solution[..., 0] if holds_vectors else solution,
        residuals,
        rank.new_zeros(0) if driver == "gels" else rank,
        svdvals(A) if driver in ("gelsd", "gelss") else nothing,
    )
