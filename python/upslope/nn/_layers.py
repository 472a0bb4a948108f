"""The linear layer, dropout, and layers that only reshape."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from upslope import _old_pickles
from upslope._core import DType, Tensor
from upslope._operators import zeros
from upslope.nn import functional as F
from upslope.nn import init
from upslope.nn._module import Module, Parameter

__all__ = ["Dropout", "Dropout2d", "Flatten", "Identity", "Linear", "Unflatten"]
Sizes = int | Sequence[int]


def as_tuple(sizes: Sizes, count: int) -> tuple[int, ...]:
    """The sizes, or one size `count` times."""
    return tuple(sizes) if isinstance(sizes, Iterable) else (sizes,) * count


def settings_of(layer: Module, bare: str = "", named: str = "", /, **usual: Any) -> str:
    """A layer's `extra_repr`, from the names of its attributes.

    Of the `bare` ones it shows just the values. A keyword is shown unless it has that value.
    """

    def value(name: str) -> Any:
        return layer.bias is not None if name == "bias" else getattr(layer, name)

    changed = [name for name in usual if value(name) != usual[name]]
    labelled = [f"{name}={value(name)}" for name in named.split() + changed]
    return ", ".join([str(value(name)) for name in bare.split()] + labelled)


class Weighted(Module):
    """The base of linear and convolution layers: a weight, and perhaps a bias."""

    def __init__(
        self, shape: Sequence[int], biases: int | None, device: str | None, dtype: DType | None
    ) -> None:
        super().__init__()
        # Zeros, in case an override of reset_parameters does not set both.
        self.weight = Parameter(zeros(shape, device=device, dtype=dtype))
        self.register_parameter(
            "bias", None if biases is None else Parameter(self.weight.new_zeros(biases))
        )

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draws the weight and the bias uniformly from within `1 / sqrt(fan_in)` of zero."""
        bound = max(self._fan_in(), 1) ** -0.5
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)


class Linear(Weighted):
    """A fully connected layer, `x @ weight.T + bias`: `functional.linear` with learned parameters.

    It maps `[..., in_features]` to `[..., out_features]`. `weight` is
    `[out_features, in_features]`, and `bias` is `[out_features]`, or None with `bias=False`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__((out_features, in_features), out_features if bias else None, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return settings_of(self, "", "in_features out_features bias")


class Identity(Module):
    """Returns its input. It ignores its arguments, so it can stand in for any other layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class _DropoutNd(Module):
    _shown = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p = p
        self.inplace = inplace


class Dropout(_DropoutNd):
    """In training, zeroes each element with probability `p`: `functional.dropout` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout2d(Dropout):
    """Zeroes whole channels, in training mode: `functional.dropout2d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, by default all but the batch axis."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits axis `dim` into axes of the sizes `unflattened_size`: `unflatten` as a layer."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim = dim
        self.unflattened_size = unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


__getattr__ = _old_pickles.forward_to("upslope.nn")
