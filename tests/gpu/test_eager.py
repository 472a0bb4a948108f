import pickle

import numpy as np
import pytest

import upslope as up
from operator_cases import CASES, inputs_of


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, device):
    """The CPU's gradients are checked by finite differences."""
    arrays, expected = inputs_of(name), CASES[name][-1](*inputs_of(name))
    weights = np.random.default_rng(0).uniform(0.5, 1.5, expected.shape)

    def evaluate(dtype, where):
        inputs = [up.tensor(array, dtype, where, requires_grad=True) for array in arrays]
        result = CASES[name][1](*inputs)
        return [result, *up.autograd.grad(result, inputs, up.tensor(weights, dtype, where))]

    for actual, wanted in zip(
        evaluate(up.float32, device), evaluate(up.float64, "cpu"), strict=True
    ):
        assert (actual.device, actual.dtype, actual.shape) == (device, up.float32, wanted.shape)
        np.testing.assert_allclose(actual.numpy(), wanted.numpy(), rtol=5e-5, atol=5e-5)


def test_second_derivatives(device):
    x = up.tensor([[0.5, -1.0, 2.0]], device=device, requires_grad=True)
    assert up.gradgradcheck(lambda x: x.logsumexp(1) * x[0, 1], x)


EDGES = np.array([0, -0.0, 1, -2.5, 3.5, 70000, 1e30, -1e30, 1e-7, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize(
    "dtype", [up.bool, up.uint8, up.int32, up.int64, up.float16, up.bfloat16, up.float64]
)
def test_conversions_match_the_cpus(dtype, device):
    x = up.tensor(EDGES, up.float32)
    np.testing.assert_array_equal(
        x.to(device).to(dtype).float().numpy(), x.to(dtype).float().numpy()
    )


@pytest.mark.parametrize(
    ("values", "dtype"), [(EDGES, up.float32), ([-(2**63), -7, -1, 2, 5, 2**62 + 1], up.int64)]
)
@pytest.mark.parametrize("name", ["add", "floor_divide", "remainder", "pow", "maximum", "le"])
def test_edges_match_the_cpus(name, values, dtype, device):
    x, function = up.tensor(np.array(values), dtype), getattr(up, name)
    actual = function(x.to(device)[:, None], x.to(device)).numpy()
    np.testing.assert_allclose(
        actual, function(x[:, None], x).numpy(), rtol=1e-6 * (dtype == up.float32)
    )


@pytest.mark.parametrize("start", [0, 1])
def test_vector_loads_at_any_alignment(start, device):
    x = np.random.default_rng(0).standard_normal((70, 132), np.float32)
    part = up.tensor(x, device=device)[:, start : start + 128]
    expected = x[:, start : start + 128]
    np.testing.assert_array_equal((part * part[:, :1]).numpy(), expected * expected[:, :1])


@pytest.mark.parametrize(
    "shapes",
    [
        ((65, 33), (33, 130)),
        ((300, 256), (256, 260)),
        ((5, 150, 160), (5, 160, 170)),
        ((3, 0), (0, 2)),
    ],
)
def test_products_small_and_large(shapes, device):
    a, b = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes)
    turned = up.tensor(b.swapaxes(-1, -2).copy(), device=device).mT
    np.testing.assert_allclose(
        (up.tensor(a, device=device) @ turned).numpy(), a.astype(float) @ b, atol=2e-4
    )


def test_gradients_cross_devices(device):
    x = up.tensor([1.0, 2.0], requires_grad=True)
    scale = up.tensor(3.0, requires_grad=True)
    (x.to(device) * scale).cpu().sum().backward()
    assert (x.grad.device, x.grad.tolist(), scale.grad.item()) == ("cpu", [3, 3], 3)


def test_a_hook_may_not_move_its_gradient(device):
    x = up.ones(2, requires_grad=True)
    x.register_hook(lambda gradient: gradient.to(device))
    with pytest.raises(up.Error, match=f"a tensor on {device} for a gradient on cpu"):
        x.sum().backward()


def test_what_is_made_from_a_tensor_stays_with_it(device):
    x = up.ones(2, device=device)
    for made in (
        up.zeros_like(x),
        x.new_ones(3),
        up.ones(2).to(x),
        pickle.loads(pickle.dumps(x)),
        x.nonzero(),
    ):
        assert made.device == device
    assert repr(x) == f"tensor([1., 1.], device='{device}')"


def test_errors_leave_the_device_usable(device):
    x = up.arange(3, device=device)
    for action, words in [
        (lambda: x + up.arange(3), "different devices"),
        (lambda: up.ones(3).add_(x), "different devices"),
        (lambda: x.float() @ up.ones(3), "different devices"),
        (lambda: x[x + 1], "out of range"),
        (lambda: x // x, "division by zero"),
        (lambda: x.expand(2**33, 3) + 1, "out of memory"),
        (lambda: x.to(device.split(":")[0] + ":99"), "no device"),
    ]:
        with pytest.raises(up.Error, match=words):
            action()
        assert x[x].tolist() == [0, 1, 2]


def test_training_follows_the_cpu(device):
    losses = []
    for place in ("cpu", device):
        up.manual_seed(0)
        nn = up.nn
        layers = nn.Conv2d(1, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3)).to(place)
        optimizer = up.optim.AdamW(model.parameters(), 0.01)
        x, y = up.randn(8, 1, 9, 9, device=place), up.randint(3, (8,), device=place)
        for _ in range(5):
            optimizer.zero_grad()
            loss = up.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert losses[5:] == pytest.approx(losses[:5], abs=1e-4)


def test_dlpack_names_the_device_and_copies_only_on_request(device):
    x = up.tensor([1.0, 2.0], device=device)
    kind, number = device.split(":")
    assert x.__dlpack_device__() == ({"cuda": 2, "opencl": 4}[kind], int(number))
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]
    for options in ({}, {"device": "cpu", "copy": False}):
        with pytest.raises(BufferError):
            np.from_dlpack(x, **options)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)
    assert up.arange(2).type_as(x).device == device


def test_gradients_at_the_edges(device):
    x = up.tensor([[16.0, 0.0]], device=device, requires_grad=True)
    other = 0.3 / (1 + np.exp(16.0))
    loss = up.cross_entropy(x, up.tensor([0], device=device))
    for y in (x.softmax(1)[0, 0], x.log_softmax(1)[0, 0], -loss):
        (gradient,) = up.autograd.grad(y * 0.3, x)
        np.testing.assert_allclose(gradient.numpy(), [[other, -other]], rtol=1e-4)
    mask = up.tensor([[-np.inf]], device=device)
    y = up.scaled_dot_product_attention(x, x, x, mask, is_causal=True)
    assert y.tolist() == up.autograd.grad(y.sum(), x)[0].tolist() == [[0, 0]]
