"""The rarer layers of `torch.nn`, and the private bases that libraries subclass."""

from typing import Any

from upslope import distributed, nn
from upslope._core import DType, Error, Tensor
from upslope.nn._activations import _OptionallyInPlace
from upslope.nn._convolutions import _ConvNd, _ConvTransposeNd
from upslope.nn._layers import Sizes, Weighted, _DropoutNd, settings_of
from upslope.nn._normalization import _BatchNorm, _InstanceNorm, _NormBase
from upslope.torch.nn import _functions as functions

__all__ = [
    "CELU",
    "SELU",
    "AlphaDropout",
    "Bilinear",
    "ChannelShuffle",
    "CosineSimilarity",
    "Dropout1d",
    "Dropout3d",
    "FeatureAlphaDropout",
    "Hardshrink",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "LocalResponseNorm",
    "PairwiseDistance",
    "RReLU",
    "ReLU6",
    "Softmax2d",
    "Softmin",
    "Softshrink",
    "Softsign",
    "SyncBatchNorm",
    "Tanhshrink",
    "Threshold",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
    "_BatchNorm",
    "_ConvNd",
    "_ConvTransposeNd",
    "_DropoutNd",
    "_InstanceNorm",
    "_NormBase",
]


class _Shrink(nn.Module):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def extra_repr(self) -> str:
        return str(self.lambd)


class _LPPool(nn.Module):
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size = norm_type, kernel_size
        self.stride, self.ceil_mode = stride, ceil_mode


class ReLU6(nn.Hardtanh, nn.ReLU6):
    """Upslope's `ReLU6` as a `Hardtanh`, which it is in PyTorch."""

    _shown = ()

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class SELU(_OptionallyInPlace):
    """`functional.selu` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.selu(input, self.inplace)


class CELU(_OptionallyInPlace):
    """`functional.celu` as a layer."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return functions.celu(input, self.alpha, self.inplace)


class Threshold(_OptionallyInPlace):
    """`functional.threshold` as a layer."""

    _shown = ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value

    def forward(self, input: Tensor) -> Tensor:
        return functions.threshold(input, self.threshold, self.value, self.inplace)


class RReLU(_OptionallyInPlace):
    """`functional.rrelu` as a layer."""

    _shown = ("lower", "upper")

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: Tensor) -> Tensor:
        return functions.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Softsign(nn.Module):
    """`functional.softsign` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.softsign(input)


class Tanhshrink(nn.Module):
    """`functional.tanhshrink` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.tanhshrink(input)


class Hardshrink(_Shrink):
    """`functional.hardshrink` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.hardshrink(input, self.lambd)


class Softshrink(_Shrink):
    """`functional.softshrink` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.softshrink(input, self.lambd)


class Softmin(nn.Module):
    """`functional.softmin` as a layer."""

    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return functions.softmin(input, self.dim)


class Dropout1d(_DropoutNd):
    """`functional.dropout1d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.dropout1d(input, self.p, self.training, self.inplace)


class Dropout3d(_DropoutNd):
    """`functional.dropout3d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(_DropoutNd):
    """`functional.alpha_dropout` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.alpha_dropout(input, self.p, self.training, self.inplace)


class FeatureAlphaDropout(_DropoutNd):
    """`functional.feature_alpha_dropout` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.feature_alpha_dropout(input, self.p, self.training, self.inplace)


class LPPool1d(_LPPool):
    """`functional.lp_pool1d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.lp_pool1d(
            input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        )


class LPPool2d(_LPPool):
    """`functional.lp_pool2d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.lp_pool2d(
            input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        )


class LPPool3d(_LPPool):
    """`functional.lp_pool3d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return functions.lp_pool3d(
            input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        )


class ChannelShuffle(nn.Module):
    """`functional.channel_shuffle` as a layer."""

    _shown = ("groups",)

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return functions.channel_shuffle(input, self.groups)


class Softmax2d(nn.Module):
    """A softmax over the channels of each pixel of `[..., channels, height, width]`."""

    def forward(self, input: Tensor) -> Tensor:
        return input.softmax(-3)


class LocalResponseNorm(nn.Module):
    """`functional.local_response_norm` as a layer."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return functions.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return settings_of(self, "size", "alpha beta k")


class CosineSimilarity(nn.Module):
    """`functional.cosine_similarity` as a layer."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return nn.functional.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(nn.Module):
    """`functional.pairwise_distance` as a layer."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return functions.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)


class Bilinear(Weighted):
    """`functional.bilinear` with a weight of `[out_features, in1_features, in2_features]`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape = out_features, in1_features, in2_features
        super().__init__(shape, out_features if bias else None, device, dtype)
        self.out_features, self.in1_features, self.in2_features = shape
        self.reset_parameters()

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functions.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return settings_of(self, "", "in1_features in2_features out_features bias")


class UpsamplingNearest2d(nn.Upsample):
    """`Upsample` in the mode "nearest"."""

    def __init__(
        self, size: Sizes | None = None, scale_factor: functions.Scales | None = None
    ) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(nn.Upsample):
    """`Upsample` in the mode "bilinear", with aligned corners."""

    def __init__(
        self, size: Sizes | None = None, scale_factor: functions.Scales | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class SyncBatchNorm(_BatchNorm):
    """Batch norm of `[batch, channels, ...]` in one process. It refuses to train on several."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        """Any rank will do, and `batch_norm` checks that there are channels."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and distributed.is_initialized() and distributed.get_world_size() > 1:
            raise Error(
                "SyncBatchNorm cannot share statistics between ranks; keep the plain batch norms, "
                "which use each rank's own"
            )
        return super().forward(input)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Replaces each batch norm in the module, or the module itself, with one of this class."""
        result = module
        if isinstance(module, _BatchNorm):
            options = module.eps, module.momentum, module.affine, module.track_running_stats
            result = cls(module.num_features, *options, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(result, name, getattr(module, name))
        for name, child in list(module.named_children()):
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result
