"""Normalisation layers."""

from collections.abc import Sequence

from upslope._core import DType, Error, Tensor
from upslope._operators import ones, tensor, zeros
from upslope.nn import functional as F
from upslope.nn import init
from upslope.nn._layers import as_tuple, settings_of
from upslope.nn._module import Module, Parameter

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
]


class _Normalization(Module):
    def __init__(
        self,
        shape: int | Sequence[int],
        has_weight: bool,
        has_bias: bool,
        device: str | None,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        for name, fill, is_wanted in (("weight", ones, has_weight), ("bias", zeros, has_bias)):
            parameter = Parameter(fill(shape, device=device, dtype=dtype)) if is_wanted else None
            self.register_parameter(name, parameter)

    def reset_parameters(self) -> None:
        """Sets the weight to ones and the bias to zeros."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


class _NormBase(_Normalization):
    """A norm of each channel, which may keep running statistics."""

    _version = 2  # PyTorch's number for a state that has num_batches_tracked
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, affine, affine and bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, start in (
            ("running_mean", zeros(num_features, device=device, dtype=dtype)),
            ("running_var", ones(num_features, device=device, dtype=dtype)),
            ("num_batches_tracked", tensor(0, device=device)),
        ):
            self.register_buffer(name, start if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Sets the running mean to 0, the running variance to 1, and the count of batches to 0."""
        if self.track_running_stats:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        """Resets the running statistics, the weight and the bias."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise Error(f"{type(self).__name__} takes {ranks} axes, not {list(input.shape)}")

    def extra_repr(self) -> str:
        return settings_of(self, "num_features", "eps momentum affine bias track_running_stats")


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum or 0.0
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1 / self.num_batches_tracked.item()
        uses_batch = self.training or mean is None
        return F.batch_norm(
            input, mean, variance, self.weight, self.bias, uses_batch, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Batch norm of `[batch, channels]` or `[batch, channels, length]`. See `BatchNorm2d`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of `[batch, channels, height, width]`, with `functional.batch_norm`.

    In training mode it uses the batch's mean and variance, and updates the buffers `running_mean`
    and `running_var`. In eval mode it uses those.

    - `num_features`: the number of channels.
    - `momentum`: the weight of each new batch in the running statistics. None weighs all batches
      equally.
    - `affine`: adds a learned `weight` and `bias` for each channel. `bias=False` omits the second.
    - `track_running_stats`: False keeps no statistics, and uses the batch's in eval mode too.
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch norm of `[batch, channels, depth, height, width]`. See `BatchNorm2d`."""

    _ranks = (5,)


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        is_batched = input.ndim != self._ranks[0]
        state = self.running_mean, self.running_var, self.weight, self.bias
        uses_input = self.training or not self.track_running_stats
        batch = input if is_batched else input.unsqueeze(0)
        output = F.instance_norm(batch, *state, uses_input, self.momentum or 0.0, self.eps)
        return output if is_batched else output.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Instance norm of `[batch, channels, length]`. See `InstanceNorm2d`."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each image by itself, with `functional.instance_norm`.

    The input is `[batch, channels, height, width]`, and the batch axis may be left out. The
    arguments are those of `BatchNorm2d`, but by default it has no parameters and keeps no
    statistics. A `momentum` of None leaves the statistics as they are.
    """

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Instance norm of `[batch, channels, depth, height, width]`. See `InstanceNorm2d`."""

    _ranks = (4, 5)


class LayerNorm(_Normalization):
    """Normalises over the last axes, of sizes `normalized_shape`, with `functional.layer_norm`.

    With `elementwise_affine` it learns a `weight` of that shape, and a `bias` unless `bias=False`.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            normalized_shape, elementwise_affine, elementwise_affine and bias, device, dtype
        )
        self.normalized_shape, self.eps = as_tuple(normalized_shape, 1), eps
        self.elementwise_affine = elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return settings_of(self, "normalized_shape", "eps elementwise_affine bias")


class RMSNorm(_Normalization):
    """Divides by the root mean square over the last axes, with `functional.rms_norm`.

    Those axes have the sizes `normalized_shape`. With `elementwise_affine` it learns a `weight` of
    that shape.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps = as_tuple(normalized_shape, 1), eps
        self.elementwise_affine = elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return settings_of(self, "normalized_shape", "eps elementwise_affine")


class GroupNorm(_Normalization):
    """Normalises each sample in `num_groups` groups of channels, with `functional.group_norm`.

    With `affine` it learns a `weight` for each of the `num_channels` channels, and a `bias` unless
    `bias=False`.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_channels, affine, affine and bias, device, dtype)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.affine = affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return settings_of(self, "num_groups num_channels", "eps affine bias")
