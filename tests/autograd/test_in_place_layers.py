"""In-place code that trains in PyTorch trains here, and the rest is refused in the user's terms."""

import numpy as np
import pytest

import upslope as up
from upslope import nn
from upslope.nn import functional as F


@pytest.fixture
def x(rng):
    return up.tensor(rng.uniform(0.2, 1, (2, 2, 4, 4)), requires_grad=True)


@pytest.mark.parametrize("call", [lambda f, x: f(x), up.checkpoint])
@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d(2),
        nn.MaxPool3d(2),
        nn.AdaptiveMaxPool2d(1),
        nn.AdaptiveMaxPool2d(3),
        nn.AvgPool2d(2),
        nn.Upsample(scale_factor=2),
        nn.BatchNorm2d(2).double(),
        nn.Linear(4, 3).double(),
    ],
)
def test_a_layers_result_may_be_changed(x, layer, call):
    assert up.gradcheck(lambda x: call(lambda x: layer(x).sub_(0.6).relu_(), x), x)


@pytest.mark.parametrize(
    "op",
    [
        up.expm1,
        up.reciprocal,
        up.rsqrt,
        up.tan,
        lambda y: 2 / y,
        lambda y: y.mT @ y.mT,
        lambda y: F.linear(y.transpose(1, 3), y[0, :, 0, :2] * 1),
        lambda y: F.cross_entropy(y, up.ones(2, 4, 4).long()),
    ],
)
def test_an_input_that_pytorch_does_not_save_may_be_changed(x, op):
    def program(x):
        y = x * 1
        result = op(y)
        y *= 2
        return result.sum() + y.sum()

    assert up.gradgradcheck(program, x)
    assert up.gradcheck(program, x)


def test_attention_may_be_added_to_its_input_in_place(x):
    attention = nn.MultiheadAttention(4, 2, batch_first=True).double()

    def program(x):
        y = x[0] * 1
        y += attention(y, y, y)[0]
        return y

    assert up.gradcheck(program, x)


def test_only_the_saved_part_of_a_buffer_is_copied_and_each_time(x):
    def program(x):
        states = up.zeros(4, *x.shape, dtype=x.dtype)
        states[0] = x
        for step in range(1, 4):
            states[step] = states[step - 1].rsqrt()
        return states

    assert up.gradcheck(program, x)


class Net(nn.Module):
    def forward(self, y):
        return y * y


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (nn.BatchNorm2d(2).double().eval(), "^batch_norm: .*called by BatchNorm2d"),
        (nn.Sequential(nn.Linear(4, 2).double()), "^linear: .*called by Linear"),
        (Net(), "^MulFunction: .*called by Net"),
        (up.sin, "^SinFunction: "),
        (up.std, "^std: "),
        (F.mish, "^MishFunction: "),
        (F.normalize, "^normalize: "),
    ],
)
def test_an_error_names_what_the_user_called(x, op, words):
    y = x * 1
    result = op(y).sum()
    y += 1
    with pytest.raises(up.Error, match=words + ".*changed in place.*detect_anomaly"):
        result.backward()


def test_so_does_one_under_a_checkpoint(x):
    with pytest.raises(up.Error, match=r"^SigmoidFunction: .*changed in place.*detect_anomaly"):
        up.checkpoint(lambda x: x.sigmoid().mul_(2), x).sum().backward()


def test_detect_anomaly_shows_the_line(x):
    with up.autograd.detect_anomaly():
        y = x.exp()
        y += 1
        with pytest.raises(up.Error, match=r"(?s)changed in place.*y = x.exp\(\)"):
            y.sum().backward()


def test_a_write_under_no_grad_leaves_the_gradient_of_the_old_values(x):
    loss = x.rsqrt().sum()
    expected = -0.5 * np.array(x.tolist()) ** -1.5
    with up.no_grad():
        x *= 2
    np.testing.assert_allclose(up.autograd.grad(loss, x)[0], expected)
