"""What the table of operator cases does not check of the recurrent layers."""

import numpy as np
import pytest

import upslope as up
from support import assert_close
from upslope import nn
from upslope.nn.utils import rnn

KINDS = [nn.RNN, nn.GRU, nn.LSTM]


@pytest.mark.parametrize("kind", KINDS)
def test_a_layer_is_its_cell_step_by_step(kind):
    layer, cell = kind(3, 37), getattr(nn, f"{kind.__name__}Cell")(3, 37)
    cell.load_state_dict({name[:-3]: x for name, x in layer.state_dict().items()})
    x, state, outputs = up.randn(9, 5, 3), None, []
    for each in x:
        state = cell(each, state)
        outputs.append(state[0] if kind is nn.LSTM else state)
    results = []
    for module, output in ((layer, layer(x)[0]), (cell, up.stack(outputs))):
        # The last steps get no gradient.
        results.append([output, *up.autograd.grad(output[:6].sin().sum(), module.parameters())])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual.detach().numpy(), expected.detach().numpy())


def test_frozen_weights_and_checkpoints_leave_the_gradients_as_they_are():
    layer, x = nn.LSTM(2, 3, bidirectional=True), up.randn(5, 2, 2, requires_grad=True)
    wanted = x, layer.weight_hh_l0_reverse
    expected = up.autograd.grad(layer(x)[0].sum(), wanted)
    layer.weight_hh_l0.requires_grad_(False)
    actual = up.autograd.grad(up.checkpoint(layer, x)[0].sum(), wanted)
    assert all(map(up.equal, actual, expected))


def test_dropout_is_between_the_layers_in_training():
    layer, x = nn.RNN(2, 3, 2, dropout=1), up.randn(1, 4, 2)
    assert_close(layer(x)[0][0, 0].detach(), (layer.bias_ih_l1 + layer.bias_hh_l1).tanh().detach())
    assert not up.equal(layer(x)[0], layer.eval()(x)[0])


def test_a_cells_state_can_be_reset_in_place():
    cell, x = nn.LSTMCell(2, 3), up.ones(2, 2, requires_grad=True)
    h, c = cell(x)
    h[0] = c[0] = 0
    cell(up.ones(2, 2), (h, c))[0].sum().backward()
    assert x.grad.any(1).tolist() == [False, True]


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_runs_on_any_length(kind, tmp_path):
    options = {"proj_size": 2} if kind is nn.LSTM else {}
    layer = kind(2, 3, 2, batch_first=True, bidirectional=True, **options)
    up.export(layer, up.randn(2, 3, 2), tmp_path / "m.om", dynamic_axes={"input": [0, 1]})
    x = up.randn(3, 7, 2)
    actual = up.Model(tmp_path / "m.om").run({"input": x.numpy()})[0]
    assert_close(actual, layer(x)[0].detach().numpy())


def test_an_onnx_file_holds_each_weight_once(tmp_path):
    layer = nn.RNN(1, 100)
    up.export(layer, up.ones(8, 1, 1), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 2 * 4 * layer.weight_hh_l0.numel()


def test_a_batch_may_be_empty():
    output, (h, _) = nn.LSTM(2, 3)(up.ones(5, 0, 2))
    assert (output.shape, h.shape) == ((5, 0, 3), (1, 0, 3))


def test_packing_and_padding():
    sequences = [up.tensor([1, 2]), up.tensor([3, 4, 5]), up.tensor([6])]
    packed = rnn.pack_sequence(sequences, enforce_sorted=False)
    assert [x.tolist() for x in packed] == [[3, 1, 6, 4, 2, 5], [3, 2, 1], [1, 0, 2], [1, 0, 2]]
    assert [x.tolist() for x in rnn.unpack_sequence(packed)] == [[1, 2], [3, 4, 5], [6]]
    padded = rnn.pad_sequence(sequences, True, -1, "left")
    np.testing.assert_array_equal(padded, [[-1, 1, 2], [3, 4, 5], [-1, -1, 6]])


def test_mistakes():
    layer, x = nn.GRU(2, 3), up.ones(4, 2, 2)
    packed = rnn.pack_padded_sequence(x, [1, 4], enforce_sorted=False)
    for action, message in [
        (lambda: layer(up.ones(4, 2, 5)), "5 features, but its input_size is 2"),
        (lambda: layer(x[:0]), "at least one time"),
        (lambda: layer(x[None]), "2 or 3 axes"),
        (lambda: layer(x, up.ones(1, 1, 3)), r"state must be \[2, 3\], not \[1, 3\]"),
        (lambda: layer(x, up.ones(2, 2, 3)), r"state must be \[1, 2, 3\]"),
        (lambda: layer(packed, up.ones(1, 3, 3)), "2 sequences, but 3 states"),
        (lambda: layer(rnn.PackedSequence(up.ones(3, 2), up.tensor([1, 2]))), "never grow"),
        (lambda: layer(rnn.PackedSequence(up.ones(4, 2), up.tensor([2, 1]))), r"\[3, width\]"),
        (lambda: nn.LSTM(2, 3)(x, up.ones(1, 2, 3)), "a pair"),
        (lambda: rnn.pack_padded_sequence(x, [1, 4]), "enforce_sorted=False"),
        (lambda: rnn.pack_padded_sequence(x, [5, 0]), "from 1 to 4"),
        (lambda: rnn.pad_packed_sequence(packed, total_length=3), "total_length is 3"),
    ]:
        with pytest.raises(up.Error, match=message):
            action()
