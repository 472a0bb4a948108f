"""Convolution layers, plain and transposed."""

import functools
from collections.abc import Sequence

from upslope._core import DType, Error, Tensor
from upslope.nn import functional as F
from upslope.nn._layers import Sizes, Weighted, as_tuple, settings_of

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _ConvNd(Weighted):
    """The parameters and settings of any convolution. Each tuple has an entry for each axis."""

    _assigned_padding: list[int] | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...] | str,
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise Error(
                f"{in_channels} and {out_channels} channels do not split into {groups} groups"
            )
        if (
            isinstance(padding, str)
            and padding != "valid"
            and (padding != "same" or max(stride) > 1)
        ):
            raise Error(
                f"the padding is numbers, 'valid', or 'same' with a stride of 1; not '{padding}'"
            )
        if transposed and padding_mode != "zeros":
            raise Error(f"a transposed convolution pads with 'zeros' only, not '{padding_mode}'")
        outer, inner = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        shape = (outer, inner // groups, *kernel_size)
        super().__init__(shape, out_channels if bias else None, device, dtype)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.padding_mode = padding, padding_mode
        self.transposed, self.output_padding = transposed, output_padding
        self.reset_parameters()

    @property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding as `functional.pad` takes it. Subclasses for PyTorch use or set it."""
        if self._assigned_padding is not None:
            return self._assigned_padding
        if isinstance(self.padding, str):
            reaches = zip(self.kernel_size, self.dilation, strict=True)
            totals = [(size - 1) * gap * (self.padding == "same") for size, gap in reaches]
        else:
            totals = [2 * amount for amount in self.padding]
        return [amount for total in totals[::-1] for amount in (total // 2, total - total // 2)]

    @_reversed_padding_repeated_twice.setter
    def _reversed_padding_repeated_twice(self, amounts: list[int]) -> None:
        self._assigned_padding = amounts

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        sliding = {"padding": zeros, "dilation": ones, "output_padding": zeros}
        usual = sliding | {"groups": 1, "bias": True, "padding_mode": "zeros"}
        return settings_of(self, "in_channels out_channels", "kernel_size stride", **usual)


class _Conv(_ConvNd):
    _axes: int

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
        each = functools.partial(as_tuple, count=self._axes)
        pads = padding if isinstance(padding, str) else each(padding)
        window = each(kernel_size), each(stride), pads, each(dilation), False, each(0)
        super().__init__(
            in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._axes - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    padding: tuple[int, ...]

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """The `output_padding` that gives `output_size`. Subclasses for PyTorch call it so."""
        if output_size is None:
            return self.output_padding
        axes = num_spatial_dims
        if len(output_size) not in (axes, input.ndim):
            raise Error(f"the output_size must have {axes} or {input.ndim} sizes: {output_size}")
        extras = []
        for i in range(-axes, 0):
            reach = (kernel_size[i] - 1) * (dilation[i] if dilation else 1) + 1
            least = (input.shape[i] - 1) * stride[i] + reach - 2 * padding[i]
            if not least <= output_size[i] < least + stride[i]:
                raise Error(
                    f"an input of {list(input.shape)} cannot give the output_size {output_size}: "
                    f"axis {i} must be from {least} to {least + stride[i] - 1}"
                )
            extras.append(output_size[i] - least)
        return extras


class _ConvTranspose(_ConvTransposeNd):
    _axes: int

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
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        each = functools.partial(as_tuple, count=self._axes)
        sliding = each(stride), each(padding), each(dilation)
        window = each(kernel_size), *sliding, True, each(output_padding)
        super().__init__(
            in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype
        )

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._axes - 1]
        sliding = self.stride, self.padding
        extra = self._output_padding(
            input, output_size, *sliding, self.kernel_size, self._axes, self.dilation
        )
        return convolve(input, self.weight, self.bias, *sliding, extra, self.groups, self.dilation)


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
    axis. A call may give the `output_size` that it wants, which then sets the `output_padding`.
    """

    _axes = 2


class ConvTranspose3d(_ConvTranspose):
    """`functional.conv_transpose3d` as a layer, for three spatial axes. See `ConvTranspose2d`."""

    _axes = 3
