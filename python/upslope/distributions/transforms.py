"""Invertible functions that know their Jacobian, for `TransformedDistribution`."""

import functools
import math
from collections.abc import Iterable
from typing import Any

from upslope import _functional
from upslope import _operators as ops
from upslope._core import Tensor
from upslope.distributions import constraints
from upslope.distributions.utils import InvalidValue, broadcast_shapes, limits_of, sum_rightmost

__all__ = [
    "AffineTransform",
    "ComposeTransform",
    "ExpTransform",
    "SigmoidTransform",
    "SoftplusTransform",
    "TanhTransform",
    "Transform",
]


def with_event_dim(constraint: Any, event_dim: int) -> Any:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class Transform:
    """The base of transforms. Call one to apply it; `inv` is its inverse.

    A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`, and sets `domain`, `codomain`
    and `bijective`; a monotonic one also sets `sign`. With `cache_size=1` the last pair of values
    is kept, so that inverting a result is exact even where it has saturated.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    _cache_size = 0
    _cached_x_y: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise InvalidValue(f"the cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        super().__init__()

    @property
    def inv(self) -> "Transform":
        """The inverse transform, which shares this one's cache."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 where the function rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    @property
    def event_dim(self) -> Any:
        """How many of the last axes it takes together, if its result has as many."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise InvalidValue("the domain and the codomain differ; read the event_dim of either")
        return self.domain.event_dim

    def __call__(self, x: Any) -> Any:
        if self._cache_size == 0:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Any) -> Any:
        if self._cache_size == 0:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _call")

    def _inverse(self, y: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        """The logarithm of the factor by which volume grows at x, whose result is y."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Any) -> Any:
        """The shape of the result, for an input of that shape."""
        return shape

    def inverse_shape(self, shape: Any) -> Any:
        """The shape of the input, for a result of that shape."""
        return shape

    def with_cache(self, cache_size: int = 1) -> "Transform":
        """The same transform with that `cache_size`."""
        if cache_size == self._cache_size:
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self), _cache_size=cache_size)
        return other

    def _identity(self) -> tuple[Any, ...]:
        """What two equal transforms of one class have in common."""
        return (id(self),)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Transform) or type(other) is not type(self):
            return False
        pairs = zip(self._identity(), other._identity(), strict=True)
        return all(
            a is b or (bool(ops.eq(a, b).all()) if Tensor in (type(a), type(b)) else a == b)
            for a, b in pairs
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    domain = property(lambda self: self._inv.codomain)
    codomain = property(lambda self: self._inv.domain)
    bijective = property(lambda self: self._inv.bijective)
    sign = property(lambda self: self._inv.sign)
    inv = property(lambda self: self._inv)

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._inv = transform

    def _call(self, x: Tensor) -> Any:
        return self._inv._inv_call(x)

    def _inverse(self, y: Tensor) -> Any:
        return self._inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Any) -> Any:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self._inv.forward_shape(shape)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def _identity(self) -> tuple[Any, ...]:
        return (self._inv,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._inv!r})"


class ComposeTransform(Transform):
    """Applies several transforms, the first one first."""

    def __init__(self, parts: Iterable[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]

    def _event_dims(self) -> list[int]:
        """How many axes the whole takes together, before each part and after the last."""
        event_dims = [0]
        for part in self.parts:
            missing = max(part.domain.event_dim - event_dims[-1], 0)
            event_dims = [event_dim + missing for event_dim in event_dims]
            event_dims.append(event_dims[-1] + part.codomain.event_dim - part.domain.event_dim)
        return event_dims

    @property
    def domain(self) -> Any:
        """What the first part takes."""
        return (
            with_event_dim(self.parts[0].domain, self._event_dims()[0])
            if self.parts
            else constraints.real
        )

    @property
    def codomain(self) -> Any:
        """What the last part gives."""
        return self.inv.domain

    @property
    def bijective(self) -> bool:
        """Whether all parts are."""
        return all(part.bijective for part in self.parts)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    @property
    def inv(self) -> Transform:
        return ComposeTransform(part.inv for part in reversed(self.parts))

    def _call(self, x: Tensor) -> Any:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        total: Any = 0 if self.parts else ops.zeros_like(x)
        for index, (part, event_dim) in enumerate(
            zip(self.parts, self._event_dims(), strict=False)
        ):
            result = y if index == len(self.parts) - 1 else part(x)
            term = part.log_abs_det_jacobian(x, result)
            total, x = total + sum_rightmost(term, event_dim - part.domain.event_dim), result
        return total

    def forward_shape(self, shape: Any) -> Any:
        return functools.reduce(lambda value, part: part.forward_shape(value), self.parts, shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self.inv.forward_shape(shape)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform(part.with_cache(cache_size) for part in self.parts)

    def _identity(self) -> tuple[Any, ...]:
        return (self.parts,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts})"


class AffineTransform(Transform):
    """`loc + scale * x`. The last `event_dim` axes count as one value."""

    bijective = True

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else math.copysign(1, self.scale)

    def _call(self, x: Tensor) -> Any:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Any:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        logs = ops.as_tensor(self.scale, dtype=x.dtype, device=x.device).abs().log()
        return sum_rightmost(logs.expand(self.forward_shape(x.shape)), self.event_dim)

    def forward_shape(self, shape: Any) -> Any:
        return broadcast_shapes(shape, *(getattr(x, "shape", ()) for x in (self.loc, self.scale)))

    inverse_shape = forward_shape

    def _identity(self) -> tuple[Any, ...]:
        return self.loc, self.scale, self.event_dim


class _Rising(Transform):
    """A rising function of each real number, with no parameters."""

    bijective = True
    domain = constraints.real
    sign = 1

    def _identity(self) -> tuple[Any, ...]:
        return ()


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _inside_unit_interval(x: Tensor) -> Tensor:
    return x.clamp(limits_of(x.dtype).tiny, 1 - limits_of(x.dtype).eps)


class SigmoidTransform(_Rising):
    """`sigmoid(x)`, kept from reaching 0 or 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        y = _inside_unit_interval(y)
        return y.log() - (-y).log1p()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _functional.logsigmoid(x) + _functional.logsigmoid(-x)


class TanhTransform(_Rising):
    """`tanh(x)`. It rounds to 1 for large x, so pass `cache_size=1` to score its own draws."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + _functional.logsigmoid(2 * x) + _functional.logsigmoid(-2 * x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return -_functional.logsigmoid(-x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _functional.logsigmoid(x)
