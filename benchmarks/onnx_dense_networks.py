"""A detector and a segmenter as ONNX graphs, with seeded random weights."""

import numpy as np
import onnx

from onnx_networks import Network


def _integers(net: Network, *values: int) -> str:
    return net.constant(np.array(values, np.int64))


def _slice(net: Network, x: str, start: int, end: int) -> str:
    return net.op("Slice", x, *(_integers(net, v) for v in (start, end, 1)), channels=end - start)


def _conv_silu(net: Network, x: str, channels: int, size: int = 1, stride: int = 1) -> str:
    y = net.conv(x, f"conv{len(net.channels)}", channels, size, stride, bias=True)
    return net.op("Mul", y, net.op("Sigmoid", y))


def _cross_stage(net: Network, x: str, channels: int, depth: int, adds: bool = False) -> str:
    both, half = _conv_silu(net, x, channels), channels // 2
    parts = [_slice(net, both, 0, half), _slice(net, both, half, channels)]
    for _ in range(depth):
        y = _conv_silu(net, _conv_silu(net, parts[-1], half, 3), half, 3)
        parts.append(net.op("Add", parts[-1], y) if adds else y)
    return _conv_silu(net, net.concat(parts), channels)


def _doubled(net: Network, x: str, mode: str = "nearest") -> str:
    return net.op("Resize", x, "", net.constant(np.array([1, 1, 2, 2], np.float32)), mode=mode)


def detector(net: Network, suppresses: bool = False) -> onnx.ModelProto:
    """Shaped like YOLOv8n. Gives [batch, 4 + 80, anchors], or else the boxes that it keeps."""
    x, levels = _conv_silu(net, "input", 16, 3, 2), []
    for channels, depth in ((32, 1), (64, 2), (128, 2), (256, 1)):
        x = _cross_stage(net, _conv_silu(net, x, channels, 3, 2), channels, depth, adds=True)
        levels.append(x)
    pooled = [_conv_silu(net, x, 128)]
    for _ in range(3):
        pooled.append(net.op("MaxPool", pooled[-1], kernel_shape=[5, 5], pads=[2] * 4))
    top = _conv_silu(net, net.concat(pooled), 256)

    middle = _cross_stage(net, net.concat([_doubled(net, top), levels[2]]), 128, 1)
    maps = [_cross_stage(net, net.concat([_doubled(net, middle), levels[1]]), 64, 1)]
    for skip, channels in ((middle, 128), (top, 256)):
        smaller = _conv_silu(net, maps[-1], channels // 2, 3, 2)
        maps.append(_cross_stage(net, net.concat([smaller, skip]), channels, 1))

    def head(y: str, channels: int) -> str:
        y = _conv_silu(net, _conv_silu(net, y, channels, 3), channels, 3)
        return net.conv(y, f"conv{len(net.channels)}", channels, 1, bias=True)

    heads = [net.concat([head(y, 64), head(y, 80)]) for y in maps]
    anchors = net.op(
        "Concat", *(net.op("Reshape", y, _integers(net, 0, 144, -1)) for y in heads), axis=2
    )
    bins = net.op("Reshape", _slice(net, anchors, 0, 64), _integers(net, 0, 4, 16, -1))
    steps = net.constant(np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1))
    weights = net.op("Softmax", net.op("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
    boxes = net.op("Reshape", net.op("Conv", weights, steps), _integers(net, 0, 4, -1))
    scores = net.op("Sigmoid", _slice(net, anchors, 64, 144))
    if not suppresses:
        return net.finish(net.op("Concat", boxes, scores, axis=1), ["batch", 84, "anchors"])

    rows = net.op("Transpose", boxes, perm=[0, 2, 1])
    limits = _integers(net, 3), net.constant(np.array([0.5], np.float32))
    kept = net.op("NonMaxSuppression", rows, scores, *limits, center_point_box=1)
    return net.finish(
        net.op("GatherND", rows, net.op("Gather", kept, _integers(net, 0, 2), axis=1))
    )


def unet(net: Network, width: int = 16) -> onnx.ModelProto:
    """It goes up by a transposed convolution, and then by bilinear interpolation."""

    def double_conv(y: str, channels: int) -> str:
        for _ in range(2):
            name = f"conv{len(net.channels)}"
            y = net.relu(net.norm(net.conv(y, name, channels, 3), f"{name}.norm"))
        return y

    first = double_conv("input", width)
    second = double_conv(net.pool("MaxPool", first, 2), 2 * width)
    bottom = double_conv(net.pool("MaxPool", second, 2), 4 * width)
    weights = net.weight("up.weight", 4 * width, 2 * width, 2, 2), net.weight("up.bias", 2 * width)
    x = net.op("ConvTranspose", bottom, *weights, channels=2 * width, strides=[2, 2])
    x = _doubled(net, double_conv(net.concat([second, x]), 2 * width), mode="linear")
    return net.finish(net.conv(double_conv(net.concat([first, x]), width), "out", 2, 1, bias=True))
