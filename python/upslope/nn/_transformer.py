"""The transformer's encoder and decoder."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from upslope._core import DType, Error, Tensor
from upslope.nn import functional as F
from upslope.nn import init
from upslope.nn._attention import MultiheadAttention, _additive_mask, _causal_mask
from upslope.nn._containers import ModuleList
from upslope.nn._layers import Dropout, Linear
from upslope.nn._module import Module
from upslope.nn._normalization import LayerNorm

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]
Activation = str | Callable[[Tensor], Tensor]


def _as_function(activation: Activation) -> Any:
    if not isinstance(activation, str):
        return activation
    if activation not in ("relu", "gelu"):
        raise Error(f"the activation '{activation}' is not 'relu', 'gelu' or a function")
    return getattr(F, activation)


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList(copy.deepcopy(module) for _ in range(N))


def _attended(
    attention: Module, x: Tensor, keys: Tensor, mask: Any, padding: Any, is_causal: bool
) -> Any:
    masks = {"attn_mask": mask, "key_padding_mask": padding}
    return attention(x, keys, keys, **masks, need_weights=False, is_causal=is_causal)[0]


class _Layer(Module):
    """Some attentions and then an MLP. Each of those blocks has a numbered norm and dropout."""

    _attentions: tuple[str, ...] = ("self_attn",)

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        options: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            made = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **options)
            self.add_module(name, made)
        self.linear1 = Linear(d_model, dim_feedforward, **options)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **options)
        numbers = range(1, len(self._attentions) + 2)
        for number in numbers:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **options))
        for number in numbers:
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = _as_function(activation)

    def _sa_block(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        attended = _attended(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal)
        return self.dropout1(attended)

    def _mlp(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(_as_function(self.activation)(self.linear1(x))))

    def _run_blocks(
        self, x: Tensor, blocks: Iterable[tuple[Callable[[Tensor], Any], Any]]
    ) -> Tensor:
        for block, norm in blocks:
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x


class TransformerEncoderLayer(_Layer):
    """Self-attention and then a two-layer MLP, each with a residual connection and a layer norm.

    - `d_model`, `nhead`, `batch_first`: the `embed_dim`, `num_heads` and `batch_first` of its
      `MultiheadAttention`.
    - `dim_feedforward`: the MLP's hidden width.
    - `activation`: the MLP's, as "relu", "gelu" or a function.
    - `norm_first`: normalises each block's input (pre-norm), not the sum after it (post-norm).
    - `bias`: False leaves the biases out of the projections and the norms.
    """

    def _ff_block(self, x: Tensor) -> Any:
        return self.dropout2(self._mlp(x))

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

        return self._run_blocks(src, [(attend, self.norm1), (self._ff_block, self.norm2)])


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
    and `enable_nested_tensor` and `mask_check` have no effect.
    """

    def __init__(
        self,
        encoder_layer: TransformerEncoderLayer,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = _get_clones(encoder_layer, num_layers)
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


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's output, and then a two-layer MLP.

    Each has a residual connection and a layer norm. The arguments are `TransformerEncoderLayer`'s.
    """

    _attentions = ("self_attn", "multihead_attn")

    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        attended = _attended(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal)
        return self.dropout2(attended)

    def _ff_block(self, x: Tensor) -> Any:
        return self.dropout3(self._mlp(x))

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Returns a tensor of `tgt`'s shape. `memory` is the encoder's output.

        The masks are as in `MultiheadAttention.forward`, one set for each of the two attentions.
        """
        memory_masks = memory_mask, memory_key_padding_mask, memory_is_causal
        blocks = [
            (
                lambda x: self._sa_block(x, tgt_mask, tgt_key_padding_mask, tgt_is_causal),
                self.norm1,
            ),
            (lambda x: self._mha_block(x, memory, *memory_masks), self.norm2),
            (self._ff_block, self.norm3),
        ]
        return self._run_blocks(tgt, blocks)


class TransformerDecoder(Module):
    """A stack of `num_layers` copies of `decoder_layer`, followed by `norm` if it is given."""

    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Module | None = None
    ) -> None:
        super().__init__()
        self.layers = _get_clones(decoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Passes `tgt` through the layers, and gives each the same `memory` and masks."""
        for layer in self.layers:
            tgt = layer(
                tgt,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=bool(tgt_is_causal),
                memory_is_causal=memory_is_causal,
            )
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """A `TransformerEncoder` and a `TransformerDecoder`, each of which ends in a layer norm.

    `custom_encoder` and `custom_decoder` replace them. The other arguments are their layers'. All
    the matrices are then drawn anew, by `init.xavier_uniform_`.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        sizes = d_model, nhead, dim_feedforward
        options = dropout, activation, layer_norm_eps, batch_first, norm_first, bias, device, dtype

        def stack(kind: Any, layer: Any, count: int) -> Any:
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            return kind(layer(*sizes, *options), count, norm)

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        """Encodes `src`, and returns the decoder's output for `tgt`, which has that one's shape."""
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: str | None = None, dtype: DType | None = None
    ) -> Tensor:
        """A causal mask of `[sz, sz]`: -inf above the diagonal, and 0 elsewhere."""
        return _causal_mask(sz, sz, device, dtype)
