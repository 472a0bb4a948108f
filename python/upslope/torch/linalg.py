"""`torch.linalg`."""

import math as _math
from collections.abc import Sequence as _Sequence
from functools import cache as _cache
from typing import NamedTuple as _NamedTuple

import upslope as _up
from upslope import Tensor as _Tensor
from upslope import linalg as _linalg
from upslope._linalg import _try_cholesky, _try_solve
from upslope.linalg import *  # noqa: F403
from upslope.torch._keywords import takes_out as _takes_out
from upslope.torch._lu import lu as lu
from upslope.torch._lu import lu_factor as lu_factor
from upslope.torch._lu import lu_factor_ex as lu_factor_ex
from upslope.torch._lu import lu_solve as lu_solve

matmul = _up.matmul


class _Factor(_NamedTuple):
    L: _Tensor
    info: _Tensor


class _Inverse(_NamedTuple):
    inverse: _Tensor
    info: _Tensor


class _Solution(_NamedTuple):
    result: _Tensor
    info: _Tensor


@_takes_out
def cholesky_ex(A: _Tensor, *, upper: bool = False, check_errors: bool = False) -> _Factor:
    """`cholesky`, and for each matrix 0 or the order of its first minor that is not positive."""
    if check_errors:
        _linalg.cholesky(A, upper=upper)
    return _Factor(*_try_cholesky(A, upper))


@_takes_out
def solve_ex(A: _Tensor, B: _Tensor, *, left: bool = True, check_errors: bool = False) -> _Solution:
    """`solve`, and for each matrix 0 or the number of its first pivot that is 0."""
    if check_errors:
        _linalg.solve(A, B, left=left)
    return _Solution(*_try_solve(A, B, left))


@_takes_out
def inv_ex(A: _Tensor, *, check_errors: bool = False) -> _Inverse:
    """`inv`, and for each matrix 0 or the number of its first pivot that is 0."""
    return _Inverse(*solve_ex(A, _linalg.matrix_power(A, 0), check_errors=check_errors))


@_takes_out  # type: ignore[no-redef]
def pinv(
    A: _Tensor,
    rcond: _Tensor | float | None = None,
    hermitian: bool = False,
    *,
    atol: _Tensor | float | None = None,
    rtol: _Tensor | float | None = None,
) -> _Tensor:
    """`upslope.linalg.pinv`, for which `rcond` is an older name of `rtol`."""
    return _linalg.pinv(A, atol=atol, rtol=rcond if rtol is None else rtol, hermitian=hermitian)


@_takes_out  # type: ignore[no-redef]
def matrix_rank(
    A: _Tensor,
    tol: _Tensor | float | None = None,
    hermitian: bool = False,
    *,
    atol: _Tensor | float | None = None,
    rtol: _Tensor | float | None = None,
) -> _Tensor:
    """`upslope.linalg.matrix_rank`, for which `tol` is `atol` with an `rtol` of 0."""
    if tol is not None:
        atol, rtol = tol, 0
    return _linalg.matrix_rank(A, atol=atol, rtol=rtol, hermitian=hermitian)


@_takes_out
def cond(A: _Tensor, p: float | str | None = None) -> _Tensor:
    """The condition number of each matrix in the norm `p`, which by default is 2."""
    if p in (None, 2, -2):
        values = _linalg.svdvals(A)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse, info = inv_ex(A)
    product = _linalg.matrix_norm(A, p) * _linalg.matrix_norm(inverse, p)
    return _up.where(info > 0, _math.inf, product)


@_takes_out
def cross(input: _Tensor, other: _Tensor, *, dim: int = -1) -> _Tensor:
    """`upslope.cross`, by default along the last axis."""
    return _up.cross(input, other, dim)


def diagonal(A: _Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> _Tensor:
    """`upslope.diagonal`, by default of the last two axes."""
    return A.diagonal(offset, dim1, dim2)


@_takes_out
def vecdot(x: _Tensor, y: _Tensor, *, dim: int = -1) -> _Tensor:
    """The dot products of the vectors along an axis."""
    return (x * y).sum(dim)


def vander(x: _Tensor, *, N: int | None = None) -> _Tensor:
    """The powers from 0 to `N - 1` of each element, along a new last axis."""
    return x[..., None] ** _up.arange(x.size(-1) if N is None else N, device=x.device)


@_takes_out
def multi_dot(tensors: _Sequence[_Tensor]) -> _Tensor:
    """The product of a chain of matrices, in the cheapest order. Its ends may be vectors."""
    if len(tensors) < 2 or any(each.ndim != 2 for each in tensors[1:-1]):
        raise _up.Error("multi_dot: needs two or more matrices; only the ends may be vectors")
    first, last = tensors[0], tensors[-1]
    sides = [_math.prod(first.shape[:-1]), *(x.shape[-1] for x in tensors[:-1])]
    sides.append(_math.prod(last.shape[1:]))

    @_cache
    def cheapest(start: int, end: int) -> tuple[int, int]:
        """The cost of the product of tensors[start:end], and where to cut it."""
        ends = sides[start] * sides[end]
        cuts = range(start + 1, end)
        costs = ((cheapest(start, k)[0] + cheapest(k, end)[0] + ends * sides[k], k) for k in cuts)
        return min(costs, default=(0, start))

    def product(start: int, end: int) -> _Tensor:
        cut = cheapest(start, end)[1]
        return tensors[start] if cut == start else product(start, cut) @ product(cut, end)

    return product(0, len(tensors))
