"""The hooks of modules."""

import copy

import pytest

import upslope as up
from upslope import nn


class Scale(nn.Module):
    def forward(self, x, by=1):
        return x * by


def test_forward_hooks_with_keywords_and_in_order():
    module = Scale()
    module.register_forward_pre_hook(lambda _, args: args[0] + 1)
    module.register_forward_pre_hook(
        lambda _, a, k: ((a[0] * 2,), {"by": 10}), prepend=True, with_kwargs=True
    )
    handle = module.register_forward_hook(lambda _, a, k, y: y + k["by"], with_kwargs=True)
    assert module(3) == 80
    handle.remove()
    assert module(3) == 70


def test_always_call():
    module, seen = Scale(), []
    module.register_forward_hook(lambda *_: seen.append("usual"))
    module.register_forward_hook(lambda _, args, y: seen.append(y), always_call=True)
    with pytest.raises(TypeError):
        module(None)
    assert seen == [None]


def test_a_copied_handle_removes_the_copys_hook():
    module = Scale()
    module.handle = module.register_forward_hook(lambda *_: 7)
    twin = copy.deepcopy(module)
    twin.handle.remove()
    assert (module(1), twin(1)) == (7, 1)


@pytest.mark.parametrize("inplace", [False, True])
def test_backward_hooks_see_and_replace_gradients(inplace):
    model, seen = nn.Sequential(Scale(), nn.ReLU(inplace)), []
    model[0].register_full_backward_hook(lambda _, *both: seen.extend(g[0].tolist() for g in both))
    model[1].register_full_backward_pre_hook(lambda _, out: (out[0] * 3,))
    model[1].register_full_backward_hook(lambda _, into, out: (into[0] + 1,))
    x = up.tensor([-1.0, 2], requires_grad=True)
    model(x).sum().backward()
    assert seen == [x.grad.tolist()] * 2 == [[1, 4]] * 2


def test_a_backward_hook_on_the_first_layer():
    layer, seen = nn.Linear(1, 1), []
    layer.register_full_backward_hook(lambda _, into, out: seen.append((into, out[0].item())))
    layer(up.ones(1)).backward()
    assert seen == [((None,), 1)]
    layer.register_full_backward_pre_hook(lambda _, out: out[0])
    with pytest.raises(up.Error, match="a tuple of 1 gradient"):
        layer(up.ones(1)).backward()


def test_state_hooks():
    def rename(old, new):
        return lambda _, state, prefix, *rest: state.update({prefix + new: state.pop(prefix + old)})

    model, calls = nn.Sequential(nn.Linear(1, 1)), []
    model[0].register_state_dict_pre_hook(lambda _, prefix, keep_vars: calls.append(prefix))
    model[0].register_state_dict_post_hook(rename("weight", "kernel"))
    model[0].register_load_state_dict_pre_hook(rename("kernel", "weight"))
    model.register_load_state_dict_post_hook(lambda _, keys: calls.append(keys.missing_keys.pop()))
    assert list(model.state_dict()) == ["0.bias", "0.kernel"]
    model.load_state_dict({"0.kernel": up.ones(1, 1)})
    assert (model[0].weight.item(), calls) == (1, ["0.", "0.bias"])
