"""Optimisers and forward mode give the CPU's results on each GPU."""

import pytest

import upslope as up
from support import assert_close


@pytest.mark.parametrize(
    "name", ["Adadelta", "Adagrad", "Adamax", "LBFGS", "NAdam", "RAdam", "RMSprop"]
)
def test_optimizers(device, name):
    def trained(place):
        x = up.tensor([0.5, -1.0, 2.0], device=place, requires_grad=True)
        optimizer = getattr(up.optim, name)([x], 0.02)

        def closure():
            optimizer.zero_grad()
            (loss := x.exp().sum()).backward()
            return loss

        for _ in range(1 if name == "LBFGS" else 7):
            optimizer.step(closure)
        return x.numpy()

    assert_close(trained(device), trained("cpu"))


def test_forward_mode(device):
    class Exp(up.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.exp())
            return y

        backward = staticmethod(lambda ctx, grad: grad * ctx.saved_tensors[0])

    def matrix(place):
        x = up.tensor([0.5, -1.0], device=place)
        return up.autograd.jacobian(lambda x: Exp.apply(x) * x.sum(), x, strategy="forward-mode")

    assert matrix(device).device == device
    assert_close(matrix(device).numpy(), matrix("cpu").numpy())
