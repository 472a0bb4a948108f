"""Multi-head attention."""

import math
from collections.abc import Sequence
from typing import Any

from upslope import _old_pickles
from upslope import _operators as ops
from upslope._core import DType, Error, Tensor
from upslope.nn import functional as F
from upslope.nn import init
from upslope.nn._composite import composite
from upslope.nn._layers import Linear
from upslope.nn._module import Module, Parameter

__all__ = ["MultiheadAttention"]


def _causal_mask(queries: int, keys: int, device: str | None, dtype: DType | None) -> Tensor:
    return ops.full((queries, keys), -math.inf, device=device, dtype=dtype).triu(1)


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


@composite
def _in_projection(
    inputs: Sequence[Tensor], packed: Tensor | None, separate: Sequence[Any], bias: Tensor | None
) -> list[Tensor]:
    """Projects the query, key and value, by the thirds of `packed` or else by `separate`."""
    if packed is not None and inputs[0] is inputs[1] is inputs[2]:
        return list(F.linear(inputs[0], packed, bias).chunk(3, -1))
    weights = separate if packed is None else packed.chunk(3)
    return list(map(F.linear, inputs, weights, [None] * 3 if bias is None else bias.chunk(3)))


def _split_heads(x: Tensor, heads: int, length_axis: int) -> Tensor:
    """Gives `[batch, heads, length, width]`, or the same without a batch."""
    return x.unflatten(-1, (heads, x.shape[-1] // heads)).movedim(length_axis, -2)


def _extended(x: Tensor, bias: Tensor | None, adds_zero: bool) -> Tensor:
    """The heads' keys or values, followed by a learned one and one of zeros if those are wanted."""
    if bias is None and not adds_zero:
        return x
    shape = *x.shape[:-2], 1, x.shape[-1]
    learned = [] if bias is None else [bias.reshape(shape[-3:]).expand(shape)]
    return ops.cat([x, *learned, *([x.new_zeros(shape)] if adds_zero else [])], -2)


def _attend_heads(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    attn_mask: Tensor | None,
    key_padding_mask: Tensor | None,
    is_causal: bool,
    added_keys: int,
    dropout_p: float,
    need_weights: bool,
    average: bool,
) -> tuple[Tensor, Tensor | None]:
    """The masks do not cover the last `added_keys`, which every query sees."""
    mask, padding = _additive_mask(attn_mask, q), _additive_mask(key_padding_mask, q)
    if mask is not None and mask.ndim == 3:
        mask = mask.unflatten(0, q.shape[:-2])
    if need_weights or padding is not None or added_keys:
        if is_causal and mask is None:
            mask = _causal_mask(q.shape[-2], k.shape[-2] - added_keys, q.device, q.dtype)
        is_causal = False
    if padding is not None:
        mask = padding[..., None, None, :] if mask is None else mask + padding[..., None, None, :]
    if mask is not None and added_keys:
        mask = F.pad(mask, (0, added_keys))
    if not need_weights:
        return F.scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal), None
    heads, weights = _attend((q * q.shape[-1] ** -0.5) @ k.mT, mask, v, dropout_p)
    return heads, weights.mean(-3) if average else weights


class MultiheadAttention(Module):
    """Attention with `num_heads` heads, between learned input and output projections.

    `embed_dim` is the width of the queries and of the output, and must be a multiple of
    `num_heads`. `kdim` and `vdim` are the widths of the keys and the values, if those differ.
    `dropout` applies to the attention weights, in training mode. `add_bias_kv` appends a learned
    key and value to each sequence, and `add_zero_attn` a key and value of zeros.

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
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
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
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn

        def weight(*shape: int) -> Parameter:
            return Parameter(ops.zeros(shape, device=device, dtype=dtype))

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
        self.register_parameter("in_proj_bias", weight(3 * embed_dim) if bias else None)
        for name in ("bias_k", "bias_v"):
            self.register_parameter(name, weight(1, 1, embed_dim) if add_bias_kv else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name in ("in",) if self._qkv_same_embed_dim else "qkv":
            init.xavier_uniform_(getattr(self, f"{name}_proj_weight"))
        if self.in_proj_bias is not None:
            init.zeros_(self.in_proj_bias)
            init.zeros_(self.out_proj.bias)
        for bias in () if self.bias_k is None else (self.bias_k, self.bias_v):
            init.xavier_normal_(bias)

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
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        inputs = _in_projection(
            (query, key, value), self.in_proj_weight, separate, self.in_proj_bias
        )
        q, k, v = (_split_heads(x, self.num_heads, length_axis) for x in inputs)
        heads, weights = _attend_heads(
            q,
            _extended(k, self.bias_k, self.add_zero_attn),
            _extended(v, self.bias_v, self.add_zero_attn),
            attn_mask=attn_mask,
            key_padding_mask=key_padding_mask,
            is_causal=is_causal,
            added_keys=(self.bias_k is not None) + self.add_zero_attn,
            dropout_p=self.dropout if self.training else 0.0,
            need_weights=need_weights,
            average=average_attn_weights,
        )
        return self.out_proj(heads.movedim(-2, length_axis).flatten(-2)), weights


__getattr__ = _old_pickles.forward_to("upslope.nn")
