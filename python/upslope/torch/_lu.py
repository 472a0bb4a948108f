"""The LU factorization of square matrices, with pivots as LAPACK gives them.

Pivot i is the row, counted from 1, that was swapped with row i at step i.
"""

from typing import NamedTuple

import upslope as up
from upslope import Tensor, linalg
from upslope._linalg import _try_lu


class Packed(NamedTuple):
    LU: Tensor
    pivots: Tensor


class PackedWithStatus(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class Unpacked(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def _swapped(rows: Tensor, a: Tensor | int, b: Tensor) -> Tensor:
    return up.where(rows == a, b, up.where(rows == b, a, rows))


def _pivots_of(order: Tensor) -> Tensor:
    places = order  # where each row that is still wanted lies, after the swaps so far
    pivots = up.empty_like(order, dtype=up.int32)
    for step in range(order.shape[-1]):
        pivots[..., step] = places[..., step] + 1
        places = _swapped(places, step, places[..., step, None])
    return pivots


def _permutation(pivots: Tensor, dtype: up.DType) -> Tensor:
    """The matrices P for which A = P L U."""
    rows = up.arange(pivots.shape[-1], device=pivots.device)
    order = rows.expand(pivots.shape)
    for step in reversed(range(len(rows))):
        order = _swapped(order, step, pivots[..., step, None] - 1)
    return (rows[:, None] == order[..., None, :]).to(dtype)


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> PackedWithStatus:
    """`lu_factor`, and for each matrix 0 or the number of its first pivot that is 0."""
    if not pivot:
        raise up.Error("lu: Upslope always pivots, so pivot must be True")
    packed, order, info = _try_lu(A)
    if check_errors and info.any():
        raise linalg.LinAlgError(
            f"lu: a matrix is singular, since its pivot {int(info.max())} is 0"
        )
    return PackedWithStatus(packed, _pivots_of(order), info)


def lu_factor(A: Tensor, *, pivot: bool = True) -> Packed:
    """U and, below its diagonal, L in one matrix, and the pivots. A singular matrix raises."""
    return Packed(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Unpacked:
    """`(P, L, U)` from what `lu_factor` gives. Those that are not asked for are empty."""
    nothing = LU_data.new_zeros(0)
    permutation = _permutation(LU_pivots, LU_data.dtype) if unpack_pivots else nothing
    if not unpack_data:
        return Unpacked(permutation, nothing, nothing)
    return Unpacked(permutation, LU_data.tril(-1) + linalg.matrix_power(LU_data, 0), LU_data.triu())


def lu(A: Tensor, *, pivot: bool = True) -> Unpacked:
    """`(P, L, U)` with `A = P @ L @ U`: a permutation, and a lower and an upper triangle."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2])


def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`linalg.solve` from what `lu_factor` gives. With `adjoint`, for the transposed matrix."""
    if not left:
        return lu_solve(LU, pivots, B.mT, adjoint=not adjoint).mT
    permutation, solve = _permutation(pivots, LU.dtype), linalg.solve_triangular
    if adjoint:
        halfway = solve(LU.mT, B, upper=False)
        return permutation @ solve(LU.mT, halfway, upper=True, unitriangular=True)
    return solve(LU, solve(LU, permutation.mT @ B, upper=False, unitriangular=True), upper=True)
