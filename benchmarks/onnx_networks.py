"""Writes the usual image classifiers as ONNX graphs, in the operators that PyTorch exports.

ResNet's weights carry torchvision's names. Without a source, weights are seeded random numbers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
WeightSource = Callable[[str, tuple[int, ...]], Array]


def random_weights(seed: int = 0) -> WeightSource:
    """Scaled so that activations neither die out nor blow up with depth."""
    generator = np.random.default_rng(seed)

    def draw(name: str, shape: tuple[int, ...]) -> Array:
        if len(shape) > 1:
            return generator.standard_normal(shape, np.float32) * (2 / np.prod(shape[1:])) ** 0.5
        if name.endswith("running_var"):
            return generator.uniform(0.7, 1.5, shape)
        if name.endswith("weight"):
            return generator.uniform(0.5, 1.1, shape)
        return generator.normal(0, 0.1, shape)

    return draw


class Network:
    """A graph under construction, whose tensors are names. It takes any batch and image size."""

    def __init__(self, weights: WeightSource | None = None, opset: int = 17) -> None:
        self._source = weights or random_weights()
        self._opset = opset
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self.channels = {"input": 3}

    def constant(self, values: Array, name: str = "") -> str:
        name = name or f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(values, name))
        return name

    def weight(self, name: str, *shape: int) -> str:
        return self.constant(self._source(name, shape).astype(np.float32).reshape(shape), name)

    def op(self, kind: str, *inputs: str, channels: int = 0, **attributes: Any) -> str:
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        self.channels[name] = channels or self.channels.get(inputs[0], 0)
        return name

    def conv(
        self,
        x: str,
        name: str,
        channels: int,
        size: int,
        stride: int = 1,
        *,
        groups: int = 1,
        bias: bool = False,
        pad: int | None = None,
    ) -> str:
        inputs = [
            x,
            self.weight(f"{name}.weight", channels, self.channels[x] // groups, size, size),
        ]
        if bias:
            inputs.append(self.weight(f"{name}.bias", channels))
        pads = [size // 2 if pad is None else pad] * 4
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": pads}
        return self.op("Conv", *inputs, channels=channels, group=groups, **window)

    def norm(self, x: str, name: str) -> str:
        parts = ("weight", "bias", "running_mean", "running_var")
        weights = [self.weight(f"{name}.{part}", self.channels[x]) for part in parts]
        return self.op("BatchNormalization", x, *weights, epsilon=1e-5)

    def relu(self, x: str) -> str:
        return self.op("Relu", x)

    def relu6(self, x: str) -> str:
        if self._opset < 11:
            return self.op("Clip", x, min=0.0, max=6.0)
        return self.op("Clip", x, *(self.constant(np.array(v, np.float32)) for v in (0, 6)))

    def hardsigmoid(self, x: str) -> str:
        return self.op("HardSigmoid", x, alpha=1 / 6)

    def hardswish(self, x: str) -> str:
        if self._opset < 14:
            return self.op("Mul", x, self.hardsigmoid(x))
        return self.op("HardSwish", x)

    def pool(self, kind: str, x: str, size: int, pad: int = 0, ceil: bool = False) -> str:
        rounding: dict[str, Any] = {"ceil_mode": 1} if ceil and self._opset >= 10 else {}
        return self.op(kind, x, kernel_shape=[size] * 2, strides=[2, 2], pads=[pad] * 4, **rounding)

    def concat(self, parts: Sequence[str]) -> str:
        return self.op("Concat", *parts, channels=sum(self.channels[p] for p in parts), axis=1)

    def features(self, x: str) -> str:
        return self.op("Flatten", self.op("GlobalAveragePool", x), axis=1)

    def linear(self, x: str, name: str, channels: int) -> str:
        weight = self.weight(f"{name}.weight", channels, self.channels[x])
        bias = self.weight(f"{name}.bias", channels)
        return self.op("Gemm", x, weight, bias, channels=channels, transB=1)

    def finish(self, logits: str, shape: Sequence[str | int] = ()) -> onnx.ModelProto:
        self._nodes[-1].output[0] = "logits"
        describe = helper.make_tensor_value_info
        image = describe("input", TensorProto.FLOAT, ["batch", 3, "height", "width"])
        scores = describe("logits", TensorProto.FLOAT, shape or ["batch", self.channels[logits]])
        graph = helper.make_graph(self._nodes, "classifier", [image], [scores], self._constants)
        opsets = [helper.make_opsetid("", self._opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def _resnet(net: Network, depths: Sequence[int], bottleneck: bool) -> onnx.ModelProto:
    x = net.relu(net.norm(net.conv("input", "conv1", 64, 7, 2), "bn1"))
    x = net.pool("MaxPool", x, 3, pad=1)
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            name = f"layer{stage + 1}.{block}"
            stride = 2 if stage > 0 and block == 0 else 1
            if bottleneck:
                layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                layers = [(width, 3, stride), (width, 3, 1)]
            y = x
            for number, layer in enumerate(layers, 1):
                y = net.conv(y if number == 1 else net.relu(y), f"{name}.conv{number}", *layer)
                y = net.norm(y, f"{name}.bn{number}")
            if stride > 1 or net.channels[x] != net.channels[y]:
                x = net.conv(x, f"{name}.downsample.0", net.channels[y], 1, stride)
                x = net.norm(x, f"{name}.downsample.1")
            x = net.relu(net.op("Add", y, x))
    return net.finish(net.linear(net.features(x), "fc", 1000))


def resnet18(net: Network) -> onnx.ModelProto:
    return _resnet(net, (2, 2, 2, 2), bottleneck=False)


def resnet50(net: Network) -> onnx.ModelProto:
    return _resnet(net, (3, 4, 6, 3), bottleneck=True)


def _conv_norm(net: Network, x: str, name: str, *layer: int, groups: int = 1) -> str:
    return net.norm(net.conv(x, f"{name}.0", *layer, groups=groups), f"{name}.1")


def _inverted_residual(
    net: Network,
    x: str,
    name: str,
    size: int,
    hidden: int,
    channels: int,
    stride: int,
    activate: Callable[[str], str],
    squeezed: int = 0,
) -> str:
    y = x
    if hidden != net.channels[x]:
        y = activate(_conv_norm(net, x, f"{name}.expand", hidden, 1))
    y = activate(_conv_norm(net, y, f"{name}.depthwise", hidden, size, stride, groups=hidden))
    if squeezed:
        gate = net.conv(net.op("GlobalAveragePool", y), f"{name}.fc1", squeezed, 1, bias=True)
        gate = net.conv(net.relu(gate), f"{name}.fc2", hidden, 1, bias=True)
        y = net.op("Mul", net.hardsigmoid(gate), y)
    y = _conv_norm(net, y, f"{name}.project", channels, 1)
    return net.op("Add", x, y) if stride == 1 and channels == net.channels[x] else y


def mobilenet_v2(net: Network) -> onnx.ModelProto:
    x = net.relu6(_conv_norm(net, "input", "stem", 32, 3, 2))
    stages = zip(
        (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), strict=True
    )
    for stage, (channels, depth, first_stride) in enumerate(stages):
        for block in range(depth):
            hidden = net.channels[x] * (6 if stage > 0 else 1)
            stride = first_stride if block == 0 else 1
            x = _inverted_residual(
                net, x, f"{stage}.{block}", 3, hidden, channels, stride, net.relu6
            )
    x = net.relu6(_conv_norm(net, x, "head", 1280, 1))
    return net.finish(net.linear(net.features(x), "classifier", 1000))


def mobilenet_v3_small(net: Network) -> onnx.ModelProto:
    x = net.hardswish(_conv_norm(net, "input", "stem", 16, 3, 2))
    blocks = [  # window, hidden channels, output channels, stride, squeezed channels
        (3, 16, 16, 2, 8),
        (3, 72, 24, 2, 0),
        (3, 88, 24, 1, 0),
        (5, 96, 40, 2, 24),
        (5, 240, 40, 1, 64),
        (5, 240, 40, 1, 64),
        (5, 120, 48, 1, 32),
        (5, 144, 48, 1, 40),
        (5, 288, 96, 2, 72),
        (5, 576, 96, 1, 144),
        (5, 576, 96, 1, 144),
    ]
    for index, (size, hidden, channels, stride, squeezed) in enumerate(blocks):
        activate = net.relu if index < 3 else net.hardswish
        x = _inverted_residual(
            net, x, str(index), size, hidden, channels, stride, activate, squeezed
        )
    x = net.features(net.hardswish(_conv_norm(net, x, "head", 576, 1)))
    x = net.hardswish(net.linear(x, "classifier.0", 1024))
    return net.finish(net.linear(x, "classifier.3", 1000))


def squeezenet1_1(net: Network) -> onnx.ModelProto:
    x = net.relu(net.conv("input", "stem", 64, 3, 2, bias=True, pad=0))
    for index, width in enumerate((16, 16, 32, 32, 48, 48, 64, 64)):
        if index in (0, 2, 4):
            x = net.pool("MaxPool", x, 3, ceil=True)
        x = net.relu(net.conv(x, f"{index}.squeeze", width, 1, bias=True))
        branches = [
            net.conv(x, f"{index}.expand{size}", 4 * width, size, bias=True) for size in (1, 3)
        ]
        x = net.concat([net.relu(branch) for branch in branches])
    return net.finish(net.features(net.relu(net.conv(x, "classifier", 1000, 1, bias=True))))


def densenet121(net: Network) -> onnx.ModelProto:
    def norm_conv(x: str, name: str, channels: int, size: int) -> str:
        return net.conv(net.relu(net.norm(x, f"{name}.norm")), f"{name}.conv", channels, size)

    x = net.pool("MaxPool", net.relu(_conv_norm(net, "input", "stem", 64, 7, 2)), 3, pad=1)
    for stage, depth in enumerate((6, 12, 24, 16)):
        if stage > 0:
            x = norm_conv(x, f"transition{stage}", net.channels[x] // 2, 1)
            x = net.pool("AveragePool", x, 2)
        parts = [x]
        for block in range(depth):
            y = norm_conv(net.concat(parts), f"{stage}.{block}.1", 128, 1)
            parts.append(norm_conv(y, f"{stage}.{block}.2", 32, 3))
        x = net.concat(parts)
    return net.finish(net.linear(net.features(net.relu(net.norm(x, "norm5"))), "classifier", 1000))


NETWORKS = {
    build.__name__: build
    for build in (resnet18, resnet50, mobilenet_v2, mobilenet_v3_small, squeezenet1_1, densenet121)
}
