"""Networks that each framework writes, through atc, against that framework's own"""

# ruff: noqa: E501

import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision

import upslope as up
from acl_support import run_tool
from support import assert_close, operators_of


@pytest.fixture
def write(tmp_path):
    """Runs a script that reads x.npy and writes y.npy. These frameworks clash in one process."""

    def write(code, shape):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.save(tmp_path / "x.npy", x)
        start = "import numpy as np\nx = np.load('x.npy')\n"
        (tmp_path / "write.py").write_text(start + code)
        subprocess.run([sys.executable, "write.py"], cwd=tmp_path, check=True)
        return x, np.load(tmp_path / "y.npy")

    return write


def atc(model, flags):
    output = model.with_name("out")
    result = run_tool(
        "atc",
        f"--model={model}",
        f"--output={output}",
        "--soc_version=Ascend310",
        *flags.split(),
        UPSLOPE_PYTHON=sys.executable,
    )
    assert result.returncode == 0, result.stdout
    return up.Model(output.with_suffix(".om"))


KERAS = """
import keras, tensorflow as tf
keras.utils.set_random_seed(0)
model = keras.applications.{}(weights=None, classifier_activation=None)
for layer in model.layers:
    if isinstance(layer, keras.layers.BatchNormalization):
        layer.momentum = 0.0
model(x, training=True)  # for statistics that keep the signal alive
np.save("y.npy", model(x))
"""


def test_a_saved_model(tmp_path, write):
    x, expected = write(KERAS.format("ResNet50") + "model.export('saved')", (1, 224, 224, 3))
    model = atc(
        tmp_path / "saved", "--framework=2 --input_format=NHWC --input_shape=input:1,224,224,3"
    )
    assert_close(model.run({"input": x})[0], expected, 1e-3)
    assert not any("copy" in name for name in operators_of(tmp_path / "out.om"))


def test_a_frozen_graph(tmp_path, write):
    freeze = """
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
traced = tf.function(lambda images: model(images)).get_concrete_function(tf.TensorSpec([None, 224, 224, 3]))
tf.io.write_graph(convert_variables_to_constants_v2(traced).graph, ".", "m.pb", as_text=False)
"""
    x, expected = write(KERAS.format("MobileNetV2") + freeze, (2, 224, 224, 3))
    model = atc(tmp_path / "m.pb", "--framework=3 --input_shape=images:0:2,224,224,3")
    for name in ("images", "images:0"):
        assert_close(model.run({name: x})[0], expected, 1e-3)


@pytest.mark.parametrize("producer", [None, 21])
def test_a_frozen_graph_without_its_default_attributes(tmp_path, write, producer):
    """Old releases wrote an unknown shape as an empty one, and new tools leave it out."""
    code = f"""
import tensorflow as tf
from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    images = tf.compat.v1.placeholder(tf.float32, name="images")
    features = tf.nn.conv2d(images, np.float32(np.arange(24).reshape(2, 2, 2, 3) / 9 - 1), 1, "SAME")
    pooled = tf.nn.avg_pool2d(tf.nn.leaky_relu(features), 2, 2, "VALID")
    y = tf.reduce_mean(pooled, [1, 2]) @ np.eye(3, 4, dtype="f4")
    np.save("y.npy", session.run(y, {{images: x}}))
    stored = tf.compat.v1.MetaGraphDef(graph_def=session.graph_def)
strip_graph_default_valued_attrs(stored)
if {producer}:
    stored.graph_def.versions.producer = {producer}
    stored.graph_def.node[0].attr["shape"].shape.SetInParent()
tf.io.write_graph(stored.graph_def, ".", "m.pb", as_text=False)
"""
    x, expected = write(code, (2, 6, 6, 2))
    model = atc(tmp_path / "m.pb", "--framework=3 --input_shape=images:-1,6,6,2")
    assert_close(model.run({"images": x})[0], expected)


def test_a_saved_model_that_takes_any_rank(tmp_path, write):
    code = """
import tensorflow as tf
module = tf.Module()
module.filters = tf.Variable(np.arange(6, dtype="f4").reshape(1, 1, 2, 3))
run = tf.function(lambda images: tf.nn.conv2d(images, module.filters, 1, "SAME"))
tf.saved_model.save(module, "saved", run.get_concrete_function(tf.TensorSpec(None, name="images")))
np.save("y.npy", run(x))
"""
    x, expected = write(code, (1, 5, 5, 2))
    with pytest.raises(up.Error, match=r"no shape for \['images'\].*--shape"):
        up.compile(tmp_path / "saved", tmp_path / "m.om")
    up.compile(tmp_path / "saved", tmp_path / "m.om", shapes={"images": x.shape})
    assert_close(up.Model(tmp_path / "m.om").run({"images": x})[0], expected)


def test_a_modules_own_train_restores_its_mode(tmp_path):
    class Switching(torch.nn.Linear):
        def train(self, mode=True):
            self.last_mode = mode
            return super().train(mode)

    module = torch.nn.Sequential(Switching(2, 2), Switching(2, 2).eval())
    up.compile(module, tmp_path / "m.om", example_inputs=torch.ones(1, 2))
    assert [(part.training, part.last_mode) for part in module] == [(True, True), (False, False)]


def test_mindir(tmp_path, write):
    code = """
import mindspore as ms
from mindspore import nn

def conv(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, weight_init="he_normal")
    return nn.SequentialCell(layer, nn.BatchNorm2d(outputs, beta_init="normal"))

class Block(nn.Cell):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.branch = nn.SequentialCell(conv(inputs, outputs, 3, stride), nn.ReLU(), conv(outputs, outputs, 3))
        self.shortcut = nn.Identity() if stride == 1 else conv(inputs, outputs, 1, stride)

    def construct(self, x):
        return ms.ops.relu(self.branch(x) + self.shortcut(x))

ms.set_seed(0)
blocks = [Block(max(width // stride, 64), width, stride if width > 64 else 1) for width in (64, 128, 256, 512) for stride in (2, 1)]
stem = conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, "same")
resnet18 = nn.SequentialCell(*stem, *blocks, nn.AvgPool2d(7), nn.Flatten(), nn.Dense(512, 1000))
resnet18.set_train(False)
np.save("y.npy", resnet18(ms.Tensor(x)).asnumpy())
ms.export(resnet18, ms.Tensor(x), file_name="m", file_format="MINDIR")
"""
    x, expected = write(code, (1, 3, 224, 224))
    model = atc(tmp_path / "m.mindir", "--framework=1")
    assert_close(model.run({model.inputs[0].name: x})[0], expected)


def test_an_exported_program(tmp_path):
    network, x = torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)
    torch.export.save(torch.export.export(network, (x,)), tmp_path / "m.pt2")
    model = atc(tmp_path / "m.pt2", "--framework=0")
    assert_close(model.run({"x": x})[0], network(x).detach().numpy())


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient * ctx.saved_tensors[0] ** 2


class Cubed(torch.nn.Linear):
    def forward(self, x):
        return torch.dropout(Cube.apply(super().forward(x)), 0.5, self.training)


def test_a_live_module(tmp_path):
    module, x = Cubed(4, 3), torch.randn(5, 4)
    up.compile(module, tmp_path / "m.om", example_inputs=torch.randn(2, 4), shapes={"x": (-1, 4)})
    assert module.training
    assert_close(up.Model(tmp_path / "m.om").run({"x": x})[0], module.eval()(x).detach().numpy())


@pytest.mark.parametrize(
    ("save", "kind"),
    [
        (lambda module, path: torch.save(module.state_dict(), path), "state dict"),
        (torch.save, "pickled PyTorch model"),
    ],
)
def test_other_torch_files_are_named(tmp_path, save, kind):
    save(torch.nn.Linear(1, 1), tmp_path / "m.pt")
    with pytest.raises(up.Error, match=kind):
        up.compile(tmp_path / "m.pt", tmp_path / "m.om")
