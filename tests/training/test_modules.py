import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import upslope as up
from support import assert_close
from upslope import nn
from upslope.nn import functional as F


def gradients_in(dtype, function, arrays):
    inputs = [up.tensor(array, dtype, requires_grad=True) for array in arrays]
    result = function(*inputs)
    weights = np.random.default_rng(0).standard_normal(result.shape)
    return [g.numpy() for g in up.autograd.grad(result, inputs, up.tensor(weights, dtype))]


def assert_kernels_match_bodies(function, *arrays):
    """float64 runs the bodies, which finite differences check."""
    both = (gradients_in(dtype, function, arrays) for dtype in (up.float32, up.float64))
    for actual, expected in zip(*both, strict=True):
        assert_close(actual, expected)


@pytest.mark.usefixtures("simd")
@settings(max_examples=60)
@given(
    channels=st.sampled_from(
        [(1, 5, 1), (3, 16, 1), (20, 70, 1), (6, 32, 2), (8, 12, 4), (19, 19, 19), (32, 32, 32)]
    ),
    window=st.tuples(*[st.integers(1, 3)] * 3),
    pad=st.integers(0, 3),
    width=st.sampled_from([7, 16, 101, 200]),
)
def test_convolution_gradients(channels, window, pad, width):
    (inputs, outputs, groups), (size, stride, gap), rng = channels, window, np.random.default_rng(0)
    assert_kernels_match_bodies(
        lambda x, w: F.conv2d(x, w, None, stride, pad, gap, groups),
        rng.standard_normal((3, inputs, 8, width)),
        rng.standard_normal((outputs, inputs // groups, size, size)),
    )


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (3, 1, 1), (2, 3, 1)])
def test_pooling_gradients_with_ties(pool, size, stride, pad, rng):
    x = rng.integers(0, 3, (2, 21, 13, 12)).astype(float)
    assert_kernels_match_bodies(lambda x: pool(x, size, stride, pad, ceil_mode=True), x)


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("sizes", [(7, 300, 32), (130, 48, 80), (5, 1040, 16)])
def test_product_gradients(sizes, rng):
    rows, depth, columns = sizes
    shapes = (2, rows, depth), (columns, depth), columns
    assert_kernels_match_bodies(F.linear, *map(rng.standard_normal, shapes))


def test_a_convolutions_result_can_be_viewed():
    conv = nn.Conv2d(2, 3, 1)
    y = conv(up.ones(2, 2, 2, 2)).relu()
    expected = y.numpy().reshape(2, -1).copy()
    flat = y.view(2, -1)
    np.testing.assert_array_equal(flat.detach(), expected)
    flat.sum().backward()
    assert conv.bias.grad.tolist() == [8.0 * (value > 0) for value in expected[0, ::4]]
    flat.detach().fill_(7)
    assert (y == 7).all()

    shared = conv(up.ones(2, 2, 2, 2)).detach()
    shared[0].view(-1).zero_()
    assert not shared[0].any()


def test_batch_norm_keeps_running_statistics(rng):
    x, norm = rng.standard_normal((5, 2, 3), np.float32), nn.BatchNorm1d(2, momentum=0.5)
    norm(up.tensor(x))
    mean, variance = x.mean((0, 2)) / 2, (1 + x.var((0, 2), ddof=1)) / 2
    expected = (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)
    assert_close(norm.eval()(up.tensor(x)).numpy(), expected)
    assert norm.num_batches_tracked == 1
    with pytest.raises(up.Error, match="more than one value"):
        norm.train()(up.ones(1, 2))


def test_dropout():
    up.manual_seed(0)
    x, layer = up.ones(100_001, requires_grad=True), nn.Dropout(0.2)
    y = layer(x)
    y.sum().backward()
    assert set(y.tolist()) == {0, 1.25}
    assert abs(y.mean().item() - 1) < 0.01
    assert up.equal(x.grad, y)
    assert layer.eval()(x) is x


def test_the_padding_row_of_an_embedding_has_no_gradient():
    table = nn.Embedding(3, 2, padding_idx=0)
    table(up.tensor([0, 2, 2])).sum().backward()
    assert table.weight.grad.tolist() == [[0, 0], [0, 0], [2, 2]]
    with pytest.raises(up.Error, match="negative"):
        table(up.tensor([-1]))


def tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2, affine=False), nn.Linear(2, 2, False))
    model[2].weight = model[0].weight
    model.register_buffer("scratch", up.ones(1), persistent=False)
    return model


def test_names_copies_and_conversions():
    model = tied()
    assert [name for name, _ in model.named_parameters()] == ["0.weight", "0.bias"]
    statistics = ["1.running_mean", "1.running_var", "1.num_batches_tracked"]
    assert list(model.state_dict()) == ["0.weight", "0.bias", *statistics, "2.weight"]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin[2].weight is twin[0].weight
        assert isinstance(twin[0].weight, nn.Parameter)
        assert up.equal(twin[0].weight, model[0].weight)
        nn.init.zeros_(twin[0].weight)
        assert model[0].weight.any()
    types = {tensor.dtype for tensor in model.double().state_dict().values()}
    assert types == {up.float64, up.int64}


def test_a_state_that_does_not_fit_changes_nothing():
    model = tied()
    state = {name: tensor + 1 for name, tensor in model.state_dict().items()}
    with pytest.raises(up.Error, match=r"'2.weight' is \[3\].*unexpected: extra"):
        model.load_state_dict(state | {"2.weight": up.ones(3), "extra": up.ones(1)})
    assert not model[1].running_mean.any()
    assert model.load_state_dict({"0.bias": np.ones(2)}, strict=False).missing_keys[0] == "0.weight"
    assert model[0].bias.tolist() == [1, 1]


def test_losses(rng):
    x, labels = up.tensor(rng.standard_normal((4, 3))), up.tensor([2, -100, 0, 1])
    weight, target = up.tensor([1, 2, 3], up.float64), up.tensor(rng.random((4, 3)))
    pairs = [
        (nn.NLLLoss(weight)(x.log_softmax(1), labels), nn.CrossEntropyLoss(weight)(x, labels)),
        (nn.BCELoss()(x.sigmoid(), target), (x.exp().log1p() - x * target).mean()),
        (nn.BCEWithLogitsLoss()(x, target), (x.exp().log1p() - x * target).mean()),
        (nn.SmoothL1Loss(beta=2)(up.tensor([1.0, -5]), up.zeros(2)), (0.25 + 4) / 2),
    ]
    for actual, expected in pairs:
        assert actual.item() == pytest.approx(float(expected))
    with pytest.raises(up.Error, match="reshape or expand"):
        F.mse_loss(up.ones(3, 1), up.ones(3))


def test_attention_gives_one_result_with_and_without_weights():
    layer, x = nn.MultiheadAttention(8, 2), up.randn(5, 2, 8)
    options = {"key_padding_mask": up.arange(5) > up.tensor([[2], [4]]), "is_causal": True}
    output, weights = layer(x, x, x * 1, **options)
    assert_close(layer(x, x, x, need_weights=False, **options)[0].numpy(), output.numpy())
    assert not weights.triu(1).any()
    assert not weights[0, :, 3:].any()


def test_a_layer_that_holds_an_operator_is_copied():
    layer = nn.TransformerEncoderLayer(4, 2, activation=F.gelu)
    assert len(nn.TransformerEncoder(layer, 2).layers) == 2
    assert pickle.loads(pickle.dumps(F.gelu)) is F.gelu


def test_hooks_and_graphs_outlast_freezing():
    weight, seen = up.ones(2, requires_grad=True), []
    weight.register_hook(lambda gradient: seen.append(gradient.tolist()))
    loss = (weight * 3).sum()
    weight.requires_grad_(False).requires_grad_(True)
    loss.backward()
    assert seen == [weight.grad.tolist()] == [[3, 3]]


def test_gradients_at_the_bounds():
    x = up.tensor([-1.0, 0, 3, 6], requires_grad=True)
    F.relu6(x).sum().backward()
    assert (F.relu6(x).tolist(), x.grad.tolist()) == ([0, 0, 3, 6], [0, 0, 1, 0])
    p = up.tensor([0.0, 1, 0], requires_grad=True)
    F.binary_cross_entropy(p, up.tensor([1.0, 0, 0]), reduction="sum").backward()
    assert p.grad.tolist()[:2] == pytest.approx([-1e12, 1e12])


def test_float16_is_rounded_only_at_the_end():
    def half(*values):
        return up.tensor(values, dtype=up.float16)

    assert half(11.5).cosh().item() == half(11.5).sinh().item() == np.float16(np.cosh(11.5))
    assert F.softplus(half(1000), beta=100).item() == 1000
    assert F.normalize(half(0, 0), dim=0).tolist() == [0, 0]
    assert F.nll_loss(half(-1).expand(70_000, 1), up.zeros(70_000, dtype=up.int64)).item() == 1


def test_operands_that_would_broadcast_into_nonsense():
    assert F.cosine_similarity(up.ones(2, 1), up.ones(2, 3)).tolist() == pytest.approx([1, 1])
    rows = up.ones(1, 2, 4)
    for action, message in [
        (lambda: F.glu(up.ones(3)), "even number"),
        (lambda: F.mse_loss(up.tensor(1.0), up.ones(3)), "reshape or expand"),
        (lambda: F.scaled_dot_product_attention(rows, rows, rows, up.eye(2).long()), "bool one"),
    ]:
        with pytest.raises(up.Error, match=message):
            action()


def test_an_encoders_layer_may_have_its_own_names_for_the_masks():
    class Layer(nn.Module):
        def forward(self, x, mask, padding, causal):
            return x + mask + causal

    encoder = nn.TransformerEncoder(Layer(), 2)
    assert encoder(up.zeros(1), up.full((1,), 3.0), is_causal=True).tolist() == [8]


def test_a_slice_of_a_sequence_with_its_own_arguments_keeps_its_layers():
    class Perceptron(nn.Sequential):
        def __init__(self, *widths):
            super().__init__(*map(nn.Linear, widths, widths[1:]))

    assert len(Perceptron(2, 3, 4, 5)[:2]) == 2


def test_a_model_loads_its_own_state_when_a_child_leaves_some_out():
    class BiasOnly(nn.Linear):
        def state_dict(self):
            return {"bias": self.bias.detach()}

    first, second = nn.Sequential(BiasOnly(2, 2)), nn.Sequential(BiasOnly(2, 2))
    second.load_state_dict(first.state_dict())
    assert second[0].bias.tolist() == first[0].bias.tolist()


def test_modules_go_on_sharing_a_buffer_in_another_type():
    model, shared = nn.Sequential(nn.Identity(), nn.Identity()), up.ones(2)
    for layer in model:
        layer.register_buffer("table", shared)
    assert model.double()[0].table is model[1].table


def test_buffers_by_assignment_and_members_by_path():
    model = tied()
    model[0].kept, model[0].scratch = nn.Buffer(up.ones(1)), nn.Buffer(up.ones(1), persistent=False)
    model[0].scratch = model[0].scratch + 1
    assert list(copy.deepcopy(model)[0].state_dict()) == ["weight", "bias", "kept"]
    assert model.get_buffer("0.scratch").item() == 2
    assert model.get_parameter("2.weight") is model[0].weight
    names = [name for name, _ in model.named_parameters(remove_duplicate=False)]
    assert names == ["0.weight", "0.bias", "2.weight"]
    assert [name for name, _ in model.named_modules({model[1]})] == ["", "0", "2"]
    assert {"kept", "weight", "forward"} < set(dir(model[0]))
    model.set_submodule("1", model[0])
    assert model.get_submodule("1") is model[0]
    for getter in (model.get_parameter, model.get_submodule):
        with pytest.raises(AttributeError, match="'kept' of Linear is not"):
            getter("0.kept")


def test_loading_by_assignment():
    layer, weight = nn.Linear(1, 1, device="meta"), up.ones(1, 1, dtype=up.float64)
    layer.bias.requires_grad_(False)
    layer.load_state_dict({"weight": weight, "bias": up.ones(1)}, assign=True)
    assert layer.weight.data_ptr() == weight.data_ptr()
    assert [p.requires_grad for p in layer.parameters()] == [True, False]


@pytest.mark.parametrize("make", [nn.ModuleList, lambda items: nn.Sequential(*items)])
def test_containers_act_as_lists(make):
    a, b, c = nn.ReLU(), nn.Tanh(), nn.GELU()
    items = make([a]) + make([b])
    items += items
    items.insert(-1, c)
    del items[:1]
    assert items.pop(1) is a
    assert list(items.named_modules(remove_duplicate=False))[1:] == [("0", b), ("1", c), ("2", b)]


def test_containers_act_as_dicts():
    weights = nn.ParameterDict({"b": up.ones(1), "a": up.ones(2)})
    weights.update([("c", None)])
    assert list(weights) == ["a", "b", "c"]
    assert isinstance(weights.pop("b"), nn.Parameter)
    assert list(weights.state_dict()) == ["a"]
    layers = nn.ModuleDict([("x", nn.ReLU()), ("y", nn.ReLU())])
    del layers["x"]
    assert ("x" in layers, "y" in layers) == (False, True)


def test_added_keys_are_never_hidden():
    layer, x = nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True), up.randn(3, 4)
    output, weights = layer(x, x, x, is_causal=True)
    assert (weights[0] > 0).tolist() == [True, False, False, True, True]
    assert_close(layer(x, x, x, need_weights=False, is_causal=True)[0].numpy(), output.numpy())


def test_a_transformers_decoder_does_not_look_ahead():
    model, source, target = nn.Transformer(4, 2, 1, 2, 8, 0), up.randn(5, 2, 4), up.randn(3, 2, 4)
    whole = model(source, target, tgt_mask=model.generate_square_subsequent_mask(3))
    assert_close(model(source, target[:2], tgt_is_causal=True).numpy(), whole[:2].numpy())
