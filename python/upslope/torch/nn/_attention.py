"""`MultiheadAttention` as a function of its weights."""

from upslope._core import Error, Tensor
from upslope.nn._attention import _attend_heads, _extended, _in_projection, _split_heads
from upslope.nn.functional import linear

__all__ = ["multi_head_attention_forward"]


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """`MultiheadAttention.forward` with the given weights, for inputs of `[length, batch, width]`.

    `static_k` and `static_v`, of `[batch * num_heads, keys, width]`, replace the projected keys and
    values.
    """
    if query.shape[-1] != embed_dim_to_check:
        raise Error(f"the query's width is {query.shape[-1]}, not {embed_dim_to_check}")
    if (bias_k is None) != (bias_v is None):
        raise Error("give both bias_k and bias_v, or neither")
    packed = None if use_separate_proj_weight else in_proj_weight
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    inputs = _in_projection((query, key, value), packed, separate, in_proj_bias)
    q, k, v = (_split_heads(x, num_heads, 0) for x in inputs)
    k = k if static_k is None else static_k.unflatten(0, q.shape[:-2])
    v = v if static_v is None else static_v.unflatten(0, q.shape[:-2])
    heads, weights = _attend_heads(
        q,
        _extended(k, bias_k, add_zero_attn),
        _extended(v, bias_v, add_zero_attn),
        attn_mask=attn_mask,
        key_padding_mask=key_padding_mask,
        is_causal=is_causal,
        added_keys=(bias_k is not None) + add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        need_weights=need_weights,
        average=average_attn_weights,
    )
    return linear(heads.movedim(-2, 0).flatten(-2), out_proj_weight, out_proj_bias), weights
