"""Linear and embedding layers, dropout, and layers that only reshape."""

import math
from collections.abc import Sequence
from typing import Any

from upslope._core import DType, Error, Tensor
from upslope._operators import zeros
from upslope.nn import functional as F
from upslope.nn import init
from upslope.nn._module import Module, Parameter

__all__ = ["Dropout", "Dropout2d", "Embedding", "Flatten", "Identity", "Linear", "Unflatten"]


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

    def reset_parameters(self) -> None:
        """Draws the weight and the bias uniformly from within `1 / sqrt(fan_in)` of zero."""
        bound = max(math.prod(self.weight.shape[1:]), 1) ** -0.5
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)


class Linear(Weighted):
    """A fully connected layer, `x @ weight.T + bias`: `functional.linear` with learned parameters.

    It maps `[..., in_features]` to `[..., out_features]`. `weight` is
    `[out_features, in_features]`, and `bias` is `[out_features]`, or None with `bias=False`.
    """

    _shown = ("in_features", "out_features")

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


class Embedding(Module):
    """A learned table of vectors, looked up by index: `functional.embedding` as a layer.

    `weight` is `[num_embeddings, embedding_dim]`. The row `padding_idx` starts at zero and gets no
    gradient.
    """

    _shown = ("num_embeddings", "embedding_dim")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise Error(f"the padding_idx {padding_idx} is not one of {num_embeddings} rows")
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = Parameter(zeros(num_embeddings, embedding_dim, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the table from the standard normal distribution, and zeroes the padding row."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class Identity(Module):
    """Returns its input. It ignores its arguments, so it can stand in for any other layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Dropout(Module):
    """In training, zeroes each element with probability `p`: `functional.dropout` as a layer."""

    _shown = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p = p
        self.inplace = inplace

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
