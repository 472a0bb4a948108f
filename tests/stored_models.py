"""What the files in data/format_v1 and data/format_v2 were compiled from. They never change."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from support import make_model, node

FOLDER = Path(__file__).parent / "data" / "format_v1"
FOLDER_V2 = FOLDER.with_name("format_v2")
UNARY = (
    "Neg Abs Sign Relu Floor Ceil Round Exp Sin Cos Tanh Sigmoid Erf Atan HardSwish Softplus Elu"
)
BINARY = "Add Sub Mul Div Min Max Equal Less LessOrEqual"
BITWISE = "BitwiseAnd BitwiseOr BitwiseXor Mod Div"


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


def layers():
    """Each kind of attribute, and open sizes."""
    nodes = [
        node("Conv", "x w b", "c", pads=[1] * 4),
        node("HardSwish", "c", "h"),
        node("Conv", "h depthwise", "d", group=4, strides=[2, 2], auto_pad="SAME_UPPER"),
        node("AveragePool", "d", "p", kernel_shape=[2, 2], pads=[1] * 4),
        node("Pad", "p pads", "padded"),
        node("Concat", "padded padded", "joined", axis=1),
        node("Gather", "joined picks", "picked", axis=1),
        node("Slice", "picked one last two", "cut"),
        node("ReduceLogSumExp", "cut pixels", "features", keepdims=0),
        node("MatMul", "features m", "scores"),
        node("Softmax", "scores"),
        node("Shape", "p", "sizes"),
    ]
    weights = {"w": ramp(4, 2, 3, 3), "b": ramp(4), "depthwise": ramp(4, 1, 3, 3), "m": ramp(3, 5)}
    weights |= {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "picks": [7, 0, 2], "pixels": [2, 3]}
    weights |= {"one": [1], "last": [-1], "two": [2]}
    return make_model(nodes, {"x": ["n", 2, "h", "w"]}, ["y", "sizes"], weights)


def scalars():
    nodes = [node(op, "x", op) for op in UNARY.split()]
    nodes += [node(op, "x Cos", op) for op in BINARY.split()]
    nodes += [node("Mul", "x nine", "large"), node("Cast", "large", "whole", to=TensorProto.INT32)]
    nodes += [node(op, "whole five", f"whole{op}") for op in BITWISE.split()]
    nodes += [node(op, "Exp", op) for op in ("Sqrt", "Log")]
    nodes += [node("Pow", "Exp x", "Pow"), node("Mod", "x nine", "fmod", fmod=1)]
    nodes += [node("Where", "Less x Cos", "Where"), node("Clip", "large low nine", "Clip")]
    nodes += [
        node("Gelu", "x", "Gelu"),
        node("Sigmoid", "large", "gate"),
        node("Mul", "large gate"),
    ]
    outputs = [each.output[0] for each in nodes if each.output[0] != "gate"]
    weights = {"nine": np.float32(9), "low": np.float32(-2), "five": np.int32(5)}
    return make_model(nodes, {"x": [3, 7]}, outputs, weights, opset=20)


def sequences():
    """The primitives that depend on data."""
    kinds = {"i": TensorProto.INT64, "on": TensorProto.BOOL}
    inputs = [helper.make_tensor_value_info(name, kind, []) for name, kind in kinds.items()]
    body = helper.make_graph(
        [
            node("Identity", "on", "more"),
            node("Mul", "power x", "next"),
            node("Neg", "next", "each"),
        ],
        "body",
        [*inputs, helper.make_tensor_value_info("power", TensorProto.FLOAT, [1, 6, 4])],
        [helper.make_empty_tensor_value_info(name) for name in ("more", "next", "each")],
    )
    nodes = [
        node("Loop", "three yes x", "last all", body=body),
        node("TopK", "x two", "top places"),
        node("ScatterElements", "x places top", "scattered", axis=2, reduction="add"),
        node("CumSum", "x one", "running"),
        node("Relu", "x", "positive"),
        node("NonZero", "positive", "where"),
        node("Size", "where", "count"),
        node("Range", "one count three", "steps"),
        node("Transpose", "x", "scores", perm=[0, 2, 1]),
        node("NonMaxSuppression", "x scores two overlap", "chosen"),
    ]
    weights = {"three": 3, "yes": True, "two": [2], "one": 1, "overlap": np.float32([0.1])}
    outputs = ["last", "all", "top", "places", "scattered", "running", "where", "steps", "chosen"]
    return make_model(nodes, {"x": [1, 6, 4]}, outputs, weights)


def network():
    """Convolutions and attention, stored in each precision."""
    nodes = [
        node("Conv", "x first bias", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "c depthwise", "d", pads=[1] * 4, group=18),
        node("Add", "c d", "e"),
        node("Reshape", "e rows", "f"),
        node("LayerNormalization", "f gain gain", "g"),
        node("MatMul", "g projection", "q"),
        node("Transpose", "q", "k", perm=[0, 2, 1]),
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares q"),
    ]
    weights = {"first": ramp(18, 3, 3, 3), "bias": ramp(18), "depthwise": ramp(18, 1, 3, 3)}
    weights |= {"rows": [0, 18, 12], "gain": ramp(12), "projection": ramp(12, 20) / 16}
    return make_model(nodes, {"x": ["n", 3, 6, 8]}, weights=weights)


def causal():
    """Attention with a causal_offset, which is the open length of the past."""
    nodes = [
        node("Slice", "x last end two", "new"),
        node("Attention", "new new new _ x x", "y keys values", is_causal=1),
    ]
    nodes[1].input[3] = ""
    weights = {"last": [-3], "end": [1000], "two": [2]}
    return make_model(nodes, {"x": ["n", 2, "h", 4]}, weights=weights, opset=23)


def composites():
    """Stored with optimize=False, which keeps the composites that the compiler would inline."""
    nodes = [
        node("BatchNormalization", "x gain shift shift gain", "a"),
        node(
            "BatchNormalization",
            "a gain shift old_mean old_variance",
            "b mean variance",
            training_mode=1,
        ),
        node("Split", "b lengths", "c d", axis=2),
        node("LogSoftmax", "d"),
        node("Relu", "x", "positive"),
        node("NonZero", "positive", "where"),
    ]
    weights = {"gain": ramp(3) + 1, "shift": ramp(3), "lengths": [1, 4]}
    weights |= {
        "old_mean": ramp(3) * 2,
        "old_variance": ramp(3) + 2,
    }  # ONNX Runtime writes to these
    return make_model(nodes, {"x": ["n", 3, 5]}, ["y", "c", "where"], weights)


def branches():
    """Nested Ifs whose branches differ in size. Version 1 holds each as a pair of loops."""

    def choice(condition, output, *sides):
        then, otherwise = (
            helper.make_graph(
                [side], "branch", [], [helper.make_empty_tensor_value_info(side.output[0])]
            )
            for side in sides
        )
        return node("If", condition, output, then_branch=then, else_branch=otherwise)

    inner = choice("large", "inner", node("MatMul", "x m", "p"), node("Identity", "x", "same"))
    nodes = [
        node("ReduceSum", "x", "total", keepdims=0),
        node("Greater", "total zero", "positive"),
        node("Greater", "total twenty", "large"),
        choice("positive", "chosen", inner, node("Concat", "x x", "twice", axis=0)),
        node("Neg", "chosen"),
    ]
    weights = {"m": ramp(4, 5), "zero": np.float32(0), "twenty": np.float32(20)}
    return make_model(nodes, {"x": ["n", 4]}, weights=weights)


def variants():
    """Its output's rank depends on the input's sizes."""
    return make_model([node("Squeeze", "x", "s"), node("Softmax", "s")], {"x": ["n", 3, "t"]})


def signals():
    """The primitives that came with version 2, other than If."""
    nodes = [
        node("Det", "x", "det"),
        node("Reshape", "x pairs", "complex"),
        node("DFT", "complex", "spectrum", axis=1, inverse=1),
        node("Reshape", "x row", "samples"),
        node("STFT", "samples step window"),
    ]
    weights = {"pairs": [2, 9, 2], "row": [1, 36, 1], "step": 4, "window": ramp(10)}
    return make_model(nodes, {"x": [4, 3, 3]}, ["det", "spectrum", "y"], weights)


def images():
    """The composites that pad, resample and select, and those that multiply integers."""
    nodes = [
        node("Pad", "x pads", "padded", mode="reflect"),
        node("Trilu", "padded", "triangle"),
        node("NonZero", "triangle", "where"),
        helper.make_node("Resize", ["x", "", "", "sizes"], ["resized"], mode="linear"),
        node("GridSample", "x resized", "sampled"),
        node("Reshape", "x corners", "boxes"),
        node("Transpose", "boxes", "scores", perm=[0, 2, 1]),
        node("NonMaxSuppression", "boxes scores two overlap", "chosen"),
        node("DynamicQuantizeLinear", "x", "bytes scale zero"),
        node("MatMulInteger", "bytes matrix zero middle", "row_sums"),
        node("ConvInteger", "bytes filters zero middle", "window_sums"),
        node("MatMul", "row_sums counts"),
    ]
    weights = {"pads": [0, 0, 1, 0, 0, 0, 2, 1], "sizes": [1, 2, 5, 2], "corners": [1, -1, 4]}
    weights |= {"two": [2], "overlap": np.float32([0.1]), "counts": np.int32([[1], [-2], [3]])}
    weights |= {"middle": np.uint8(121)}
    for name, shape in (("matrix", (8, 3)), ("filters", (16, 2, 3, 3))):
        weights[name] = (ramp(*shape) * 140 + 128).clip(0, 255).astype(np.uint8)
    outputs = ["triangle", "where", "resized", "sampled", "chosen", "window_sums", "y"]
    return make_model(nodes, {"x": [1, 2, 3, 8]}, outputs, weights)


def feed_of(model, rng):
    sizes = model.graph.input[0].type.tensor_type.shape.dim
    open_sizes = {"n": 2, "h": 9, "w": 12}
    shape = [size.dim_value or open_sizes[size.dim_param] for size in sizes]
    return {"x": rng.standard_normal(shape, np.float32)}
