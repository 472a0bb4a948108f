"""`torch.distributions.transforms`."""

from typing import Any

import upslope as up
from upslope import Tensor
from upslope.distributions import constraints as _constraints
from upslope.distributions import transforms as _transforms
from upslope.distributions import utils as _utils
from upslope.distributions.transforms import *  # noqa: F403
from upslope.distributions.transforms import ComposeTransform, Transform
from upslope.distributions.transforms import _InverseTransform as _InverseTransform

__all__ = [
    "LowerCholeskyTransform",
    "StickBreakingTransform",
    *_transforms.__all__,
    "AbsTransform",
    "IndependentTransform",
    "PowerTransform",
    "SoftmaxTransform",
    "identity_transform",
]

identity_transform = ComposeTransform([])


class AbsTransform(Transform):
    """`abs(x)`, whose inverse picks the positive side."""

    domain, codomain = _constraints.real, _constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(Transform):
    """`softmax` along the last axis, whose inverse picks the logarithms."""

    domain, codomain = _constraints.real_vector, _constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """From n numbers to n + 1 shares: each takes a sigmoid's part of what is left. 0 is even."""

    domain, codomain = _constraints.real_vector, _constraints.simplex
    bijective = True

    def _offsets(self, x: Tensor) -> Tensor:
        return up.arange(x.size(-1), 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        logits = x - self._offsets(x)
        left = (-logits).sigmoid().cumprod(-1)
        return up.pad(logits.sigmoid(), (0, 1), value=1) * up.pad(left, (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1)
        return y[..., :-1].log() - left.log() + self._offsets(left)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return y.log().sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        return up.Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Any) -> Any:
        return up.Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(Transform):
    """A matrix's lower triangle, with the exponentials of its diagonal."""

    domain = _constraints.independent(_constraints.real, 2)
    codomain = _constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PowerTransform(Transform):
    """`x ** exponent`, for positive x."""

    domain = codomain = _constraints.positive
    bijective = True

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = _utils.broadcast_all(exponent)

    @property
    def sign(self) -> Tensor:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** self.exponent.reciprocal()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.exponent.abs().log() + up.xlogy(self.exponent - 1, x)

    def forward_shape(self, shape: Any) -> Any:
        return _utils.broadcast_shapes(shape, self.exponent.shape)

    inverse_shape = forward_shape

    def _identity(self) -> tuple[Any, ...]:
        return (self.exponent,)


class IndependentTransform(ComposeTransform):
    """A transform that takes that many more of the last axes as one value."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = (
            self.parts[0],
            reinterpreted_batch_ndims,
        )

    @property
    def inv(self) -> Transform:
        return IndependentTransform(self.base_transform.inv, self.reinterpreted_batch_ndims)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return IndependentTransform(
            self.base_transform.with_cache(cache_size), self.reinterpreted_batch_ndims
        )

    def _event_dims(self) -> list[int]:
        return [event_dim + self.reinterpreted_batch_ndims for event_dim in super()._event_dims()]

    def _identity(self) -> tuple[Any, ...]:
        return self.base_transform, self.reinterpreted_batch_ndims
