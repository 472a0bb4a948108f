"""`torch.func`, `torch.autograd.functional` and `forward_ad`."""

import pytest

import upslope as up
import upslope.torch as torch
from upslope.torch import func
from upslope.torch.autograd import forward_ad, functional
from upslope.torch.testing import assert_close


def test_results_keep_a_graph_only_if_something_can_use_it():
    x, weight = torch.tensor(2.0), torch.tensor(3.0, requires_grad=True)
    third = func.grad(func.jacfwd(func.grad(lambda x: x**4)))(x)
    assert (third.item(), third.requires_grad) == (48, False)
    func.grad(lambda x: weight * x**2)(x).backward()
    assert weight.grad.item() == 4
    with torch.no_grad():
        assert not func.grad(lambda x: weight * x**2)(x).requires_grad
    assert func.grad(lambda x: x * func.grad(lambda y: x + y)(x))(x).item() == 1
    assert func.jvp(lambda x: x * func.jvp(lambda y: x * y, (x,), (x,))[1], (x,), (x,))[1] == 24


def test_nests_positions_and_extra_results():
    def f(values, scale, x):
        return (values["a"] * x).sum() * scale, {"twice": x * 2, "name": "f"}

    x = torch.tensor([1.0, 2.0])
    ((first, second), aux) = func.grad(f, (0, -1), has_aux=True)({"a": x, "b": x}, 3, x + 1)
    assert_close((first, second), ({"a": 3 * x + 3, "b": 0 * x}, 3 * x))
    assert (aux["twice"].tolist(), aux["twice"].requires_grad, aux["name"]) == ([4, 6], False, "f")
    _, pull_back = func.vjp(lambda a, b: {"y": a * b}, x, x + 1)
    assert_close(pull_back({"y": torch.ones(2)}), (x + 1, x))
    assert_close(func.hessian(lambda x: x.prod())(x), 1 - torch.eye(2))
    assert_close(func.linearize(torch.square, x)[1](x), 2 * x * x)
    for product in (functional.hvp, functional.vhp):
        assert_close(product(lambda x: (x**3).sum(), x, x), (torch.tensor(9.0), 6 * x * x))


def test_gradients_for_each_sample_and_ensembles():
    models, x = [torch.nn.Linear(3, 1) for _ in range(2)], torch.randn(4, 3)
    weight = models[0].weight

    def output(parameters, x):
        return func.functional_call(models[0], parameters, x).sum()

    each = func.vmap(func.grad(output), (None, 0))(dict(models[0].named_parameters()), x)
    assert_close(each, {"weight": x[:, None], "bias": torch.ones(4, 1)})
    together = func.vmap(output, (0, None))(func.stack_module_state(models)[0], x)
    assert_close(together, torch.stack([model(x).sum() for model in models]))
    with pytest.raises(up.Error, match=r"cannot multiply|linear"):
        output({"weight": torch.ones(1, 7)}, x)
    assert models[0].weight is weight


def test_tied_weights_are_replaced_together():
    model = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False) for _ in range(2)))
    model[1].weight = model[0].weight
    values = {"0.weight": torch.full((1, 1), 3.0)}
    assert func.functional_call(model, values, torch.ones(1), strict=True).item() == 9
    with pytest.raises(up.Error, match="missing or unexpected"):
        func.functional_call(model, values, torch.ones(1), tie_weights=False, strict=True)


def test_vmap():
    x = torch.randn(2, 3)
    assert_close(torch.vmap(lambda a, b: (a + b, b), (1, None), (1, None))(x, 1), (x + 1, 1))
    assert torch.vmap(torch.cumsum, (0, None))(x[:0], 0).shape == (0, 3)
    same, different = (torch.vmap(torch.rand_like, randomness=k)(x) for k in ("same", "different"))
    assert (torch.equal(*same), torch.equal(*different)) == (True, False)
    with pytest.raises(up.Error, match="random numbers"):
        torch.vmap(torch.rand_like)(x)
    with pytest.raises(up.Error, match="one size"):
        torch.vmap(torch.add)(x, x.T)


def test_duals():
    x, weight = torch.tensor([1.0, 2.0]), torch.tensor(3.0, requires_grad=True)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones(2))
        primal, tangent = forward_ad.unpack_dual(weight * dual**2)
        assert forward_ad.unpack_dual(primal + tangent).tangent is None
        assert not forward_ad.unpack_dual(dual.sin()).tangent.requires_grad
    assert_close((primal, tangent), (3 * x**2, 6 * x))
    tangent.sum().backward()
    assert weight.grad.item() == 6
    with torch.no_grad(), forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(weight * forward_ad.make_dual(x, x)), (3 * x, 3 * x))


def test_a_function_in_the_style_of_the_transforms():
    class Square(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x * x)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_forward(*inputs))
        jvp = staticmethod(lambda ctx, tangent: 2 * ctx.saved_for_forward[0] * tangent)

    assert func.vmap(func.jacfwd(Square.apply))(torch.arange(3.0)).tolist() == [0, 2, 4]


def test_forward_mode_refuses_what_is_not_recorded():
    x, partly = torch.ones(2), lambda x: x + torch.no_grad()(torch.sin)(x)
    with pytest.raises(up.Error, match="no_grad"):
        func.jvp(partly, (x,), (x,))
    with forward_ad.dual_level(), pytest.raises(up.Error, match="no_grad"):
        forward_ad.unpack_dual(partly(forward_ad.make_dual(x, x)))
    assert_close(functional.jvp(partly, x, x)[1], x)


def test_a_checkpoint_is_recomputed_under_its_autocast():
    x = torch.ones(2, 2, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        y = up.checkpoint(lambda x: (x @ x).exp(), x / 4)
    y.sum().backward()
    assert_close(x.grad, torch.full((2, 2), 0.283), rtol=0.01, atol=0)


def test_keywords_of_grad_and_gradcheck():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    (rows,) = torch.autograd.grad(x**2, x, torch.eye(2), only_inputs=True, is_grads_batched=True)
    assert rows.tolist() == [[2, 0], [0, 4]]
    assert torch.autograd.gradgradcheck(torch.sin, x, check_fwd_over_rev=True, fast_mode=True)
