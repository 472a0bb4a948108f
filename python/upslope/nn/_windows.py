"""Layers that slide a window over their input: convolution, pooling and resizing."""

from collections.abc import Sequence

from upslope._core import DType, Error, Tensor
from upslope.nn import functional as F
from upslope.nn._layers import Weighted
from upslope.nn._module import Module

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Upsample",
]
Sizes = int | Sequence[int]


class _Convolution(Weighted):
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "groups")
    _axes: int

    def _per_axis(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * self._axes

    def _set_up(
        self,
        channels: tuple[int, int],
        kernel_size: Sizes,
        stride: Sizes,
        dilation: Sizes,
        groups: int,
    ) -> None:
        if groups < 1 or any(count % groups for count in channels):
            raise Error(
                f"{channels[0]} and {channels[1]} channels do not split into {groups} groups"
            )
        self.in_channels, self.out_channels = channels
        self.kernel_size = self._per_axis(kernel_size)
        self.stride, self.dilation, self.groups = (
            self._per_axis(stride),
            self._per_axis(dilation),
            groups,
        )


class _Conv(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        self._set_up((in_channels, out_channels), kernel_size, stride, dilation, groups)
        self.padding = padding if isinstance(padding, str) else self._per_axis(padding)
        if (
            isinstance(padding, str)
            and padding != "valid"
            and (padding != "same" or max(self.stride) > 1)
        ):
            raise Error(
                f"the padding is numbers, 'valid', or 'same' with a stride of 1; not '{padding}'"
            )
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        super().__init__(shape, out_channels if bias else None, device, dtype)
        self.reset_parameters()

    def _pad_amounts(self) -> list[int]:
        if isinstance(self.padding, str):
            reaches = zip(self.kernel_size, self.dilation, strict=True)
            totals = [(size - 1) * gap * (self.padding == "same") for size, gap in reaches]
        else:
            totals = [2 * amount for amount in self.padding]
        return [amount for total in totals[::-1] for amount in (total // 2, total - total // 2)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._pad_amounts(), self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._axes - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTranspose(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        *,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        self._set_up((in_channels, out_channels), kernel_size, stride, dilation, groups)
        self.padding, self.output_padding = self._per_axis(padding), self._per_axis(output_padding)
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        super().__init__(shape, out_channels if bias else None, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._axes - 1]
        sliding = self.stride, self.padding, self.output_padding
        return convolve(input, self.weight, self.bias, *sliding, self.groups, self.dilation)


class _MaxPool(Module):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[self._axes - 1]
        return pool(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class _AvgPool(Module):
    _shown = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[self._axes - 1]
        return pool(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
        )


class _AdaptivePool(Module):
    _shown = ("output_size",)

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size = output_size


class Conv1d(_Conv):
    """A convolution of `[batch, channels, length]`, with `functional.conv1d`. See `Conv2d`."""

    _axes = 1


class Conv2d(_Conv):
    """A convolution of `[batch, channels, height, width]`: `functional.conv2d` as a layer.

    `weight` is `[out_channels, in_channels / groups, *kernel_size]`, and `bias` is
    `[out_channels]`, or None with `bias=False`. Both channel counts must be multiples of `groups`.

    - `kernel_size`, `stride`, `padding`, `dilation`: one number, or one for each spatial axis.
      `padding` may also be "valid" for none, or with a stride of 1 "same", to keep the size.
    - `padding_mode`: "zeros", or a mode of `functional.pad`: "reflect", "replicate" or "circular".
    """

    _axes = 2


class Conv3d(_Conv):
    """A convolution over three spatial axes, with `functional.conv3d`. See `Conv2d`."""

    _axes = 3


class ConvTranspose1d(_ConvTranspose):
    """`functional.conv_transpose1d` as a layer, for one spatial axis. See `ConvTranspose2d`."""

    _axes = 1


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution, which upsamples: `functional.conv_transpose2d` as a layer.

    `weight` is `[in_channels, out_channels / groups, *kernel_size]`, and `bias` is
    `[out_channels]`, or None with `bias=False`. Each size is one number, or one for each spatial
    axis.
    """

    _axes = 2


class ConvTranspose3d(_ConvTranspose):
    """`functional.conv_transpose3d` as a layer, for three spatial axes. See `ConvTranspose2d`."""

    _axes = 3


class MaxPool1d(_MaxPool):
    """The maximum of each window on the last axis: `functional.max_pool1d` as a layer."""

    _axes = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window on the last two axes: `functional.max_pool2d` as a layer."""

    _axes = 2


class MaxPool3d(_MaxPool):
    """The maximum of each window on the last three axes: `functional.max_pool3d` as a layer."""

    _axes = 3


class AvgPool1d(_AvgPool):
    """The mean of each window on the last axis: `functional.avg_pool1d` as a layer."""

    _axes = 1


class AvgPool2d(_AvgPool):
    """The mean of each window on the last two axes: `functional.avg_pool2d` as a layer."""

    _axes = 2


class AvgPool3d(_AvgPool):
    """The mean of each window on the last three axes: `functional.avg_pool3d` as a layer."""

    _axes = 3


class AdaptiveAvgPool1d(_AdaptivePool):
    """Averages the last axis to `output_size`: `functional.adaptive_avg_pool1d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """Averages the last two axes to `output_size`: `functional.adaptive_avg_pool2d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(_AdaptivePool):
    """Averages the last 3 axes to `output_size`: `functional.adaptive_avg_pool3d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool3d(input, self.output_size)


class AdaptiveMaxPool1d(_AdaptivePool):
    """Max-pools the last axis to `output_size`: `functional.adaptive_max_pool1d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_max_pool1d(input, self.output_size)


class AdaptiveMaxPool2d(_AdaptivePool):
    """Max-pools the last two axes to `output_size`: `functional.adaptive_max_pool2d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_max_pool2d(input, self.output_size)


class AdaptiveMaxPool3d(_AdaptivePool):
    """Max-pools the last 3 axes to `output_size`: `functional.adaptive_max_pool3d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_max_pool3d(input, self.output_size)


class Upsample(Module):
    """Resizes to `size` or by `scale_factor`: `functional.interpolate` as a layer."""

    _shown = ("size", "scale_factor", "mode", "align_corners")

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__()
        self.size = size
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(input, self.size, self.scale_factor, self.mode, self.align_corners)
