"""PyTorch's other names for arithmetic and linear algebra, and its one-line formulas."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import upslope as up
from upslope import Tensor, _mismatch, linalg
from upslope.torch import _lu, special
from upslope.torch._extend import method
from upslope.torch._keywords import takes_out
from upslope.torch._types import result_type
from upslope.torch.linalg import multi_dot
from upslope.torch.linalg import vander as rising_powers

_ALIASES = {
    "absolute": "abs",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "clip": "clamp",
    "divide": "div",
    "fix": "trunc",
    "ger": "outer",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "ne",
    "sgn": "sign",
    "subtract": "sub",
    "true_divide": "div",
}
# PyTorch has these methods that write in place as functions too.
_WRITES = """abs acos acosh addmv arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh
ceil clamp clamp_max clamp_min clip cos cosh deg2rad erf erfc exp exp2 expm1 fill fix floor frac i0
ldexp log log10 log1p log2 logit nan_to_num neg negative rad2deg reciprocal relu round rsqrt sigmoid
sin sinc sinh sqrt square tan tanh trunc xlogy zero"""

__all__ = [
    "chain_matmul",
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "deg2rad",
    "det",
    "dist",
    "float_power",
    "inverse",
    "ldexp",
    "logaddexp2",
    "logdet",
    "lu",
    "lu_solve",
    "lu_unpack",
    "matrix_exp",
    "matrix_power",
    "mvlgamma",
    "nextafter",
    "pca_lowrank",
    "pinverse",
    "positive",
    "qr",
    "rad2deg",
    "rsub",
    "slogdet",
    "svd",
    "svd_lowrank",
    "triangular_solve",
    "vander",
    "vdot",
]  # fmt: skip


def _with_write(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Makes the function a method, and adds the method that writes its result into the tensor."""

    def write(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = function(input.clone(), *args, **kwargs)  # backward may need the old values
        if result.dtype.is_floating_point and not input.dtype.is_floating_point:
            raise up.Error(f"{write.__name__}: a tensor of {input.dtype} cannot hold the result")
        return input.copy_(result)

    write.__name__, write.__doc__ = f"{function.__name__}_", f"`{function.__name__}` in place."
    method(write)
    return method(function)


@_with_write
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return input * (math.pi / 180)


@_with_write
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return input * (180 / math.pi)


@_with_write
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    is_whole = input.dtype.is_floating_point and not other.dtype.is_floating_point
    if not is_whole:
        return input * up.exp2(other)
    # The power alone may overflow where the product does not.
    wide = up.float64 if input.dtype == up.float64 else up.float32
    half = other // 2
    return (input * half.to(wide).exp2() * (other - half).to(wide).exp2()).to(input.dtype)


@_with_write
def float_power(input: Tensor | float, exponent: Tensor | float) -> Tensor:
    """`pow` in float64."""
    base, power = (x.double() if isinstance(x, Tensor) else x for x in (input, exponent))
    return up.pow(base, power)


@_with_write
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The same as `special.multigammaln`."""
    return special.multigammaln(input, p)


@_with_write
def polygamma(input: Tensor, n: int) -> Tensor:
    """Derivative number `n` of `digamma`, at each element."""
    return up.polygamma(n, input)


@method
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow on the way."""
    return up.logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


@_with_write
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The floating number next to each element, in the direction of `other`."""
    dtype = result_type(input, other)
    if not dtype.is_floating_point:
        raise up.Error(f"nextafter: needs floats, not {dtype}")
    start, goal = up.broadcast_tensors(input.detach().to(dtype), other.detach().to(dtype))
    # A step of just over half a unit in the last place rounds to the neighbour. Near underflow it
    # may itself be rounded to a tie, and is then doubled.
    limits = up.finfo(dtype)
    size = (start.abs() * (limits.eps * (1 + limits.eps) / 2)).clamp_min(limits.tiny * limits.eps)
    step = size.where(goal > start, -size)
    moved = up.where(start + step == start, start + 2 * step, start + step)
    moved = up.where(start.isinf(), start.clamp(limits.min, limits.max), moved)
    result = moved.where((start != goal) & ~goal.isnan(), goal)
    return result - (input.detach() - input).nan_to_num() if input.requires_grad else result


@method
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    return input


def rsub(input: Tensor, other: Tensor | float, *, alpha: float | None = None) -> Tensor:
    """`other - alpha * input`."""
    return up.sub(other, input, alpha=alpha)


@method
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return linalg.vector_norm(input - other, p)


@method
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, since no tensor is complex."""
    return up.dot(input, other)


def chain_matmul(*matrices: Tensor) -> Tensor:
    """The product of a chain of matrices, in the cheapest order."""
    return matrices[0].clone() if len(matrices) == 1 else multi_dot(matrices)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """`linalg.vander`, by default with the highest power first."""
    return rising_powers(x, N=N) if increasing else rising_powers(x, N=N).flip(-1)


det, inverse, slogdet = linalg.det, linalg.inv, linalg.slogdet
matrix_exp, matrix_power = linalg.matrix_exp, linalg.matrix_power


@method
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each matrix's determinant, which is NaN if that is negative."""
    sign, size = linalg.slogdet(input)
    return up.where(sign < 0, math.nan, size)


@method
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with `rcond` as its `rtol`."""
    return linalg.pinv(input, rtol=rcond)


@method
@takes_out
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The same as `linalg.cholesky`."""
    return linalg.cholesky(input, upper=upper)


@method
@takes_out
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The solution of `A @ X = input`, where `input2` is the Cholesky factor of A."""
    lower = input2.mT if upper else input2
    halfway = linalg.solve_triangular(lower, input, upper=False)
    return linalg.solve_triangular(lower.mT, halfway, upper=True)


@method
@takes_out
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of each matrix whose Cholesky factor is given."""
    return cholesky_solve(linalg.matrix_power(input, 0), input, upper)


class _TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@method
@takes_out
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> _TriangularSolution:
    """`linalg.solve_triangular` of A, or of its transpose, and a copy of A."""
    solution = linalg.solve_triangular(
        A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return _TriangularSolution(solution, A.expand(*solution.shape[:-2], -1, -1).clone())


@method
@takes_out
def qr(input: Tensor, some: bool = True) -> linalg.QR:
    """`linalg.qr`, which is 'reduced' if `some`, and otherwise 'complete'."""
    return linalg.QR(*linalg.qr(input, "reduced" if some else "complete"))


lu_unpack = _lu.lu_unpack


@method
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor`, or with `get_infos` `linalg.lu_factor_ex`."""
    return _lu.lu_factor_ex(A, pivot=pivot)[: 3 if get_infos else 2]


@method
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand sides first."""
    return _lu.lu_solve(LU_data, LU_pivots, b)


class _SVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


@method
@takes_out
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> _SVD:
    """`linalg.svd`, with V in place of Vh. Without `compute_uv`, U and V are zeros."""
    if not compute_uv:
        left, right = (input.new_zeros((*input.shape[:-2], n, n)) for n in input.shape[-2:])
        return _SVD(left, linalg.svdvals(input), right)
    left, values, right = linalg.svd(input, not some)
    return _SVD(left, values, right.mT)


def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> _SVD:
    """The first `q` singular values and vectors of `A - M`. They are exact, for any `niter`."""
    left, values, right = svd(A if M is None else A - M)
    return _SVD(*(each[..., : 6 if q is None else q] for each in (left, values, right)))


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> _SVD:
    """`svd_lowrank`, with `center` of the rows less their mean."""
    return svd_lowrank(A, q, niter, A.mean(-2, keepdim=True) if center else None)


def _adapt(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Retries a refused call that has one of PyTorch's other forms."""
    name = operator.__name__
    if name.rstrip("_") in ("addbmm", "addmm", "addmv", "addr", "baddbmm") and len(args) == 5:
        # The older x.addmm(beta, alpha, a, b), and addmm(beta, x, alpha, a, b).
        input, beta = args[:2] if isinstance(args[0], Tensor) else args[1::-1]
        return operator(input, *args[3:], beta=beta, alpha=args[2], **kwargs)
    if name in ("svd", "svdvals") and "driver" in kwargs:  # it chooses among CUDA's routines
        return operator(*args, **{key: kwargs[key] for key in kwargs.keys() - {"driver"}})
    if operator.__module__ == "upslope.linalg" and "input" in kwargs:
        return operator(kwargs["input"], *args, **{k: kwargs[k] for k in kwargs.keys() - {"input"}})
    return NotImplemented


_mismatch.adapters.append(_adapt)
for _name in ("det", "inverse", "matrix_exp", "matrix_power", "slogdet"):
    setattr(Tensor, _name, globals()[_name])
for _name, _original in _ALIASES.items():
    globals()[_name] = getattr(up, _original)
    for _suffix in ("", "_"):
        if hasattr(Tensor, _original + _suffix):
            setattr(Tensor, _name + _suffix, getattr(Tensor, _original + _suffix))
    __all__.append(_name)
for _name in _WRITES.split():
    globals()[f"{_name}_"] = getattr(Tensor, f"{_name}_")
    __all__.append(f"{_name}_")
