"""What PyTorch's programs and other packages' optimisers use of `torch.optim`."""

import copy
import inspect
import pickle
import re

import pytest

import upslope as up
import upslope.torch as torch
from upslope.torch import _foreach
from upslope.torch.optim import swa_utils
from upslope.torch.optim.optimizer import required
from upslope.torch.testing import assert_close, make_tensor


def parameter():
    value = torch.ones(2, requires_grad=True)
    value.grad = torch.ones(2)
    return value


def test_keywords_that_only_tune_pytorch():
    assert "fused" in inspect.signature(torch.optim.AdamW).parameters
    assert torch.optim.RMSprop([parameter()], foreach=True, capturable=False).defaults["lr"] == 0.01
    with pytest.raises(up.Error, match="differentiable"):
        torch.optim.AdamW([parameter()], differentiable=True)
    with pytest.raises(up.Error, match="needs a value for lr"):
        torch.optim.Optimizer([parameter()], {"lr": required})


def test_hooks_run_once_and_are_not_copied():
    class Inner(torch.optim.SGD):
        pass

    class Outer(Inner):
        def step(self, closure=None):
            return super().step(closure)

    seen, optimizer = [], Outer([parameter()])
    Inner([parameter()]).register_step_pre_hook(print)
    optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: 7}))
    with optimizer.register_step_post_hook(lambda *args: seen.append("step")):
        assert optimizer.step() == 7
        assert copy.deepcopy(optimizer).step() is None
    optimizer.step()
    optimizer.register_state_dict_post_hook(lambda _, state: state | {"note": "saved"})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: seen.append(state["note"]))
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen == ["step", "saved"]


def test_a_pickled_optimizer_goes_on():
    optimizer = torch.optim.NAdam([("weight", parameter())], lr=torch.tensor(0.1))
    optimizer.step()
    other = pickle.loads(pickle.dumps(optimizer))
    groups = [each.param_groups[0] for each in (optimizer, other)]
    groups[1]["params"][0].grad = torch.ones(2)
    optimizer.step(), other.step()
    assert_close(groups[0]["params"], groups[1]["params"])
    assert groups[1]["param_names"] == ["weight"]


def test_averaged_models():
    model = torch.nn.BatchNorm1d(1)
    mean = swa_utils.AveragedModel(model)
    moving = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.5))
    for value in (1, 2, 6):
        model.weight.data.fill_(value)
        mean.update_parameters(model), moving.update_parameters(model)
    assert (mean.module.weight.item(), moving.module.weight.item()) == (3, 3.75)
    swa_utils.update_bn([(torch.full((2, 1), value), 0) for value in (1.0, 3.0)], mean)
    assert (mean.module.running_mean.item(), mean.module.momentum) == (2, 0.1)


def test_a_wrapper_loads_its_inner_optimizers_groups():
    inner = torch.optim.SGD([parameter()], 0.5)
    wrapper = torch.optim.Optimizer([parameter()], {})
    wrapper.defaults["own"] = 1
    wrapper.load_state_dict(inner.state_dict())
    assert wrapper.param_groups[0]["lr"] == 0.5


@pytest.mark.parametrize("name", [name for name in _foreach.__all__ if name.endswith("_")])
def test_foreach_in_place(name):
    pure = getattr(torch, name[9:-1], None) or {"copy": lambda x, y: y}.get(
        name[9:-1], lambda x: 0 * x
    )
    x, others = torch.tensor([0.25, 0.75, 0.5]), [torch.tensor([0.5, 0.5, torch.nan])]
    others *= (
        2
        if re.search("addc|lerp", name)
        else bool(re.search("add|sub|mul|div|pow|max|min|copy", name))
    )
    expected = pure(x, *others)
    getattr(torch, name)([x], *([other] for other in others))
    assert_close(x, expected, equal_nan=True)


def test_foreach():
    tensors = [torch.ones(2), torch.full((1,), 2.0)]
    torch._foreach_mul_(tensors, [2, 3])
    torch._foreach_addcmul_(tensors, tensors, torch._foreach_sign(tensors), [1, -2])
    assert [x.tolist() for x in torch._foreach_add(tensors, tensors, alpha=2)] == [[12, 12], [-18]]
    assert [x.item() for x in torch._foreach_norm(tensors, ord=1)] == [8, 6]
    assert torch._foreach_pow(2, tensors)[0].tolist() == [16, 16]
    with pytest.raises(up.Error, match="one length"):
        torch._foreach_add(tensors, tensors[:1])
    lists = [[tensors[0], tensors[1].half(), tensors[1]], []]
    groups = torch.optim.Optimizer._group_tensors_by_device_and_dtype(lists, with_indices=True)
    assert [(len(a), b, places) for (a, b), places in groups.values()] == [
        (2, [], [0, 2]),
        (1, [], [1]),
    ]


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (
            {"a": [torch.ones(2)]},
            {"a": [torch.tensor([1, 1.001])]},
            r"1 of 2.*\(1,\).*\['a'\]\[0\]",
        ),
        (torch.tensor(2**60), torch.tensor(2**60 + 1), "not close"),
        (torch.tensor(torch.nan), torch.tensor(torch.nan), "not close"),
        (torch.ones(2), torch.ones(1, 2), "shapes differ"),
        (torch.ones(2), torch.ones(2).half(), "types differ"),
        ([1.0], [1.0, 2.0], "indices differ"),
    ],
)
def test_assert_close_fails(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)


def test_made_tensors():
    x = make_tensor(50, dtype=torch.uint8, device="cpu", high=3, exclude_zero=True)
    assert set(x.tolist()) == {1, 2}
    y = make_tensor((2, 3), dtype=torch.float32, device="cpu", low=1, noncontiguous=True)
    assert (y.shape, y.is_contiguous(), bool(y.min() >= 1)) == ((2, 3), False, True)
