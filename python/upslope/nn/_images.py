"""Layers that pad, unfold or rearrange images."""

from upslope._core import Tensor
from upslope.nn import functional as F
from upslope.nn._layers import Sizes, as_tuple
from upslope.nn._module import Module

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "Fold",
    "PixelShuffle",
    "PixelUnshuffle",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "Unfold",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _Pad(Module):
    _axes: int
    _mode: str

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = as_tuple(padding, 2 * self._axes)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class _ZeroPad(_ConstantPad):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)

    extra_repr = _Pad.extra_repr


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`. See `ConstantPad2d`."""

    _axes = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`: `functional.pad` as a layer.

    `padding` is one amount for all sides, or a pair for each axis from the last one backward:
    `(left, right, top, bottom)`. A negative amount cuts.
    """

    _axes = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`. See `ConstantPad2d`."""

    _axes = 3


class ZeroPad1d(_ZeroPad, ConstantPad1d):
    """Pads the last axis with zeros. See `ConstantPad2d`."""


class ZeroPad2d(_ZeroPad, ConstantPad2d):
    """Pads the last two axes with zeros. See `ConstantPad2d`."""


class ZeroPad3d(_ZeroPad, ConstantPad3d):
    """Pads the last three axes with zeros. See `ConstantPad2d`."""


class ReflectionPad1d(_Pad):
    """Pads the last axis by mirroring about the edge. See `ConstantPad2d`."""

    _axes, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two axes by mirroring about the edge. See `ConstantPad2d`."""

    _axes, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three axes by mirroring about the edge. See `ConstantPad2d`."""

    _axes, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last axis by repeating the edge. See `ConstantPad2d`."""

    _axes, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two axes by repeating the edge. See `ConstantPad2d`."""

    _axes, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three axes by repeating the edge. See `ConstantPad2d`."""

    _axes, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last axis by wrapping round. See `ConstantPad2d`."""

    _axes, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two axes by wrapping round. See `ConstantPad2d`."""

    _axes, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three axes by wrapping round. See `ConstantPad2d`."""

    _axes, _mode = 3, "circular"


class PixelShuffle(Module):
    """Spreads channels over blocks of pixels: `functional.pixel_shuffle` as a layer."""

    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """Gathers blocks of pixels into channels: `functional.pixel_unshuffle` as a layer."""

    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)


class Unfold(Module):
    """Copies each window of an image into a column: `functional.unfold` as a layer."""

    _shown = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """Adds up columns as the windows of an image: `functional.fold` as a layer."""

    _shown = ("output_size", "kernel_size", "dilation", "padding", "stride")

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__()
        self.output_size, self.kernel_size, self.dilation = output_size, kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        sliding = self.dilation, self.padding, self.stride
        return F.fold(input, self.output_size, self.kernel_size, *sliding)
