"""The same code, weights and inputs in Upslope and in PyTorch."""
# ruff: noqa: E501

import numpy as np
import pytest
import torch

import upslope as up
from support import assert_close

# Each makes a module of `nn`, and lists its inputs' shapes.
MODULES = {
    "Linear(5, 3)": "2,4,5",
    "Conv1d(3, 5, 4, padding='same', dilation=2)": "3,9",
    "Conv2d(4, 6, (3, 2), (2, 1), (1, 3), groups=2, padding_mode='circular')": "2,4,7,6",
    "Conv3d(2, 3, 2, 2, 1)": "2,2,4,5,3",
    "ConvTranspose2d(4, 6, 3, 2, 1, 1, 2, dilation=2)": "2,4,4,5",
    "ConvTranspose1d(2, 3, 3, 1, 4, dilation=3)": "2,2,8",
    "MaxPool2d(3, 2, 1, ceil_mode=True)": "2,3,8,7",
    "MaxPool1d(2, 3, dilation=2)": "2,3,11",
    "AvgPool2d(3, 2, 1, ceil_mode=True)": "2,3,8,7",
    "AdaptiveAvgPool2d((3, None))": "2,3,8,7",
    "AdaptiveMaxPool2d(5)": "2,3,8,3",
    "Upsample(scale_factor=1.7)": "1,2,5,6",
    "Upsample((3, 11), mode='nearest-exact')": "1,2,5,6",
    "Upsample(scale_factor=0.6, mode='bilinear')": "1,2,7,9",
    "Upsample((9, 4), mode='bicubic', align_corners=True)": "1,2,5,6",
    "Upsample(7, mode='trilinear')": "1,2,3,4,2",
    "BatchNorm2d(3, momentum=None)": "4,3,2,5",
    "BatchNorm1d(3, affine=False)": "6,3",
    "BatchNorm2d(3).eval()": "4,3,2,5",
    "LayerNorm((2, 5), bias=False)": "4,2,5",
    "GroupNorm(2, 6)": "2,6,3,2",
    "RMSNorm(5)": "4,5",
    "PReLU(3)": "2,3,4",
    "GLU()": "2,6",
    "Softplus(2)": "7",
    "LogSigmoid()": "7",
    **{f"{name}(inplace=True)": "9" for name in ("ReLU", "ReLU6", "SiLU", "Mish", "ELU", "LeakyReLU", "Hardswish", "Hardsigmoid", "Hardtanh")},
    **{f"{name}()": "3,4 3,4" for name in ("MSELoss", "L1Loss", "HuberLoss", "SmoothL1Loss", "BCEWithLogitsLoss")},
    "KLDivLoss(reduction='batchmean', log_target=True)": "3,4 3,4",
    "MultiheadAttention(8, 2)": "3,2,8 5,2,8 5,2,8",
    "MultiheadAttention(8, 2, kdim=3, vdim=5, batch_first=True)": "2,3,8 2,5,3 2,5,5",
    "TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0, 'gelu', norm_first=True), 2, enable_nested_tensor=False)": "3,2,8 3,3",
}  # fmt: skip


def as_array(tensor):
    return tensor.detach().numpy()


def paired(make):
    torch.manual_seed(0)
    ours, theirs = make(up), make(torch)
    for parameter in theirs.parameters():
        parameter.data.normal_(0, 0.5)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    return ours, theirs


@pytest.mark.parametrize("text", MODULES)
def test_modules(text, rng):
    arrays = [
        rng.standard_normal(eval(f"[{shape}]"), np.float32) for shape in MODULES[text].split()
    ]
    results = []
    modules = paired(lambda library: eval("nn." + text, {"nn": library.nn}))
    for library, module in zip((up, torch), modules, strict=True):
        inputs = [library.tensor(array, requires_grad=True) for array in arrays]
        outputs = module(*(x * 2 for x in inputs))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        sum(output.sin().sum() for output in outputs).backward()
        gradients = [x.grad for x in (*inputs, *module.parameters())]
        results.append([*outputs, *gradients, *module.buffers()])
    for actual, expected in zip(*results, strict=True):
        assert_close(as_array(actual), as_array(expected))


def test_attention_masks(rng):
    x = rng.standard_normal((2, 4, 8), np.float32)
    padding, by_head = np.arange(4) > [[1], [3]], rng.random((4, 4, 4)) * np.arange(4) > 1
    modules = paired(lambda library: library.nn.MultiheadAttention(8, 2, batch_first=True))
    for weighs in (True, False):
        actual, expected = (
            module(
                *[library.tensor(x)] * 3, library.tensor(padding), weighs, library.tensor(by_head)
            )[0]
            for library, module in zip((up, torch), modules, strict=True)
        )
        assert_close(as_array(actual), as_array(expected))


@pytest.mark.parametrize(
    ("optimizer", "schedule"),
    [
        ("SGD(p, 0.1, 0.9, 0.2, 0.1)", "s.StepLR(o, 3, 0.5)"),
        ("SGD(p, 0.1, 0.9, nesterov=True, maximize=True)", "s.CosineAnnealingLR(o, 10, 0.01)"),
        ("Adam(p, 0.1, (0.8, 0.9), 1e-3, 0.1, True)", "s.LambdaLR(o, lambda step: 0.9**step)"),
        (
            "AdamW(p, 0.1)",
            "s.SequentialLR(o, [s.LinearLR(o, 0.1, 1, 3), s.CosineAnnealingLR(o, 7)], [3])",
        ),
    ],
)
def test_optimizers(optimizer, schedule):
    modules = paired(lambda library: library.nn.Linear(3, 2))
    for library, module in zip((up, torch), modules, strict=True):
        groups = [{"params": [module.weight]}, {"params": module.bias, "lr": 0.3}]
        stepper = eval("optim." + optimizer, {"optim": library.optim, "p": groups})
        rates = eval(schedule, {"s": library.optim.lr_scheduler, "o": stepper})
        for _ in range(10):
            stepper.zero_grad()
            module(library.eye(3)).sin().sum().backward()
            library.nn.utils.clip_grad_norm_(module.parameters(), 2)
            stepper.step()
            rates.step()
    for actual, expected in zip(*(module.parameters() for module in modules), strict=True):
        assert_close(as_array(actual), as_array(expected), 1e-5)
