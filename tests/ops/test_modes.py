"""Devices, sizes, limits, the defaults and autocast."""

import copy
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest

import upslope as up
from upslope import nn
from upslope.nn import functional as F


@pytest.fixture
def float64_by_default():
    up.set_default_dtype(up.float64)
    yield
    up.set_default_dtype(up.float32)


def test_a_device_is_its_name():
    device = up.zeros(1).device
    assert (device, device.type, device.index, f"{device}") == ("cpu", "cpu", None, "cpu")
    assert up.device("cuda", 1) == up.device(1) == "cuda:1"
    assert repr(up.device("cuda:1")) == "device(type='cuda', index=1)"
    assert pickle.loads(pickle.dumps(device)) is copy.deepcopy(device) is device
    with pytest.raises(up.Error, match="not the name of a device"):
        up.device("cuda:first")


def test_a_shape_is_a_tuple_that_stays_a_size():
    shape = up.zeros(2, 3, 4).shape
    assert (shape, shape[-1], hash(shape)) == ((2, 3, 4), 4, hash((2, 3, 4)))
    derived = shape[1:], shape + (2,), (3,) + shape, up.Size()  # noqa: RUF005
    assert [size.numel() for size in derived] == [12, 48, 72, 1]
    assert type(pickle.loads(pickle.dumps(shape))) is up.Size


def test_jit_takes_and_gives_shapes_and_devices():
    function = up.jit(lambda x, shape, device: (x.to(device).reshape(shape), x.shape))
    for _ in range(3):
        result, shape = function(up.ones(6), up.zeros(2, 3).shape, up.ones(1).device)
        assert (result.shape, shape.numel()) == ((2, 3), 6)
    assert function.explain().count("Each call checks") <= 1


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_limits_of_floats(name):
    ours, theirs = up.finfo(getattr(up, name)), ml_dtypes.finfo(np.dtype(name))
    for field in ("bits", "eps", "max", "min", "tiny"):
        assert getattr(ours, field) == float(getattr(theirs, field))
    assert ours.resolution == pytest.approx(float(theirs.resolution), rel=0.01)


@pytest.mark.parametrize("name", ["uint8", "int8", "int32", "uint64", "int64"])
def test_limits_of_integers(name):
    ours, theirs = up.iinfo(getattr(up, name)), np.iinfo(name)
    assert (ours.bits, ours.min, ours.max) == (theirs.bits, theirs.min, theirs.max)
    with pytest.raises(TypeError, match="use iinfo"):
        up.finfo(getattr(up, name))


@pytest.mark.usefixtures("float64_by_default")
def test_the_default_type_reaches_every_new_float():
    count = up.arange(1, 4)
    made = [up.zeros(2), up.randn(2), up.tensor(0.1), up.Tensor([1]), up.full((1,), 0.1), up.eye(2)]
    made += [up.arange(0, 1, 0.5), up.linspace(0, 1, 3), nn.Linear(1, 1).weight]
    made += [count / 3, count * 0.1, 0.1 + count, count.exp(), up.where(count > 1, 0.1, 0.2)]
    assert {x.dtype for x in made} == {up.float64}
    assert (count / 3).tolist() == [1 / 3, 2 / 3, 1]
    assert (count * 0.1).tolist() == [0.1, 0.2, 3 * 0.1]
    assert [x.dtype for x in (count.float(), count.float() * 0.1, count * 2)] == [
        up.float32,
        up.float32,
        up.int64,
    ]


def test_meta_tensors_have_shapes_and_no_values():
    with up.device("meta"):
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten())
        result = model(up.ones(2, 3, 5, 5))
    assert (result.shape, result.device, up.get_default_device()) == ((2, 36), "meta", "cpu")
    F.cross_entropy(result, up.zeros(2, dtype=up.int64, device="meta")).backward()
    assert copy.deepcopy(model)[0].weight.shape == model[0].weight.grad.shape == (4, 3, 3, 3)
    assert "device='meta'" in repr(result)
    for read in (result.tolist, result.cpu, result.sum().item):
        with pytest.raises(up.Error, match="has no values"):
            read()
    with pytest.raises(BufferError, match="meta"):
        result.detach().__dlpack_device__()


def test_autocast_lowers_products_and_not_losses():
    up.manual_seed(0)
    layer, x = nn.Linear(8, 3), up.randn(4, 8)
    with up.autocast("cpu"):
        y = layer(x)
        loss = F.mse_loss(y, up.zeros(4, 3))
        with up.autocast("cpu", enabled=False):
            exact = layer(x)
        others = [(x @ x.T).dtype, (x.double() @ x.double().T).dtype, (x + 1).dtype]
        thread = threading.Thread(target=lambda: others.append(layer(x).dtype))
        thread.start()
        thread.join()
    assert [y.dtype, loss.dtype, exact.dtype] == [up.bfloat16, up.float32, up.float32]
    assert others == [up.bfloat16, up.float64, up.float32, up.float32]
    np.testing.assert_allclose(y.numpy(), exact.numpy(), atol=0.02)
    loss.backward()
    assert layer.weight.grad.dtype == up.float32


def test_jit_traces_again_under_autocast():
    square, x = up.jit(lambda x: x @ x), up.eye(2)
    lowered = up.autocast("cpu", up.float16)(square)
    assert [f(x).dtype for f in (square, lowered, square)] == [up.float32, up.float16, up.float32]


def test_inference_mode_records_nothing():
    x = up.ones(1, requires_grad=True)
    with up.inference_mode():
        assert not (x * 2).requires_grad
        assert up.inference_mode(False)(lambda: x * 2)().requires_grad
    assert not up.inference_mode(lambda: x * 2)().requires_grad
    assert (x * 2).requires_grad


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (
            lambda x: x.sum(dims=0),
            TypeError,
            "lacks the keyword 'dims' of sum; the nearest is dim$",
        ),
        (
            lambda x: x.flatten("a"),
            TypeError,
            r"flatten cannot take \(Tensor, str\); it takes \(in",
        ),
        (lambda x: x.sum(dim=0, axis=0), TypeError, "give only one"),
        (lambda x: nn.LSTMcell, AttributeError, "lacks upslope.nn.LSTMcell; the nearest is LSTMC"),
        (lambda x: up.logsumexpp, AttributeError, "lacks upslope.logsumexpp; the nearest is logs"),
    ],
)
def test_what_is_missing_is_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(up.ones(2))
