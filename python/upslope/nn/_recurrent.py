"""Recurrent layers and their cells. The loop over time is in src/ops/recurrent."""

from collections.abc import Sequence
from typing import Any

from upslope import _operators as ops
from upslope._core import DType, Error, Tensor
from upslope.nn import functional as F
from upslope.nn import init
from upslope.nn._module import Module, Parameter
from upslope.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]
_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "LSTM": 4, "GRU": 3}
# In the order in which the operator takes them.
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
# The settings that a repr shows, unless they have these values.
_USUAL = {
    "proj_size": 0,
    "num_layers": 1,
    "bias": True,
    "batch_first": False,
    "dropout": 0,
    "bidirectional": False,
    "nonlinearity": "tanh",
}


def _rnn_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise Error(f"the nonlinearity '{nonlinearity}' is not 'tanh' or 'relu'")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    """What a layer and a cell share."""

    proj_size = 0

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if mode not in _GATES:
            raise Error(f"the mode '{mode}' is not one of {', '.join(_GATES)}")
        if hidden_size < 1:
            raise Error(f"the hidden_size must be positive, not {hidden_size}")
        self.mode, self.input_size, self.hidden_size, self.bias = (
            mode,
            input_size,
            hidden_size,
            bias,
        )

    def _add_weights(self, suffix: str, width: int, **options: Any) -> list[str | None]:
        """Returns their names, with None for those that are absent."""
        rows, output = _GATES[self.mode] * self.hidden_size, self.proj_size or self.hidden_size
        bias = (rows,) if self.bias else None
        projection = (output, self.hidden_size) if self.proj_size else None
        names: list[str | None] = []
        shapes = (rows, width), (rows, output), bias, bias, projection
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            names.append(None if shape is None else name + suffix)
            if shape is not None:
                self.register_parameter(name + suffix, Parameter(ops.zeros(shape, **options)))
        return names

    def reset_parameters(self) -> None:
        """Draws each weight and bias uniformly from within `1 / sqrt(hidden_size)` of zero."""
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def extra_repr(self) -> str:
        changed = [name for name, usual in _USUAL.items() if getattr(self, name, usual) != usual]
        settings = [f"{name}={getattr(self, name)}" for name in changed]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *settings])

    def _start(self, hx: Any, like: Tensor, leading: Sequence[int], is_batched: bool) -> list[Any]:
        """The parts of the first state, each `[*leading, size]`. The batch is the last of those."""
        sizes = [self.proj_size or self.hidden_size] + [self.hidden_size] * (self.mode == "LSTM")
        if hx is None:
            return [like.new_zeros((*leading, size)) for size in sizes]
        parts = [hx] if isinstance(hx, Tensor) else list(hx)
        if len(parts) != len(sizes):
            form = "a pair (h, c)" if len(sizes) == 2 else "one tensor"
            raise Error(f"the state of {type(self).__name__} must be {form}")
        for part, size in zip(parts, sizes, strict=True):
            # The operator checks the last two sizes, which may be symbolic.
            expected = [*(leading if is_batched else leading[:-1]), size]
            if part.ndim != len(expected) or (len(leading) > 1 and len(part) != leading[0]):
                name = type(self).__name__
                raise Error(f"this {name}'s state must be {expected}, not {list(part.shape)}")
        return parts if is_batched else [part.unsqueeze(-2) for part in parts]

    def _finish(self, parts: Sequence[Tensor], is_batched: bool) -> Any:
        parts = parts if is_batched else [part.squeeze(-2) for part in parts]
        return tuple(parts) if self.mode == "LSTM" else parts[0]


class RNNBase(_Recurrent):
    """The base of `RNN`, `LSTM` and `GRU`. `mode` is "RNN_TANH", "RNN_RELU", "LSTM" or "GRU"."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        if num_layers < 1 or not 0 <= dropout <= 1:
            raise Error(f"needs num_layers >= 1 and 0 <= dropout <= 1, not {num_layers}, {dropout}")
        if not 0 <= proj_size < hidden_size:
            raise Error(f"the proj_size must be from 0 to {hidden_size - 1}, not {proj_size}")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        directions = ["", "_reverse"] if bidirectional else [""]
        inner = (proj_size or hidden_size) * len(directions)
        # The weights are read by name in each call, since a user may replace or compute them.
        self._weight_names = tuple(
            tuple(self._add_weights(f"_l{layer}{direction}", width, device=device, dtype=dtype))
            for layer, width in enumerate([input_size] + [inner] * (num_layers - 1))
            for direction in directions
        )
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Does nothing: the weights need not lie side by side."""

    def _run_layers(self, x: Tensor, start: list[Tensor], batch_sizes: list[int]) -> list[Tensor]:
        """Returns the output, and then the parts of the last state."""
        states = zip(*(part.unbind() for part in start), strict=True)
        remaining, ends = iter(zip(self._weight_names, states, strict=True)), []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training) if layer else x
            outputs = []
            for reverse in (False, True) if self.bidirectional else (False,):
                names, state = next(remaining)
                weights = [None if name is None else getattr(self, name) for name in names]
                output, *end = ops._recurrent_layer(
                    self.mode, weights, x, state, batch_sizes, reverse
                )
                outputs.append(output)
                ends.append(end)
            x = ops.cat(outputs, -1) if self.bidirectional else outputs[0]
        return [x, *map(ops.stack, zip(*ends, strict=True))]

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """Returns the last layer's hidden state at each time, and the last state of all layers.

        `input` is `[time, batch, input_size]`, or with `batch_first` `[batch, time, input_size]`,
        or just `[time, input_size]`, or a `PackedSequence`. The output has the same form, with the
        two directions side by side.

        `hx` is the first state, by default zeros: `[layers * directions, batch, hidden_size]`, or
        for an LSTM a pair `(h, c)` of those.
        """
        count = len(self._weight_names)
        if isinstance(input, PackedSequence):
            data, sizes, order, inverse = input
            start = self._start(hx, data, (count, int(sizes[0])), True)
            if hx is not None and start[0].shape[1] != sizes[0]:  # indexing would hide that
                raise Error(f"there are {sizes[0]} sequences, but {start[0].shape[1]} states")
            start = start if order is None else [part[:, order] for part in start]
            data, *end = self._run_layers(data, start, sizes.tolist())
            end = end if inverse is None else [part.index_select(1, inverse) for part in end]
            return input._replace(data=data), self._finish(end, True)
        if input.ndim not in (2, 3):
            raise Error(f"{type(self).__name__} needs 2 or 3 axes, not {list(input.shape)}")
        is_batched = input.ndim == 3
        is_swapped = is_batched and self.batch_first
        x = input.transpose(0, 1) if is_swapped else input if is_batched else input.unsqueeze(1)
        x, *end = self._run_layers(x, self._start(hx, x, (count, x.shape[1]), is_batched), [])
        output = x.transpose(0, 1) if is_swapped else x if is_batched else x.squeeze(1)
        return output, self._finish(end, is_batched)


class RNN(RNNBase):
    """Elman's recurrent layers: `h = tanh(W_ih x + b_ih + W_hh h + b_hh)`, or with "relu".

    The other arguments and the names of the parameters are as in `LSTM`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        settings = num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        super().__init__(_rnn_mode(nonlinearity), input_size, hidden_size, *settings)


class LSTM(RNNBase):
    """Long short-term memory layers.

    Each step splits `W_ih x + b_ih + W_hh h + b_hh` into the gates i, f, g and o, and sets
    `c = sigmoid(f) * c + sigmoid(i) * tanh(g)` and `h = sigmoid(o) * tanh(c)`.

    - `num_layers`: each reads the hidden states of the one before, through `dropout` in training.
    - `bidirectional`: each layer also runs from the last time to the first, with other weights.
    - `proj_size`: if not 0, each h is multiplied by `W_hr`, down to that size.

    The parameters of layer 0 are `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0` and
    `weight_hr_l0`. Those of the second direction end in `_reverse`.

    ```python
    lstm = nn.LSTM(10, 20, num_layers=2)
    output, (h, c) = lstm(up.randn(5, 3, 10))
    ```
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        settings = num_layers, bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        super().__init__("LSTM", input_size, hidden_size, *settings)


class GRU(RNNBase):
    """Layers of gated recurrent units. The arguments and the parameters' names are as in `LSTM`.

    Each step splits `a = W_ih x + b_ih` and `b = W_hh h + b_hh` into the parts r, z and n, and sets
    `n = tanh(a_n + sigmoid(a_r + b_r) * b_n)` and `h = n + sigmoid(a_z + b_z) * (h - n)`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        settings = num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        super().__init__("GRU", input_size, hidden_size, *settings)


class RNNCellBase(_Recurrent):
    """The base of `RNNCell`, `LSTMCell` and `GRUCell`."""

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, **options: Any
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_weights("", input_size, **options)
        for name in () if bias else ("bias_ih", "bias_hh"):
            self.register_parameter(name, None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """Returns the state after `hx`, which by default is zeros.

        `input` is `[batch, input_size]` or `[input_size]`. A state is `[batch, hidden_size]` or
        `[hidden_size]`, or for an LSTM a pair `(h, c)` of those.
        """
        if input.ndim not in (1, 2):
            raise Error(f"{type(self).__name__} needs 1 or 2 axes, not {list(input.shape)}")
        is_batched = input.ndim == 2
        x = input[None] if is_batched else input[None, None]
        start = self._start(hx, x, (x.shape[1],), is_batched)
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh, None
        _, *end = ops._recurrent_layer(self.mode, weights, x, start, [], False)
        # Copies, since backward needs the state, and a caller may reset some of it in place.
        return self._finish([part.clone() for part in end], is_batched)


class RNNCell(RNNCellBase):
    """One step of `RNN`, with the parameters `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        mode = _rnn_mode(nonlinearity)
        super().__init__(mode, input_size, hidden_size, bias, device=device, dtype=dtype)


class LSTMCell(RNNCellBase):
    """One step of `LSTM`, with the parameters `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device=device, dtype=dtype)


class GRUCell(RNNCellBase):
    """One step of `GRU`, with the parameters `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device=device, dtype=dtype)
