"""Recurrent layers, attention, hooks and `nn.utils`, in Upslope and in PyTorch."""
# ruff: noqa: E501

import numpy as np
import pytest
import torch

import upslope.torch as ours
from support import assert_close

PACKED = "rnn.pack_padded_sequence(x(6, 4, 3), [3, 6, 1, 3], enforce_sorted=False)"
HIDDEN = "t.arange(5) > t.tensor([[2], [4]])"
# A module, and the arguments of its call. `x` draws a tensor of the given sizes.
CALLS = [
    ("LSTM(3, 5, 2)", "x(6, 4, 3)"),
    ("LSTM(3, 37, 2, batch_first=True, bidirectional=True, proj_size=2)", "x(4, 6, 3), (x(4, 4, 2), x(4, 4, 37))"),
    ("LSTM(3, 5, bias=False)", "x(2, 3), (x(1, 5), x(1, 5))"),
    ("LSTM(3, 5, 2, bidirectional=True)", PACKED + ", (x(4, 4, 5), x(4, 4, 5))"),
    ("GRU(3, 20, 2, bidirectional=True)", "x(6, 1, 3), x(4, 1, 20)"),
    ("GRU(3, 5, bias=False, bidirectional=True)", PACKED),
    ("RNN(3, 5, 3, 'relu', dropout=0.5).eval()", "x(6, 3)"),
    ("RNN(3, 5)", "rnn.pack_sequence([x(5, 3), x(2, 3)])"),
    ("LSTMCell(3, 5)", "x(4, 3), (x(4, 5), x(4, 5))"),
    ("GRUCell(3, 5, False)", "x(3)"),
    ("RNNCell(3, 5)", "x(3), x(5)"),
    ("MultiheadAttention(8, 2, 0, True, True, True)", f"x(3, 2, 8), x(5, 2, 8), x(5, 2, 8), {HIDDEN}, True, x(3, 5) > 1"),
    ("MultiheadAttention(8, 2, add_bias_kv=True, kdim=3)", "x(3, 8), x(5, 3), x(5, 8), None, False"),
    ("Transformer(8, 2, 1, 2, 6, 0)", f"x(5, 2, 8), x(3, 2, 8), None, nn.Transformer.generate_square_subsequent_mask(3), x(3, 5) > 1, {HIDDEN}"),
    ("TransformerDecoderLayer(8, 2, 6, 0, 'gelu', batch_first=True, norm_first=True, bias=False)", f"x(2, 3, 8), x(2, 5, 8), None, None, None, {HIDDEN}"),
    ("utils.weight_norm(nn.Conv1d(2, 3, 2))", "x(2, 2, 4)"),
    ("utils.weight_norm(nn.GRU(2, 3), 'weight_hh_l0', None)", "x(5, 2, 2)"),
    ("utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2), dim=2)", "x(2, 2, 4)"),
    ("utils.spectral_norm(nn.ConvTranspose1d(2, 3, 2), n_power_iterations=2)", "x(2, 2, 4)"),
    ("utils.parametrizations.spectral_norm(nn.Linear(4, 3))", "x(2, 4)"),
    ("utils.parametrizations.spectral_norm(nn.LayerNorm(4))", "x(2, 4)"),
]  # fmt: skip

EXPRESSIONS = [
    "rnn.pad_sequence([x(2, 3), x(4, 3), x(0, 3)], False, 7, 'left')",
    f"rnn.pad_packed_sequence({PACKED}, True, -1, 8)",
    f"rnn.unpack_sequence({PACKED})",
    "rnn.unpad_sequence(x(2, 4), t.tensor([3, 1]), True)",
    "nn.functional.multi_head_attention_forward(x(3, 2, 4), x(5, 2, 4), x(5, 2, 4), 4, 2, x(12, 4), x(12), None, None, True, 0, x(4, 4), None, static_k=x(4, 5, 2), average_attn_weights=False)",
    "nn.utils.get_total_norm([x(2, 3), x(4)], 3)",
    "nn.utils.parameters_to_vector([x(2, 3), x(4)])",
    "nn.utils.fuse_conv_bn_weights(x(3, 2, 2), None, x(3), x(3).exp(), 0.1, x(3), x(3))",
    "nn.init.dirac_(x(6, 2, 3, 2), 2), nn.init.eye_(x(2, 3))",
]  # fmt: skip


def scope_of(library):
    rng = np.random.default_rng(0)

    def x(*sizes):
        drawn.append(library.tensor(rng.standard_normal(sizes, np.float32), requires_grad=True))
        return drawn[-1]

    drawn, nn = [], library.nn
    return {"t": library, "nn": nn, "rnn": nn.utils.rnn, "x": x, "drawn": drawn}


def leaves(value):
    return [x for v in value for x in leaves(v)] if isinstance(value, tuple | list) else [value]


def assert_same(actual, expected):
    for a, b in zip(leaves(actual), leaves(expected), strict=True):
        if isinstance(b, torch.Tensor):
            assert tuple(a.shape) == tuple(b.shape)
            assert_close(a.detach().numpy(), b.detach().numpy())
        else:
            assert a == b


@pytest.mark.parametrize(("module", "arguments"), CALLS)
def test_layers(module, arguments):
    results = []
    for scope in map(scope_of, (ours, torch)):
        layer, x = eval("nn." + module, scope), scope["x"]
        state = {name: x(*value.shape) / 3 for name, value in layer.state_dict().items()}
        layer.load_state_dict(state)
        scope["drawn"].clear()
        outputs = leaves(layer(*eval(f"[{arguments}]", scope)))
        sum(y.sin().sum() for y in outputs if y is not None and y.requires_grad).backward()
        gradients = [each.grad for each in (*scope["drawn"], *layer.parameters())]
        results.append([list(state), outputs, gradients, list(layer.buffers())])
    assert_same(*results)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_functions(text):
    assert_same(*(eval(text, scope_of(library)) for library in (ours, torch)))


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("inputs_need_gradients", [False, True])
def test_backward_hooks(inputs_need_gradients):
    def run(library):
        class Pair(library.nn.Module):
            def forward(self, a, number, b):
                return a * b * weight, number, a * weight

        x, log, module = scope_of(library)["x"], [], Pair()
        a, b = (x(3).requires_grad_(inputs_need_gradients) for _ in range(2))
        weight = x(3)
        module.register_full_backward_pre_hook(lambda _, out: (out[0] * 2, *out[1:]))
        module.register_full_backward_hook(lambda _, *gradients: log.append(gradients))
        if inputs_need_gradients:
            module.register_full_backward_hook(lambda _, g, out: (-g[0], *g[1:]), prepend=True)
        module(a, 5, b)[0].sum().backward()
        return log, a.grad, weight.grad

    assert_same(run(ours), run(torch))
