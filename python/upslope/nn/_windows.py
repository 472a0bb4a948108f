"""Layers that pool or resize."""

from collections.abc import Sequence
from typing import Any

from upslope import _old_pickles
from upslope._core import Tensor
from upslope.nn import functional as F
from upslope.nn._layers import Sizes, as_tuple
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
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "Upsample",
]


class _MaxPool(Module):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Any:
        pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[self._axes - 1]
        sliding = self.stride, self.padding, self.dilation, self.ceil_mode
        return pool(input, self.kernel_size, *sliding, self.return_indices)


class _MaxUnpool(Module):
    _shown = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size = as_tuple(kernel_size, self._axes)
        self.stride = as_tuple(kernel_size if stride is None else stride, self._axes)
        self.padding = as_tuple(padding, self._axes)

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        unpool = (F.max_unpool1d, F.max_unpool2d, F.max_unpool3d)[self._axes - 1]
        return unpool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class _AvgPool(Module):
    _shown = ("kernel_size", "stride", "padding")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[self._axes - 1]
        sliding = self.stride, self.padding, self.ceil_mode
        return pool(
            input, self.kernel_size, *sliding, self.count_include_pad, self.divisor_override
        )


class _AdaptivePool(Module):
    _shown = ("output_size",)

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size = output_size


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(
        self, output_size: int | Sequence[int | None], return_indices: bool = False
    ) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices


class MaxPool1d(_MaxPool):
    """The maximum of each window on the last axis: `functional.max_pool1d` as a layer."""

    _axes = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window on the last two axes: `functional.max_pool2d` as a layer."""

    _axes = 2


class MaxPool3d(_MaxPool):
    """The maximum of each window on the last three axes: `functional.max_pool3d` as a layer."""

    _axes = 3


class MaxUnpool1d(_MaxUnpool):
    """Puts back what `MaxPool1d` chose: `functional.max_unpool1d` as a layer."""

    _axes = 1


class MaxUnpool2d(_MaxUnpool):
    """Puts back what `MaxPool2d` chose: `functional.max_unpool2d` as a layer."""

    _axes = 2


class MaxUnpool3d(_MaxUnpool):
    """Puts back what `MaxPool3d` chose: `functional.max_unpool3d` as a layer."""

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


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Max-pools the last axis to `output_size`: `functional.adaptive_max_pool1d` as a layer."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Max-pools the last two axes to `output_size`: `functional.adaptive_max_pool2d` as a layer."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Max-pools the last 3 axes to `output_size`: `functional.adaptive_max_pool3d` as a layer."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool3d(input, self.output_size, self.return_indices)


class Upsample(Module):
    """Resizes to `size` or by `scale_factor`: `functional.interpolate` as a layer."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size = size
        self.scale_factor = float(scale_factor) if isinstance(scale_factor, int) else scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return F.interpolate(input, self.size, self.scale_factor, *options)

    def extra_repr(self) -> str:
        given = "size" if self.scale_factor is None else "scale_factor"
        return f"{given}={getattr(self, given)!r}, mode={self.mode!r}"


__getattr__ = _old_pickles.forward_to("upslope.nn")
