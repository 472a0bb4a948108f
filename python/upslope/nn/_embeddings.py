"""Tables of vectors that are looked up by index."""

from typing import Any, TypeVar

from upslope._core import DType, Error, Tensor
from upslope._operators import zeros
from upslope.nn import functional as F
from upslope.nn import init
from upslope.nn._layers import settings_of
from upslope.nn._module import Module, Parameter

__all__ = ["Embedding", "EmbeddingBag"]
T = TypeVar("T", bound="_Table")


class _Table(Module):
    def __init__(
        self,
        shape: tuple[int, int],
        padding_idx: int | None,
        max_norm: float | None,
        norm_type: float,
        scale_grad_by_freq: bool,
        sparse: bool,
        weight: Tensor | None,
        is_frozen: bool,
        device: str | None,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        rows, self.embedding_dim = shape
        if sparse:
            raise Error("there are no sparse gradients; pass sparse=False")
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise Error(f"the padding_idx {padding_idx} is not one of {rows} rows")
        if weight is not None and weight.shape != shape:
            raise Error(f"the table must be {list(shape)}, not {list(weight.shape)}")
        self.num_embeddings = rows
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        table = zeros(shape, device=device, dtype=dtype) if weight is None else weight
        self.weight = Parameter(table, requires_grad=not is_frozen)
        if weight is None:
            self.reset_parameters()

    @classmethod
    def _holding(cls: type[T], embeddings: Tensor, **options: Any) -> T:
        if embeddings.ndim != 2:
            raise Error(f"the embeddings must be a matrix, not {list(embeddings.shape)}")
        options["num_embeddings"], options["embedding_dim"] = embeddings.shape
        options["_weight"] = embeddings
        return cls(**options)

    def reset_parameters(self) -> None:
        """Draws the table from the standard normal distribution, and zeroes the padding row."""
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])


class Embedding(_Table):
    """A learned table of vectors, looked up by index: `functional.embedding` as a layer.

    `weight` is `[num_embeddings, embedding_dim]`. The row `padding_idx` starts at zero and gets no
    gradient. `_weight` is a table to use instead of a random one. `_freeze` stops it learning.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape = num_embeddings, embedding_dim
        lookup = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(shape, *lookup, _weight, _freeze, device, dtype)

    @classmethod
    def from_pretrained(
        cls: type[T],
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> T:
        """A layer that shares the memory of `embeddings`. With `freeze`, it does not learn."""
        return cls._holding(
            embeddings,
            _freeze=freeze,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)

    def extra_repr(self) -> str:
        usual = {"padding_idx": None, "max_norm": None, "norm_type": 2, "scale_grad_by_freq": False}
        return settings_of(self, "num_embeddings embedding_dim", **usual)


class EmbeddingBag(_Table):
    """An `Embedding` that pools the rows of each bag: `functional.embedding_bag` as a layer."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape = num_embeddings, embedding_dim
        lookup = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(shape, *lookup, _weight, False, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls: type[T],
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> T:
        """A layer that shares the memory of `embeddings`. With `freeze`, it does not learn."""
        return cls._holding(
            embeddings,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        ).requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *bags)

    def extra_repr(self) -> str:
        usual = {"max_norm": None, "norm_type": 2, "scale_grad_by_freq": False}
        sizes = settings_of(self, "num_embeddings embedding_dim", **usual)
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{sizes}, mode={self.mode!r}{padding}"
