"""What `upslope.torch` adds to modules and parameters."""

import copy

import pytest

import upslope.torch as torch
from support import assert_close
from upslope.torch import nn


class Tagged(nn.Parameter):
    def __new__(cls, size, tag):
        parameter = super().__new__(cls, torch.ones(size), requires_grad=False)
        parameter.tag = tag
        return parameter


class Zeros(nn.Parameter):
    def __init__(self, size):
        super().__init__(torch.zeros(size))


def test_subclasses_of_parameter():
    tagged, zeros = copy.deepcopy((Tagged(2, tag="t"), Zeros(1)))
    assert (type(tagged), tagged.tag, tagged.tolist()) == (Tagged, "t", [1, 1])
    assert (type(zeros), zeros.requires_grad, tagged.requires_grad) == (Zeros, True, False)
    assert nn.Parameter().shape == (0,)
    with pytest.raises(TypeError, match="require_grad"):
        nn.Parameter(torch.ones(1), require_grad=False)


def test_a_module_may_call_the_next_constructor():
    class Named:
        def __init__(self, name):
            self.name = name

    class Both(nn.Module, Named):
        call_super_init = True

    assert Both(name="n").name == "n"
    with pytest.raises(TypeError, match="takes no arguments"):
        nn.Module(1)


def test_the_private_hook_takes_no_module():
    layer = nn.Linear(1, 1, bias=False)
    layer._register_load_state_dict_pre_hook(lambda state, *_: state.update(weight=state.pop("w")))
    layer.load_state_dict({"w": torch.ones(1, 1)})
    assert layer.type(torch.DoubleTensor).weight.dtype == torch.float64
    assert layer.weight.item() == 1


def test_skip_init_draws_nothing():
    before = torch.get_rng_state()
    assert nn.utils.skip_init(nn.LSTM, 2, 3).all_weights[0][1].device == "cpu"
    assert torch.equal(before, torch.get_rng_state())


def test_lazy_layers():
    def make():
        return nn.Sequential(nn.LazyConv1d(4, 1, groups=2), nn.LazyBatchNorm1d(), nn.LazyLinear(1))

    model, x = make(), torch.randn(2, 6, 5)
    held = list(model.parameters())
    model(x)
    assert [type(layer) for layer in model] == [nn.Conv1d, nn.BatchNorm1d, nn.Linear]
    assert [p.shape for p in held[::2]] == [(4, 3, 1), (4,), (1, 5)]
    assert all(type(p) is nn.Parameter and p.requires_grad for p in held)
    loaded = copy.deepcopy(make())
    loaded.load_state_dict(model.state_dict())
    assert torch.equal(loaded.eval()(x), model.eval()(x))


def test_fusing_a_batch_norm():
    conv, norm, x = nn.Conv1d(2, 3, 2, bias=False), nn.BatchNorm1d(3), torch.randn(4, 2, 5)
    norm(conv(x))
    fused = nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())
    assert_close(fused(x).numpy(), norm(conv(x)).numpy())
