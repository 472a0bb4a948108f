"""A method that a subclass overrides is called where PyTorch calls it."""

import copy

import numpy as np
import pytest

import upslope as up
from upslope import nn

# Each has arguments, and an attribute that its override may read.
RESETTABLE = {
    "Linear": ((2, 3), "out_features"),
    "Embedding": ((2, 3), "padding_idx"),
    **{f"Conv{n}d": ((2, 3, 1), "padding_mode") for n in (1, 2, 3)},
    **{f"ConvTranspose{n}d": ((2, 3, 1), "output_padding") for n in (1, 2, 3)},
    **{f"BatchNorm{n}d": ((2,), "running_mean") for n in (1, 2, 3)},
    "LayerNorm": ((2,), "elementwise_affine"),
    "RMSNorm": ((2,), "elementwise_affine"),
    "GroupNorm": ((1, 2), "affine"),
    "PReLU": ((2,), "init"),
}


@pytest.mark.parametrize("name", RESETTABLE)
def test_reset_parameters(name):
    arguments, attribute = RESETTABLE[name]

    class Sevens(getattr(nn, name)):
        def reset_parameters(self):
            getattr(self, attribute)
            nn.init.constant_(self.weight, 7)

    assert (Sevens(*arguments).weight == 7).all()

    up.manual_seed(0)
    layer = getattr(nn, name)(*arguments)
    fresh = copy.deepcopy(layer.state_dict())
    layer.adapter = nn.Parameter(up.ones(1))
    for tensor in layer.state_dict().values():
        tensor.fill_(9)
    up.manual_seed(0)
    layer.reset_parameters()
    assert all(up.equal(layer.state_dict()[key], value) for key, value in fresh.items())
    assert layer.adapter == 9


def test_the_steps_of_layers():
    class Norm(nn.BatchNorm2d):
        def reset_running_stats(self):
            self.running_var.fill_(4)

        def _check_input_dim(self, input):
            pass

    class Attention(nn.MultiheadAttention):
        def _reset_parameters(self):
            nn.init.ones_(self.in_proj_weight)
            nn.init.ones_(self.out_proj.weight)

    class Negated(nn.Conv1d):
        def _conv_forward(self, input, weight, bias):
            return super()._conv_forward(input, -weight, None)

    class Block(nn.TransformerEncoderLayer):
        def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
            return attn_mask.exp().sum()

        def _ff_block(self, x):
            return self.activation(up.tensor([-1.0, 5]))

    class Backward(nn.Sequential):
        def __iter__(self):
            return reversed(self._modules.values())

    assert Norm(1, eps=0).eval()(up.ones(1, 1)).item() == 0.5
    assert Attention(2, 1, bias=False)(*[up.ones(1, 2)] * 3)[0].tolist() == [[4, 4]]
    conv = Negated(1, 1, 1)
    assert conv(up.ones(1, 1)).item() == -conv.weight.item()
    encoder = nn.TransformerEncoder(Block(2, 1, norm_first=True), 1)
    assert encoder(up.zeros(2, 2), up.ones(2, 2).triu(1).bool()).tolist() == [[3, 8]] * 2
    layers = Backward(nn.Tanh(), nn.Hardtanh(2, 3), nn.Hardtanh(4, 5))
    assert layers[1:](up.zeros(1)).item() == 3


def test_conversions_go_through_apply():
    class Cached(nn.Linear):
        def _apply(self, fn):
            self.cache = fn(self.cache)
            return super()._apply(fn)

    weight = up.ones(2)
    model = nn.Sequential(Cached(2, 2), nn.NLLLoss(weight))
    model[0].cache, parameter = up.ones(1), model[0].weight
    parameter.sum().backward()
    model.double()
    assert model[0].weight is parameter
    converted = model[0].cache, parameter, parameter.grad, model[1].weight
    assert {tensor.dtype for tensor in converted} == {up.float64}
    assert weight.dtype == up.float32


class Adapter(nn.Linear):
    """Merges its change into the weight in eval mode, as LoRA does."""

    def __init__(self):
        super().__init__(2, 2)
        nn.init.ones_(self.weight)
        self.is_merged = False

    def train(self, mode=True):
        if mode == self.is_merged:
            self.weight.data += -1 if mode else 1
            self.is_merged = not mode
        return super().train(mode)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("modes", range(16))
def test_export_restores_each_mode_by_calling_train(tmp_path, modes, fails):
    shared = Adapter()
    model = nn.Sequential(shared, nn.Sequential(Adapter(), shared))
    for bit, module in enumerate((model, model[1], model[1][0], shared)):
        module.train(bool(modes >> bit & 1))

    def condition():
        adapters = [(m.is_merged, m.weight.tolist()) for m in (shared, model[1][0])]
        return adapters, [m.training for m in model.modules()]

    before = condition()
    if fails:
        with pytest.raises(up.Error, match=r"linear|matmul"):
            up.export(model, up.ones(1, 3), tmp_path / "m.om")
    else:
        up.export(model, up.ones(1, 2), tmp_path / "m.om")
    assert condition() == before


class Counter(nn.Module):
    count = 0

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]


def test_extra_state(tmp_path):
    first, second = (nn.Sequential(Counter(), nn.Linear(1, 1)) for _ in range(2))
    first[0].count = 7
    up.save(first.state_dict(), tmp_path / "c")
    state = up.load(tmp_path / "c")
    assert list(state) == ["0._extra_state", "1.weight", "1.bias"]
    with pytest.raises(up.Error, match=r"'1.bias' is \[2\]"):
        second.load_state_dict(state | {"1.bias": up.ones(2)})
    assert second[0].count == 0
    second.load_state_dict(state)
    assert second[0].count == 7
    state["1._extra_state"] = state.pop("0._extra_state")
    assert second.load_state_dict(state, False) == (["0._extra_state"], ["1._extra_state"])


def test_a_childs_state_dict():
    class Positional(nn.Linear):
        def state_dict(self, destination=None, prefix="", keep_vars=False):
            state = super().state_dict(destination, prefix, keep_vars)
            del state[prefix + "weight"]
            return state

    class Bare(nn.Linear):
        def state_dict(self):
            return {"weight": self.weight}

    class Saver(nn.Linear):
        def _save_to_state_dict(self, destination, prefix, keep_vars):
            destination[prefix + "both"] = up.cat([self.weight[0], self.bias])

    model = nn.Sequential(Positional(1, 1), Bare(1, 1), Saver(1, 1))
    state = model.state_dict(prefix="m.", keep_vars=True)
    assert list(state) == ["m.0.bias", "m.1.weight", "m.2.both"]
    assert state["m.0.bias"] is model[0].bias


def test_a_module_loads_what_its_own_state_dict_gives():
    class Partial(nn.Linear):
        def state_dict(self):
            return {"bias": self.bias, "average": self.average}

    class Copying(Partial):
        def state_dict(self):
            return {"bias": self.bias, "average": self.average.clone()}

    layer, copying = Partial(1, 1), Copying(1, 1)
    layer.average, copying.average = up.zeros(1), up.zeros(1)
    state = {"bias": up.ones(1), "average": up.ones(1)}
    assert layer.load_state_dict(state) == (["weight"], [])
    assert layer.bias == layer.average == 1
    with pytest.raises(up.Error, match="unexpected: average"):
        copying.load_state_dict(state)


class Versioned(nn.Linear):
    """Its first version kept the negative of the weight, under another name."""

    _version = 2

    def _load_from_state_dict(
        self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
    ):
        if local_metadata.get("version", 1) < 2:
            state_dict[prefix + "weight"] = -state_dict.pop(prefix + "kernel")
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        self.doubled = self.weight.item() * 2


def test_load_from_state_dict(tmp_path):
    model, old = nn.Sequential(Versioned(1, 1, False)), {"0.kernel": np.ones((1, 1))}
    model.load_state_dict(old)
    assert (model[0].doubled, list(old)) == (-2, ["0.kernel"])
    up.save([{}, {"model": model.state_dict()}], tmp_path / "c")
    with pytest.raises(up.Error, match="unexpected: other"):
        model.load_state_dict({"0.kernel": up.zeros(1, 1), "other": up.ones(1)})
    assert model[0].weight == -1
    other = nn.Sequential(Versioned(1, 1, False))
    other.load_state_dict(up.load(tmp_path / "c")[1]["model"])
    assert other[0].doubled == -2


def test_keys_that_belong_to_nobody():
    model = nn.Sequential(nn.Linear(1, 1, False))
    strays = ["0", "0.bias", "0.weight.scale", "00.weight"]
    state = model.state_dict() | dict.fromkeys(strays, up.ones(1))
    assert sorted(model.load_state_dict(state, False).unexpected_keys) == strays
