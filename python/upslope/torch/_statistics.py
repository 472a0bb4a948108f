"""PyTorch's statistics that are a line or two of Upslope's reductions."""

import math
from typing import Any, NamedTuple

import upslope as up
from upslope._core import DType, Error, Tensor
from upslope.torch._extend import method
from upslope.torch._keywords import takes_out
from upslope.torch._shape_aliases import Axes, atleast_2d

__all__ = [
    "aminmax",
    "corrcoef",
    "count_nonzero",
    "cov",
    "cumulative_trapezoid",
    "gradient",
    "histogram",
    "msort",
    "nanmean",
    "nansum",
    "renorm",
    "std_mean",
    "trapezoid",
    "trapz",
    "var_mean",
]


class Bounds(NamedTuple):
    """What `aminmax` returns."""

    min: Tensor
    max: Tensor


@method
@takes_out
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Bounds:
    """`amin` and `amax`, as `(min, max)`."""
    return Bounds(input.amin(dim, keepdim), input.amax(dim, keepdim))


@method
def count_nonzero(input: Tensor, dim: Axes | None = None) -> Tensor:
    """How many elements are not 0, along some axes or in all."""
    return input.bool().sum(dim)


@method
def msort(input: Tensor) -> Tensor:
    """The elements in order along axis 0."""
    return input.sort(0)[0]


@method
def nansum(
    input: Tensor, dim: Axes | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """As `sum`, but NaN is left out."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@method
def nanmean(
    input: Tensor, dim: Axes | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """As `mean`, but NaN is left out."""
    dtype = dtype or input.dtype
    if not dtype.is_floating_point:
        raise Error(f"nanmean: needs floats, not {dtype}; use mean")
    total = nansum(input, dim, keepdim, dtype=dtype if dtype == up.float64 else up.float32)
    return (total / (input == input).sum(dim, keepdim)).to(dtype)


@method
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales each slice along an axis down, if its `p`-norm is above `maxnorm`."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise Error("renorm: needs at least two axes, a p above 0, and a maxnorm of at least 0")
    slices = input.movedim(dim, 0)
    norms = slices.norm(p, range(1, input.ndim), keepdim=True)
    is_long = norms > maxnorm
    factors = up.where(is_long, maxnorm / (up.where(is_long, norms, 1) + 1e-7), 1)
    return (slices * factors).movedim(0, dim)


@method
def renorm_(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """`renorm` in place."""
    return input.copy_(renorm(input.clone(), p, dim, maxnorm))


def _mean_like_var(
    input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **_: Any
) -> Tensor:
    return input.mean(None if isinstance(dim, bool) else dim, keepdim)


def var_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`var`, whose arguments it takes, and the mean along the same axes."""
    return input.var(*args, **kwargs), _mean_like_var(input, *args, **kwargs)


def std_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`std`, whose arguments it takes, and the mean along the same axes."""
    return input.std(*args, **kwargs), _mean_like_var(input, *args, **kwargs)


@method
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance matrix of the rows, with a column for each observation.

    `fweights` says how often each observation was made, and `aweights` how much it counts.
    """
    if input.ndim > 2:
        raise Error(f"cov: needs at most two axes, not {input.shape}")
    rows: Tensor = atleast_2d(input if input.dtype.is_floating_point else input * 1.0)
    weights = rows.new_ones(rows.size(1))
    for given in (fweights, aweights):
        if given is not None:
            if given.shape != weights.shape or (given < 0).any():
                raise Error(f"cov: needs {len(weights)} weights, none of them negative")
            weights = weights * given
    total = weights.sum()
    centered = rows - (rows * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return ((centered * weights) @ centered.T / (total - lost).clamp_min(0)).squeeze()


@method
def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson's correlations between the rows."""
    covariance = cov(input)
    if covariance.ndim == 0:
        return covariance / covariance
    spread = covariance.diagonal().sqrt()
    return (covariance / spread / spread[:, None]).clamp(-1, 1)


def _trapezoids(y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    """The area of each, along the last axis."""
    if x is not None and dx is not None:
        raise Error("trapezoid: give x or dx, not both")
    widths: Tensor | float = 1 if dx is None else dx
    if x is not None and x.ndim == 1:
        if len(x) != y.size(dim):
            raise Error(f"trapezoid: {y.size(dim)} values need as many points, not {len(x)}")
        widths = x.diff()
    elif x is not None:
        x, y = up.broadcast_tensors(x, y)
        widths = x.movedim(dim, -1).diff()
    y = y.movedim(dim, -1)
    return (y[..., 1:] + y[..., :-1]) * widths / 2


def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The integral of `y` by the trapezoidal rule, at the points `x` or at points `dx` apart."""
    return _trapezoids(y, x, dx, dim).sum(-1)


trapz = trapezoid


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """As `trapezoid`, up to each point after the first."""
    return _trapezoids(y, x, dx, dim).cumsum(-1).movedim(-1, dim)


def _derivative(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis: the slope of the parabola through each point and its neighbours."""
    if edge_order not in (1, 2) or y.size(-1) <= edge_order:
        raise Error("gradient: edge_order must be 1 or 2, and below the size of each axis")
    has_points = isinstance(spacing, Tensor) and spacing.ndim > 0
    if has_points and spacing.shape != y.shape[-1:]:
        raise Error(f"gradient: {y.size(-1)} values need as many points, not {spacing.shape}")
    widths = spacing.diff() if has_points else spacing * y.new_ones(y.size(-1) - 1)
    slopes = y.diff() / widths
    bends = slopes.diff() / (widths[1:] + widths[:-1])
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * widths[0], last + bends[..., -1:] * widths[-1]
    return up.cat([first, slopes[..., :-1] + bends * widths[:-1], last], -1)


def gradient(
    input: Tensor, *, spacing: Any = 1, dim: Axes | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Finite differences along each axis in `dim`. `spacing` has each one's step or points."""
    axes = range(input.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    spacings = spacing if isinstance(spacing, list | tuple) else [spacing] * len(axes)
    if len(spacings) != len(axes):
        raise Error(f"gradient: {len(axes)} axes need as many spacings, not {len(spacings)}")
    return tuple(
        _derivative(input.movedim(axis, -1), each, edge_order).movedim(-1, axis)
        for axis, each in zip(axes, spacings, strict=True)
    )


class Histogram(NamedTuple):
    """What `histogram` returns."""

    hist: Tensor
    bin_edges: Tensor


@method
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: tuple[float, float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The count, or total `weight`, of the elements in equal bins or between the given edges."""
    values = input.detach().flatten()
    if not isinstance(bins, Tensor):
        low, high = range or (map(float, aminmax(values)) if len(values) else (0, 1))
        if bins < 1 or not 0 <= high - low < math.inf:
            raise Error(f"histogram: cannot make {bins} bins from {low} to {high}")
        margin = 0.5 * (low == high)
        bins = up.linspace(low - margin, high + margin, bins + 1, dtype=input.dtype).to(input)
    is_inside = (values >= bins[0]) & (values <= bins[-1])
    places = up.bucketize(values, bins[1:-1], right=True)
    shares = is_inside if weight is None else weight.flatten().where(is_inside, 0)
    counts = values.new_zeros(len(bins) - 1).index_add(0, places, shares.to(input.dtype))
    return Histogram(counts / counts.sum() / bins.diff() if density else counts, bins)
