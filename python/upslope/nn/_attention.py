"""Multi-head attention, and the transformer encoder that is built on it."""

import copy
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from upslope import _operators as ops
from upslope._core import DType, Error, Tensor
from upslope.nn import functional as F
from upslope.nn import init
from upslope.nn._composite import composite
from upslope.nn._containers import ModuleList
from upslope.nn._layers import Dropout, Linear
from upslope.nn._module import Module, Parameter
from upslope.nn._normalization import LayerNorm

__all__ = ["MultiheadAttention", "TransformerEncoder", "TransformerEncoderLayer"]


def _additive_mask(mask: Tensor | None, like: Tensor) -> Tensor | None:
    """Converts a mask to one that is added to the scores. True, or nonzero, becomes -inf."""
    if mask is None or mask.is_floating_point():
        return mask
    if mask.dtype.name not in ("bool", "uint8"):
        raise Error(
            f"an attention mask cannot be {mask.dtype.name}; give a bool one that is true where a "
            "key is hidden, or a floating one to add"
        )
    return ops.where(mask.bool(), -math.inf, 0.0).to(like)


def _attend(
    scores: Tensor, mask: Tensor | None, values: Tensor, dropout_p: float
) -> tuple[Tensor, Tensor]:
    """Attention that also returns its weights, which the fused operator does not."""
    if mask is None:
        weights = F.dropout(scores.softmax(-1), dropout_p)
        return weights @ values, weights
    # The softmax of a wholly hidden row is NaN, which would reach every parameter's gradient.
    is_hidden = (mask == -math.inf).all(-1, keepdim=True)
    weights = F.dropout((scores + mask.masked_fill(is_hidden, 0)).softmax(-1), dropout_p)
    return (weights @ values).masked_fill(is_hidden, 0), weights.masked_fill(is_hidden, 0)


class MultiheadAttention(Module):
    """Attention with `num_heads` heads, between learned input and output projections.

    `embed_dim` is the width of the queries and of the output, and must be a multiple of
    `num_heads`. `kdim` and `vdim` are the widths of the keys and the values, if those differ.
    `dropout` applies to the attention weights, in training mode.

    Inputs are `[length, batch, width]`, or with `batch_first` `[batch, length, width]`, or just
    `[length, width]`.

    ```python
    attention = nn.MultiheadAttention(64, 8, batch_first=True)
    x = up.randn(2, 10, 64)
    output, _ = attention(x, x, x, need_weights=False)
    ```
    """

    _shown = ("embed_dim", "num_heads")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim % num_heads:
            raise Error(f"an embed_dim of {embed_dim} cannot be split into {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first = dropout, batch_first

        def weight(rows: int, columns: int) -> Parameter:
            return Parameter(ops.zeros(rows, columns, device=device, dtype=dtype))

        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        widths = embed_dim, self.kdim, self.vdim
        self._qkv_same_embed_dim = is_packed = len(set(widths)) == 1
        self.register_parameter(
            "in_proj_weight", weight(3 * embed_dim, embed_dim) if is_packed else None
        )
        for name, width in zip("qkv", widths, strict=True):
            self.register_parameter(
                f"{name}_proj_weight", None if is_packed else weight(embed_dim, width)
            )
        biases = Parameter(ops.zeros(3 * embed_dim, device=device, dtype=dtype))
        self.register_parameter("in_proj_bias", biases if bias else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name in ("in",) if self._qkv_same_embed_dim else "qkv":
            init.xavier_uniform_(getattr(self, f"{name}_proj_weight"))
        if self.in_proj_bias is not None:
            init.zeros_(self.in_proj_bias)
            init.zeros_(self.out_proj.bias)

    @composite
    def _in_projection(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return list(F.linear(query, packed, bias).chunk(3, -1))
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if packed is None else packed.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        return list(map(F.linear, (query, key, value), weights, biases))

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the output, and the attention weights or None.

        - `key_padding_mask`: `[batch, keys]`.
        - `attn_mask`: `[queries, keys]`, or `[batch * num_heads, queries, keys]`.
        - `need_weights`: False returns None for them, and uses the fused
          `functional.scaled_dot_product_attention`.
        - `average_attn_weights`: averages the weights over the heads, to `[batch, queries, keys]`.
        - `is_causal`: hides from each query the keys that come after it. If `attn_mask` is given
          too, it must be that same mask.

        A bool or uint8 mask hides a key where it is true, and a floating one is added to the
        scores. A query whose keys are all hidden has weights of zero.
        """
        length_axis = 1 if self.batch_first and query.ndim == 3 else 0
        q, k, v = (
            x.unflatten(-1, (self.num_heads, self.head_dim)).movedim(length_axis, -2)
            for x in self._in_projection(query, key, value)
        )
        mask, padding = _additive_mask(attn_mask, q), _additive_mask(key_padding_mask, q)
        if mask is not None and mask.ndim == 3:
            mask = mask.unflatten(0, q.shape[:-2])
        if is_causal and mask is None and (need_weights or padding is not None):
            mask = q.new_full((q.shape[-2], k.shape[-2]), -math.inf).triu(1)
        if padding is not None:
            mask = (
                padding[..., None, None, :] if mask is None else mask + padding[..., None, None, :]
            )

        dropout_p, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.mT
            heads, weights = _attend(scores, mask, v, dropout_p)
            weights = weights.mean(-3) if average_attn_weights else weights
        else:
            heads = F.scaled_dot_product_attention(
                q, k, v, mask, dropout_p, is_causal and padding is None
            )
        return self.out_proj(heads.movedim(-2, length_axis).flatten(-2)), weights


def _as_function(activation: str | Callable[[Tensor], Tensor]) -> Any:
    if not isinstance(activation, str):
        return activation
    if activation not in ("relu", "gelu"):
        raise Error(f"the activation '{activation}' is not 'relu', 'gelu' or a function")
    return getattr(F, activation)


class TransformerEncoderLayer(Module):
    """Self-attention and then a two-layer MLP, each with a residual connection and a layer norm.

    - `d_model`, `nhead`, `batch_first`: the `embed_dim`, `num_heads` and `batch_first` of its
      `MultiheadAttention`.
    - `dim_feedforward`: the MLP's hidden width.
    - `activation`: the MLP's, as "relu", "gelu" or a function.
    - `norm_first`: normalises each block's input (pre-norm), not the sum after it (post-norm).
    - `bias`: False leaves the biases out of the projections and the norms.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.norm_first = norm_first
        self.activation = _as_function(activation)

    def _sa_block(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask}
        attended = self.self_attn(x, x, x, **masks, need_weights=False, is_causal=is_causal)[0]
        return self.dropout1(attended)

    def _ff_block(self, x: Tensor) -> Any:
        activate = _as_function(self.activation)
        return self.dropout2(self.linear2(self.dropout(activate(self.linear1(x)))))

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """Returns a tensor of `src`'s shape. The masks are as in `MultiheadAttention.forward`."""
        masks = _additive_mask(src_mask, src), _additive_mask(src_key_padding_mask, src)

        def attend(x: Tensor) -> Any:
            return self._sa_block(x, *masks, is_causal=is_causal)

        for block, norm in ((attend, self.norm1), (self._ff_block, self.norm2)):
            src = src + block(norm(src)) if self.norm_first else norm(src + block(src))
        return src


@functools.lru_cache(maxsize=64)
def _takes_keywords(forward: Callable[..., Any]) -> bool:
    """Whether the masks can be passed by name. A subclass may have renamed the parameters."""
    try:
        inspect.signature(forward).bind_partial(src_mask=0, src_key_padding_mask=0, is_causal=0)
    except TypeError:
        return False
    return True


class TransformerEncoder(Module):
    """A stack of `num_layers` copies of `encoder_layer`, followed by `norm` if it is given.

    The copies all start with that layer's weights. Padded positions are computed like the others,
    and `enable_nested_tensor` has no effect.
    """

    def __init__(
        self,
        encoder_layer: TransformerEncoderLayer,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
    ) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        """Passes `src` through the layers, and gives each the same masks."""
        mask, padding = _additive_mask(mask, src), _additive_mask(src_key_padding_mask, src)
        options = {"src_mask": mask, "src_key_padding_mask": padding, "is_causal": bool(is_causal)}
        for layer in self.layers:
            src = (
                layer(src, **options)
                if _takes_keywords(type(layer).forward)
                else layer(src, *options.values())
            )
        return src if self.norm is None else self.norm(src)
