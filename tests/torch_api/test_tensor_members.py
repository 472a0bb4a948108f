"""The members and keywords that upslope.torch adds to tensors and operators."""

import numpy as np
import pytest

import upslope.torch as torch


def test_the_older_constructors():
    assert torch.Tensor(2, 3).shape == torch.Tensor(torch.Size([2, 3])).shape == (2, 3)
    assert torch.Tensor([2, 3]).tolist() == [2.0, 3.0]
    assert (torch.Tensor().shape, torch.LongTensor(4).shape) == ((0,), (4,))
    labels = torch.LongTensor([1, 2])
    assert isinstance(labels, torch.LongTensor)
    assert not isinstance(labels, torch.FloatTensor)
    assert torch.FloatTensor != torch.float16
    assert (labels.type(), labels.new([3]).dtype) == ("torch.LongTensor", torch.int64)
    assert (
        labels.type(torch.DoubleTensor).dtype
        == labels.type("torch.DoubleTensor").dtype
        == torch.float64
    )
    assert labels.type(torch.Tensor).dtype == torch.float32
    leaf = torch.Variable(labels.float(), requires_grad=True)
    assert (isinstance(leaf, torch.Variable), leaf.is_leaf, leaf.requires_grad) == (True,) * 3


def test_out_receives_the_result():
    x, out = torch.tensor([[1.0, 4.0], [3.0, 2.0]]), torch.empty(0)
    assert torch.mul(x, 2, out=out) is out
    assert out.tolist() == [[2, 8], [6, 4]]
    values, indices = torch.empty(2), torch.empty(2, dtype=torch.long)
    assert torch.max(x, 1, out=(values, indices)).indices is indices
    assert (values.tolist(), indices.tolist()) == ([4, 3], [1, 0])
    with pytest.raises(RuntimeError, match="cannot hold"):
        torch.exp(x, out=indices)


def test_memory_formats_are_honoured():
    x = torch.randn(2, 3, 4, 5)
    for last in (
        x.contiguous(memory_format=torch.channels_last),
        x.to(memory_format=torch.channels_last),
    ):
        assert (last.stride(), last.equal(x)) == ((60, 1, 15, 3), True)
        assert last.is_contiguous(memory_format=torch.channels_last)
    assert last.clone(memory_format=torch.contiguous_format).stride() == x.stride()
    assert last.clone(memory_format=torch.preserve_format).stride() == last.stride()
    with pytest.raises(RuntimeError, match="needs 4 axes"):
        x[0].contiguous(memory_format=torch.channels_last)
    with pytest.raises(RuntimeError, match="no sparse tensors"):
        torch.zeros(2, layout=torch.sparse_coo)


def test_keywords_that_only_tune_are_taken():
    x = torch.ones(2, pin_memory=False, layout=torch.strided)
    assert x.to("cpu", non_blocking=True) is x.to("cpu", torch.float32, True) is x
    assert x.to(torch.float32, False, True) is not x
    assert x.copy_(torch.arange(end=2), True).tolist() == [0, 1]
    with pytest.warns(UserWarning, match="reduction='sum'"):
        assert torch.nn.functional.mse_loss(x, x + 2, size_average=False).item() == 8
    with pytest.warns(UserWarning, match="reduction='none'"):
        assert torch.nn.functional.mse_loss(x, x + 2, reduce=0).tolist() == [4, 4]


def test_a_factor_may_come_first():
    x, y = torch.ones(2), torch.tensor([1.0, 2.0])
    assert x.add(2, y).tolist() == [3, 5]
    assert x.addcmul_(-1, y, y).tolist() == [0, -3]


def test_an_operator_that_a_class_keeps_is_not_bound():
    class Layer:
        activation = torch.relu

    assert Layer().activation(torch.tensor([-1, 2])).tolist() == [0, 2]


def test_resizing_keeps_the_first_elements():
    x = torch.arange(6).view(2, 3)
    assert x.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    assert x.resize_((5,))[:4].tolist() == [0, 1, 2, 3]


def test_views_share_a_storage():
    x = torch.zeros(4)
    assert x[1:].untyped_storage().data_ptr() == x.data_ptr()
    assert (x[1:].storage_offset(), x[1:].untyped_storage().nbytes(), x[1:]._base is x) == (
        1,
        16,
        True,
    )


def test_types_of_results():
    small, scalar = torch.ones(2, dtype=torch.int8), torch.tensor(1.0, dtype=torch.float64)
    assert [torch.result_type(small, other) for other in (1, 1.0, scalar)] == [
        torch.int8,
        torch.float32,
        torch.float64,
    ]
    assert torch.promote_types(torch.uint8, torch.int8) == torch.int16
    assert [torch.can_cast(torch.int64, to) for to in (torch.bool, torch.int8, torch.half)] == [
        False,
        True,
        True,
    ]


def test_what_cannot_work_raises():
    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *args):
            return NotImplemented

    with pytest.raises(RuntimeError, match="__torch_function__"):
        torch.ones(1).as_subclass(Logged)
    with pytest.raises(RuntimeError, match="cannot share"):
        torch.ones(1).share_memory_()
    with pytest.raises(AttributeError, match=r"lacks Tensor\.sofmax; the nearest is softmax"):
        torch.ones(1).sofmax()


def test_the_scaler_skips_a_step_that_overflows():
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.25)
    scaler = torch.amp.GradScaler("cpu", init_scale=8, growth_interval=2)
    seen = []
    for factor in (1, np.inf, 1, 1):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        seen.append((weight.item(), scaler.get_scale()))
    assert seen == [(0.75, 8), (0.75, 4), (0.5, 4), (0.25, 8)]


def test_a_function_keeps_its_autocast_in_backward():
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu")
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(torch.amp.is_autocast_enabled("cpu"))
            return grad

    with torch.autocast("cpu"):
        y = Square.apply(torch.eye(2, requires_grad=True))
    y.sum().backward()
    assert (y.dtype, seen) == (torch.bfloat16, [True])


def test_an_operator_defers_to_an_object_that_is_no_tensor():
    class Lazy:
        @classmethod
        def __torch_function__(cls, func, types, args, kwargs):
            return func, len(args)

    assert torch.matmul(torch.ones(1), Lazy()) == (torch.matmul, 2)
    assert torch.cat([torch.ones(1), Lazy()]) == (torch.cat, 1)


def test_a_subclass_that_dispatches_is_refused():
    class Traced(torch.Tensor):
        __torch_dispatch__ = classmethod(print)

    with pytest.raises(RuntimeError, match="__torch_dispatch__"):
        Traced([1.0])


def test_functions_in_python_take_out():
    assert torch.linalg.cholesky_ex(torch.eye(1) * 4, out=None).L.item() == 2
    torch.hstack([torch.ones(1), torch.zeros(1)], out=(out := torch.empty(2)))
    assert out.tolist() == [1, 0]


def test_the_arguments_of_to_are_parsed():
    parse = torch._C._nn._parse_to
    assert parse(torch.half, True) == (None, torch.half, True, None)
    assert parse(device=1)[:2] == ("cuda:1", None)
    assert parse(torch.ones(1))[:2] == ("cpu", torch.float32)
