"""upslope.torch.load reads what PyTorch writes."""

import io

import numpy as np
import pytest
import torch

import upslope.torch


def described(value):
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if isinstance(value, torch.Tensor | upslope.Tensor):
        kind = str(value.dtype).rpartition(".")[2]
        return type(value).__name__, kind, value.tolist(), value.requires_grad
    return value.tolist() if isinstance(value, np.ndarray) else value


def training_state():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 2), torch.nn.BatchNorm2d(2))
    optimizer = torch.optim.AdamW(model.to(memory_format=torch.channels_last).parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2])
    model(torch.randn(2, 3, 4, 4)).square().sum().backward()
    optimizer.step()
    return [part.state_dict() for part in (model, optimizer, schedule)], list(model.parameters())


def tensor_with_an_attribute():
    tensor = torch.ones(2)
    tensor.note = "a"
    return tensor


TYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
VALUES = {
    "training": training_state,
    "types": lambda: [torch.arange(3).to(getattr(torch, name)) for name in TYPES.split()],
    "views": lambda: [(x := torch.arange(8.0))[3], x.unfold(0, 3, 2), x[8:], torch.empty(0, 2)],
    "attribute": tensor_with_an_attribute,
    "plain": lambda: [torch.__version__, frozenset([1]), np.int64(3), np.array(["a"]), b"", 2**70],
}


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_file_gives_the_values_that_were_saved(name, is_zip, protocol):
    value, file = VALUES[name](), io.BytesIO()
    torch.save(value, file, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    file.seek(0)
    assert described(upslope.torch.load(file)) == described(value)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda file: torch.save(torch.nn.ReLU(), file), "names torch.nn.modules.activation.ReLU"),
        (lambda file: torch.save(torch.ones(1).to_sparse(), file), "only dense tensors"),
        (lambda file: torch.save(torch.ones(1)._neg_view(), file), "negated"),
    ],
)
def test_other_contents_are_refused_by_name(write, cause):
    write(file := io.BytesIO())
    file.seek(0)
    with pytest.raises(upslope.Error, match=cause):
        upslope.torch.load(file)
