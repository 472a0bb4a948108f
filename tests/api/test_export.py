import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import upslope as up
from operator_cases import CASES, NOT_EXPORTED, inputs_of
from support import assert_close, open_onnxruntime, operators_of
from training_models import convolutional, transformer
from upslope import nn


@pytest.fixture
def check(tmp_path):
    """Exports on the first arguments, and compares both files with eager code on all of them."""

    def check(function, *calls, **options):
        for suffix in ("om", "onnx"):
            up.export(function, calls[0], tmp_path / f"m.{suffix}", **options)
        model, source = up.Model(tmp_path / "m.om"), onnx.load(tmp_path / "m.onnx")
        onnx.checker.check_model(source, full_check=True)
        for arguments in calls:
            feed = {
                info.name: x.numpy().copy() for info, x in zip(model.inputs, arguments, strict=True)
            }
            expected = function(*(x.clone() for x in arguments))
            for outputs in (model.run(feed), open_onnxruntime(source)(feed)):
                for actual, wanted in zip(
                    outputs, expected if isinstance(expected, tuple) else [expected], strict=True
                ):
                    assert actual.dtype == wanted.dtype
                    assert_close(actual * 1, wanted.detach().numpy() * 1)
        return tmp_path / "m.om"

    up.manual_seed(0)
    return check


@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_EXPORTED])
@pytest.mark.filterwarnings("ignore:.*draws random numbers")
def test_each_operator(check, name):
    examples = [up.tensor(array, up.float32) for array in inputs_of(name)]
    check(lambda *x: CASES[name][1](*x), examples, [x * 0.9 for x in examples])


@pytest.mark.parametrize("name", NOT_EXPORTED)
def test_what_no_file_can_hold_is_refused(check, name):
    with pytest.raises(up.Error, match=r"(can|cannot) be exported"):
        check(lambda *x: CASES[name][1](*x), [up.tensor(a, up.float32) for a in inputs_of(name)])


class Swish(up.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sigmoid().mul_(x)


def test_a_function_fuses_into_the_convolution(check):
    conv = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval()
    path = check(lambda x: Swish.apply(conv(x)), [up.randn(1, 3, 5, 5)])
    assert list(operators_of(path)) == ["conv+silu"]


def test_networks_with_dynamic_axes(check):
    images = [[up.randn(n, 1, 28, 28)] for n in (2, 1, 5)]
    check(convolutional(up).eval(), *images, dynamic_axes={"input": {0: "batch"}})
    tokens = [[up.randint(100, shape)] for shape in ((2, 5), (1, 1), (3, 17))]
    path = check(transformer(up).eval(), *tokens, dynamic_axes={"tokens": [0, 1]})
    assert operators_of(path)["attention"] == 2


def through_views(x):
    y = x * 2
    row, corner, same = y[0], y.t()[1:, ::2], y.detach()
    row.mul_(3)
    corner += 1
    same[:, -1] = 7
    y.view(-1)[1::2].neg_()
    return y, row, corner


def through_copies(x):
    x = up.cat([x, x])
    for copy in (x.t().contiguous(), x.t().reshape(-1), x.clone()):
        copy.zero_()
    x.contiguous().add_(1)
    return x


def into_new_tensors(x):
    constant, result = up.tensor([1.0, 2, 3, 4]), up.zeros(x.shape[0], 4)
    early, before = result[:, 1:], x * constant
    constant *= constant.sum().item()
    result[:, ::2] = x[:, :2]
    result[x > 0] = 5
    return early, before, x * constant


def with_sizes(x):
    rows, columns = x.shape
    ramp = up.arange(1, 2 * rows + 1, 2)[:, None] / rows + up.ones(rows, columns).tril()
    halves = up.cat([x, x])[rows // 2 : rows + 1].flip(0).view(-1, 2 * columns // 4)
    return ramp * rows**-0.5, halves.repeat(2, 1), x[rows - 1], up.tensor(x.numel())


def with_sizes_from_data(x):
    y = x.clone()
    y[x < 0] *= 2
    return y, x[x > 0], (x > 0).nonzero(), x[x[:, 0].argmax()]


def with_integers(x):
    n = (x * 10).long()
    return (
        n // 3,
        n % -4,
        n.relu().cumsum(0),
        (n > 0) & (x < 1),
        n.float().sort(0, True).indices * 0,
    )


@pytest.mark.parametrize(
    "function",
    [
        through_views,
        through_copies,
        into_new_tensors,
        with_sizes,
        with_sizes_from_data,
        with_integers,
    ],
)
def test_code_keeps_its_meaning(check, function):
    check(function, *([up.randn(rows, 4)] for rows in (3, 1, 6)), dynamic_axes={"x": [0]})


def test_images_of_any_size(check):
    layers = nn.Sequential(
        nn.Conv2d(2, 4, 3, 2, 1, padding_mode="reflect"),
        nn.GroupNorm(2, 4),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.ConvTranspose2d(4, 2, 3, 2),
        nn.Upsample(scale_factor=1.3, mode="bilinear"),
        nn.AdaptiveAvgPool2d(3),
    )
    check(
        layers, [up.randn(1, 2, 9, 8)], [up.randn(2, 2, 12, 17)], dynamic_axes={"input": [0, 2, 3]}
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: up.tensor(np.sin(x.numpy())),
        lambda x: up.from_numpy(np.asarray(x)),
        lambda x: x / len(x),
        lambda x: x * int(x.shape[0]),
        lambda x: sum(x[i] for i in range(x.size(0))),
        lambda x: x if x.shape[0] == 3 else -x,
        lambda x: x * np.sqrt(x.shape[0] * 1.0),
        lambda x: x.split(x.shape[0])[0],
        lambda x: x.squeeze(),
        lambda x: up.stack(list(x)),
        lambda x: x + up.randint(5, (4,)),
        lambda x, state=up.zeros(4): x + state[1:].add_(1).sum(),  # noqa: B008
    ],
)
def test_what_cannot_be_traced_is_refused_at_its_line(tmp_path, function):
    line = f"{Path(__file__).name}:{function.__code__.co_firstlineno}: cannot export"
    with pytest.raises(up.Error, match=line):
        up.export(function, up.rand(3, 4), tmp_path / "m.om", dynamic_axes={"x": [0]})
    assert not list(tmp_path.iterdir())
    assert up.is_grad_enabled()


class InNumPy(up.Function):
    @staticmethod
    def forward(ctx, x, slope=0.25):
        return up.from_numpy(np.where(x.numpy() > 0, x.numpy(), x.numpy() * slope))

    @staticmethod
    def symbolic(g, x, slope):
        flat = g.op("Reshape", x, g.op("Constant", value_t=up.tensor([-1])))
        return g.op("LeakyRelu", flat, alpha_f=slope).view_as(x)


def test_symbolic(check, tmp_path):
    check(lambda x: InNumPy.apply(x), [up.randn(2, 3)], [up.randn(4, 3)], dynamic_axes={"x": [0]})

    class Wrong(InNumPy):
        symbolic = staticmethod(lambda g, x, slope: x.relu())

    with pytest.raises(up.Error, match="does not give what the function gives"):
        up.export(Wrong.apply, -up.ones(2), tmp_path / "wrong.om")


@pytest.mark.parametrize("suffix", ["om", "onnx"])
def test_a_custom_operator(tmp_path, suffix):
    root = Path(__file__).parents[2]
    example = root / "examples/custom_operator"
    build = ["-shared", "-fPIC", f"-I{root}/include", example / "swish.c", "-lm"]
    subprocess.check_call([os.environ.get("CC", "cc"), *build, "-o", tmp_path / "libswish.so"])
    op_file = tmp_path / "operators.json"
    op_file.write_bytes((example / "operators.json").read_bytes())

    class Named(up.Function):
        forward = staticmethod(lambda ctx, x: up.tensor(x.numpy() / (1 + np.exp(-2 * x.numpy()))))
        symbolic = staticmethod(lambda g, x: g.op("com.example::Swish", x, beta_f=2))

    x, path = up.randn(5), tmp_path / f"m.{suffix}"
    with pytest.raises(up.Error, match="op_file"):
        up.export(Named.apply, x, path)
    up.export(Named.apply, x, path, op_file=op_file, input_names=["x"])
    assert_close(up.Model(path, op_file=op_file).run({"x": x})[0], Named.apply(x).numpy())


def test_names_modes_and_random_numbers(tmp_path):
    class Noisy(nn.Dropout):
        def forward(self, x, pair, gain):
            return {"kept": super().forward(x) * gain, "noise": up.randn_like(pair[0]) + pair[1]}

    module = Noisy()
    with pytest.warns(UserWarning, match="random numbers"):
        up.export(module, (up.ones(9), [up.ones(4), np.ones(1, "f")], 2), tmp_path / "m.om")
    assert module.training
    model = up.Model(tmp_path / "m.om")
    assert [x.name for x in model.inputs + model.outputs] == [
        "x",
        "pair_0",
        "pair_1",
        "kept",
        "noise",
    ]
    first, second = (model.run({x.name: np.ones(x.shape, "f") for x in model.inputs}) for _ in "ab")
    assert first[0].tolist() == [2] * 9
    assert not np.array_equal(first[1], second[1])
