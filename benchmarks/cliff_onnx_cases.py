"""Random models of one ONNX operator, beside ONNX Runtime."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import upslope.onnxruntime
from cliff_draws import Array, Catalog, Draw, Race
from cliff_eager_cases import convolution_channels, product_sizes

MODELS = Catalog()


def model(
    name: str, fed: Sequence[Array], *stored: Any, outputs: int = 1, **attributes: Any
) -> Race:
    """The node's first inputs are fed, and the others are constants. None skips an input."""
    feed = {f"x{i}": array for i, array in enumerate(fed)}
    names = ["" if array is None else f"c{i}" for i, array in enumerate(stored)]
    constants = {key: np.asarray(array) for key, array in zip(names, stored, strict=True) if key}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(name, [*feed, *names], results, **attributes)],
        name,
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for key, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(key) for key in results],
        [numpy_helper.from_array(array, key) for key, array in constants.items()],
    )
    file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def bind(engine: Any) -> Any:
        options = engine.SessionOptions()
        options.intra_op_num_threads = 1
        session = engine.InferenceSession(file.SerializeToString(), options)
        return lambda: session.run(None, feed)

    listed = [
        str(x.tolist()) if x.size <= 8 else f"{x.dtype}{list(x.shape)}"
        for x in (*fed, *constants.values())
    ]
    listed += [f"{key}={value}" for key, value in attributes.items()]
    # A quantized result may differ by a step, and ONNX Runtime's long transforms are off by 1e-3.
    is_loose = "Linear" in name or name in ("DFT", "STFT")
    return Race(
        ", ".join(listed), bind(upslope.onnxruntime), bind(onnxruntime), 0.02 if is_loose else 1e-3
    )


@MODELS.add("unary", "Exp Log Sqrt Sin Tan Asin Atan Sinh Erf Tanh Sigmoid Relu LeakyRelu Elu Selu")
@MODELS.add("unary", "Softplus Softsign HardSigmoid HardSwish Gelu Mish Floor Round Sign")
def unary(draw: Draw, name: str) -> Race:
    return model(name, [draw.array(draw.shape(), positive=name in ("Log", "Sqrt", "Asin", "Tan"))])


@MODELS.add("binary", "Add Mul Div Min Less Equal Pow PRelu Mod And Where")
def binary(draw: Draw, name: str) -> Race:
    types = {"Pow": ["float32"], "PRelu": ["float32"], "Mod": ["int64", "int32"], "And": ["bool"]}
    dtype = draw.choice(types.get(name, ["float32"] * 4 + ["float64", "int64", "int32"]))
    shape = draw.shape()
    mask = [draw.array(draw.broadcast(shape), "bool")] if name == "Where" else []
    x, y = draw.array(shape, dtype, name == "Pow"), draw.array(draw.broadcast(shape), dtype, True)
    return model(name, [*mask, x, y]) if draw.chance() else model(name, [*mask, x], y)


@MODELS.add("reduce", "ReduceSum ReduceMean ReduceMax ReduceL1 ReduceL2 ReduceLogSumExp")
def reduction(draw: Draw, name: str) -> Race:
    shape = draw.shape()
    return model(name, [draw.array(shape)], draw.axes(shape))


@MODELS.add("reduce", "ArgMax Softmax LogSoftmax Hardmax LpNormalization")
@MODELS.add("order", "CumSum TopK")
def along_an_axis(draw: Draw, name: str) -> Race:
    shape = draw.shape()
    x, axis = draw.array(shape), draw.axis(shape)
    if name == "TopK":
        return model(name, [x], [draw.size(1, shape[axis])], outputs=2, axis=axis)
    return model(name, [x], axis) if name == "CumSum" else model(name, [x], axis=axis)


@MODELS.add("norm", "LayerNormalization InstanceNormalization BatchNormalization LRN")
def normalization(draw: Draw, name: str) -> Race:
    x = draw.array(draw.images(draw.channels(), 2))
    if name == "LRN":
        return model(name, [x], size=5)
    if name == "LayerNormalization":
        width = draw.size(8, 4096)
        x = draw.array((draw.size(1, 2**20 // width), width))
    count = 4 if name == "BatchNormalization" else 2
    return model(name, [x], *(draw.array(x.shape[1:2], positive=True) for _ in range(count)))


@MODELS.add("copy", "Cast Transpose Concat Split Slice Tile Expand Trilu")
def copy(draw: Draw, name: str) -> Race:
    shape = draw.shape((2, 3, 4), 2**20)
    x = draw.array(shape, draw.choice(("float32", "float32", "float32", "int64", "uint8")), True)
    axis = int(np.argmax(shape)) if draw.chance(0.3) or 1 in shape else draw.axis(shape)
    if name == "Cast":
        return model(name, [x], to=draw.choice((1, 2, 6, 7, 9, 10, 11)))
    if name == "Transpose":
        return model(name, [x], perm=draw.sample(range(x.ndim), x.ndim))
    if name == "Concat":
        return model(name, [x, x.copy()], axis=axis)
    if name == "Split":
        return model(name, [x], outputs=2, axis=axis, num_outputs=2)
    if name == "Slice":
        return model(name, [x], [1], [shape[axis]], [axis], [draw.choice((1, 1, 2))])
    if name == "Tile":
        return model(name, [x], [3 if other == axis else 1 for other in range(x.ndim)])
    if name == "Expand":
        return model(name, [draw.array(draw.broadcast(shape))], shape)
    return model(name, [x.astype("float32")])


@MODELS.add("copy", "DepthToSpace SpaceToDepth")
def blocks(draw: Draw, name: str) -> Race:
    batch, channels, height, width = draw.images(draw.channels(), 2, 2**18)
    if name == "SpaceToDepth":
        return model(name, [draw.array((batch, channels, 2 * height, 2 * width))], blocksize=2)
    x = draw.array((batch, 4 * channels, height, width))
    return model(name, [x], blocksize=2, mode=draw.choice(("DCR", "CRD")))


@MODELS.add(
    "index", "Gather GatherElements ScatterElements GatherND ScatterND Compress NonZero Pad"
)
def index(draw: Draw, name: str) -> Race:
    shape = draw.shape(most=2**20)
    x, axis = draw.array(shape), draw.axis(shape)
    count = draw.size(max(1, shape[axis] // 8), shape[axis])
    part = (*shape[:axis], count, *shape[axis + 1 :])
    if name == "Pad":
        pads = [draw.randint(0, min(n - 1, 3)) for n in shape * 2]
        return model(name, [x], pads, mode=draw.choice(("constant", "reflect", "edge")))
    if name == "NonZero":
        return model(name, [draw.array(shape, "bool")])
    if name == "Compress":
        return model(name, [x, draw.array((shape[axis],), "bool")], axis=axis)
    if name.endswith("ND"):
        lead = shape[: axis + 1]
        chosen = draw.values.permutation(math.prod(lead))[: draw.size(1, math.prod(lead))]
        fed = [x, np.stack(np.unravel_index(chosen, lead), -1)]
        updates = [draw.array((len(chosen), *shape[axis + 1 :]))] if name == "ScatterND" else []
        return model(name, fed + updates)
    indices = draw.values.integers(0, shape[axis], (count,) if name == "Gather" else part)
    if name == "ScatterElements":
        return model(name, [x, indices, draw.array(part)], axis=axis, reduction="add")
    return model(name, [x, indices], axis=axis)


@MODELS.add("order", "NonMaxSuppression")
def suppression(draw: Draw, name: str) -> Race:
    corners = draw.array((1, draw.size(100, 10_000), 2), positive=True) * 600
    boxes = np.concatenate([corners, corners + draw.array(corners.shape, positive=True) * 100], 2)
    scores = draw.array((1, draw.size(1, 80), boxes.shape[1]))
    limits = [draw.size(10, 300)], *np.array([[0.5], [draw.choice((-9, 0, 2))]], "float32")
    return model(name, [boxes, scores], *limits)


@MODELS.add("product", "MatMul Gemm")
def product(draw: Draw, name: str) -> Race:
    batch, m, n, k = product_sizes(draw, name == "MatMul" and draw.chance())
    if name == "Gemm":
        return model(name, [draw.array((m, k))], draw.array((n, k)), draw.array((n,)), transB=1)
    x = draw.array((batch, m, k))
    if draw.chance():
        return model(name, [x], draw.array((k, n)))
    return model(name, [x, draw.array((batch, k, n))])


@MODELS.add("conv", "Conv ConvTranspose")
@MODELS.add("quantized", "ConvInteger QLinearConv")
def convolution(draw: Draw, name: str) -> Race:
    rank, (groups, inputs, outputs) = draw.choice((1, 2, 2, 2)), convolution_channels(draw)
    size = draw.choice((1, 3, 3, 3, 5, 7))
    most = min(2**20 * inputs // max(inputs, outputs), 10**8 // (outputs * size**rank))
    shape = draw.images(groups * inputs, rank, most)
    sides = (groups * inputs, outputs) if name == "ConvTranspose" else (groups * outputs, inputs)
    filters = (*sides, *[size] * rank)
    window: dict[str, Any] = {
        "group": groups,
        "strides": [draw.choice((1, 1, 2))] * rank,
        "pads": [size // 2] * 2 * rank,
    }
    if name in ("Conv", "ConvTranspose"):
        weights = draw.array(filters), draw.array((groups * outputs,))
        return model(name, [draw.array(shape)], *weights, **window)
    return integer_product(draw, name, shape, filters, **window)


@MODELS.add("quantized", "MatMulInteger QLinearMatMul")
def quantized_product(draw: Draw, name: str) -> Race:
    _, m, n, k = product_sizes(draw, is_batched=False)
    return integer_product(draw, name, (m, k), (k, n))


def integer_product(draw: Draw, name: str, shape: Any, filters: Any, **attributes: Any) -> Race:
    """The values are small enough that ONNX Runtime's sums do not saturate on AVX2."""
    x, weights = draw.array(shape, "uint8"), draw.array(filters, "uint8")
    zero = np.uint8(50)
    if draw.chance():
        weights, zero = weights.astype("int8") - 50, np.int8(0)  # type: ignore[assignment]
    if name.endswith("Integer"):
        return model(name, [x], weights, np.uint8(50), zero, **attributes)
    scale = np.float32(0.01)
    stored = scale, np.uint8(50), weights, scale, zero, scale * 4, np.uint8(128)
    return model(name, [x], *stored, **attributes)


@MODELS.add("quantized", "QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
def quantizer(draw: Draw, name: str) -> Race:
    x = draw.array(draw.shape(), "uint8" if name == "DequantizeLinear" else "float32")
    if name == "DynamicQuantizeLinear":
        return model(name, [x], outputs=3)
    return model(name, [x], np.float32(0.03), np.uint8(128))


@MODELS.add("pool", "MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool")
def pool(draw: Draw, name: str) -> Race:
    rank, size = draw.choice((1, 2, 2, 2)), draw.choice((2, 2, 3, 3, 5, 9))
    x = draw.array(draw.images(draw.channels(), rank))
    if name.startswith("Global"):
        return model(name, [x])
    window: dict[str, Any] = {
        "kernel_shape": [size] * rank,
        "strides": [draw.choice((1, 2, size))] * rank,
    }
    return model(name, [x], pads=[(size - 1) // 2] * 2 * rank, **window)


@MODELS.add("pool", "Resize GridSample")
def resample(draw: Draw, name: str) -> Race:
    x = draw.array(draw.images(draw.channels(), 2, 2**18))
    mode = draw.choice(("nearest", "linear", "linear", "cubic"))
    if name == "GridSample":
        return model(name, [x, draw.array((len(x), *x.shape[2:], 2)) / 2], mode=mode)
    scale = draw.choice((0.5, 2, draw.uniform(0.2, 2)))
    sizes = [*x.shape[:2], *(int(n * scale) for n in x.shape[2:])]
    if mode == "nearest" and draw.chance():  # as PyTorch exports it
        rule: dict[str, Any] = {
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        }
        return model(name, [x], None, None, sizes, **rule)
    antialias = int(mode != "nearest" and draw.chance(0.3))
    return model(name, [x], None, None, sizes, mode=mode, antialias=antialias)


@MODELS.add("sequence", "LSTM GRU RNN")
def recurrent(draw: Draw, name: str) -> Race:
    hidden, width, directions = draw.size(16, 512), draw.size(8, 256), draw.choice((1, 1, 2))
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[name] * hidden
    x = draw.array((draw.size(4, 200), draw.choice((1, 1, draw.size(2, 32))), width))
    weights = [draw.array((directions, gates, n)) / n for n in (width, hidden)]
    direction = "forward" if directions == 1 else "bidirectional"
    bias = draw.array((directions, 2 * gates))
    return model(name, [x], *weights, bias, hidden_size=hidden, direction=direction)


@MODELS.add("sequence", "DFT STFT Det")
def transform(draw: Draw, name: str) -> Race:
    if name == "Det":
        n = draw.size(2, 300)
        return model(
            name, [np.eye(n, dtype="float32") + draw.array((draw.size(1, 10**5 // n**2), n, n)) / n]
        )
    n = draw.size(16, 4096)
    if name == "DFT":
        return model(name, [draw.array((draw.size(1, 2**16 // n), n, draw.choice((1, 2))))])
    x = draw.array((1, n * draw.size(2, 30), 1))
    return model(name, [x], n // 2, np.hanning(n).astype("float32"))
