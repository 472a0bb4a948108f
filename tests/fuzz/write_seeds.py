"""Writes each fuzz target's first inputs, from the tests' own cases, into a folder."""

import contextlib
import io
import random
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

import upslope as up
from api import test_variants
from caffe_support import write_network
from decoder_support import FORMS, decoder
from frontends import test_group_query_attention, test_sequences
from frontends.test_caffe import NETWORKS
from frontends.test_control_flow import GRAPHS, model_named
from frontends.test_onnx_cases import CASES, feed_of

LARGEST = 24_000
ODD_MODELS = 2000  # a new sample each time, since all of them would take the whole run
INTEGERS = [-(2**63), -1, 0, 5000, 2**31, 2**63 - 1]
REALS = [np.nan, -1, 0, 1e-30, 1e19, np.inf]
AIPP = [
    "input_format: RGB888_U8 src_image_size_w: 12 src_image_size_h: 10 rbuv_swap_switch: true "
    "crop: true load_start_pos_w: 2 load_start_pos_h: 1 crop_size_w: 7 crop_size_h: 6 "
    "padding: true left_padding_size: 1 bottom_padding_size: 2 padding_value: 3",
    "input_format: YUV420SP_U8 csc_switch: true matrix_r0c1: 256 input_bias_0: 0",
    "input_format: XRGB8888_U8 ax_swap_switch: true mean_chn_0: 10 var_reci_chn_2: 0.25",
    "input_format: YUV400_U8 related_input_name: 'x' min_chn_0: 0.5 related_input_rank: 0",
]
FLAGS = [
    "x:2,3,-1,5;z:-1,4",
    "\nx:-1,3,8,8;z:-1,4\n\n1,2,4\n\n\nNCHW\npool:0;w\nFP16\nx",
    "\nx:1,3,-1,-1\n\n\n4,4;8,6",
    "\nx:-1,3,-1,8;z:-1,4\n\n\n\n1,4,1;2,6,2\nND\n\npool:0:UINT8",
    "\nx:1~4,3,8,2~9",
    "\n\nx:[1~4,3,-1,8];z:[1,4]",
]


def onnx_models():
    """The control-flow tests' models, and ONNX's own cases.

    Each case comes a second time with all inputs but the first as weights, as in real models.
    """
    yield from (model_named(name).SerializeToString() for name in GRAPHS)
    for nodes in test_sequences.GRAPHS.values():
        yield test_sequences.model_of(nodes).SerializeToString()
    for nodes in test_variants.GRAPHS.values():
        yield test_variants.model_of(nodes).SerializeToString()
    for model, _ in test_group_query_attention.CASES.values():
        yield model.SerializeToString()
    yield from (decoder(form, bits=4).SerializeToString() for form in FORMS)
    for case in CASES:
        yield case.model.SerializeToString()
        others = list(feed_of(case).items())[1:]
        if others and all(isinstance(value, np.ndarray) for _, value in others):
            case.model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in others)
            yield case.model.SerializeToString()


def with_each(values, replacements):
    for index, original in enumerate(list(values)[:6]):
        for values[index] in replacements:
            yield
        values[index] = original


def odd_versions(model):
    """Changes `model` in place, in one odd way before each yield."""
    node = model.graph.node[0]
    for attribute in node.attribute:
        original = attribute.SerializeToString()
        yield from with_each(attribute.ints, INTEGERS)
        for attribute.i, attribute.f in zip(INTEGERS, REALS, strict=True):
            del attribute.ints[-1:]
            yield
        attribute.ParseFromString(original)
    yield from with_each(node.input, ["", *node.input[:1]])
    for weight in model.graph.initializer:
        array = numpy_helper.to_array(weight)
        others = [array.ravel()[:0], array.ravel()[:1].sum(), array[None], array.astype(bool)]
        if array.size <= 8 and array.dtype in (np.int64, np.float32):
            for index, value in product(
                range(array.size), REALS if array.dtype == "f" else INTEGERS
            ):
                others.append(array.copy())
                others[-1].flat[index] = value
        for other in [*others, array]:
            weight.CopyFrom(numpy_helper.from_array(np.asarray(other), weight.name))
            yield
    for tensor in (value.type.tensor_type for value in model.graph.input):
        original = tensor.SerializeToString()
        for size, count in product(tensor.shape.dim, (0, 1, -1)):
            usual, size.dim_value = size.dim_value, count
            yield
            size.dim_value = usual
        while tensor.shape.dim:
            tensor.shape.dim.pop()
            yield
        tensor.ParseFromString(original)
        for kind in (TensorProto.BOOL, TensorProto.UINT64, tensor.elem_type):
            tensor.elem_type = kind
            yield


def odd_models(models):
    """The odd versions of one model for each operator and set of attributes."""
    chosen = {}
    for model in map(ModelProto.FromString, models):
        if len(model.graph.node) == 1:
            node = model.graph.node[0]
            chosen[node.op_type, len(node.input), tuple(a.name for a in node.attribute)] = model
    return (model.SerializeToString() for model in chosen.values() for _ in odd_versions(model))


def om_files(models, folder):
    for index, model in enumerate(models):
        (folder / "m.onnx").write_bytes(model)
        precision = ("fp32", "fp32", "int8-dynamic", "bf16", "fp16", "int4")[index % 6]
        with contextlib.suppress(up.Error):
            up.compile(folder / "m.onnx", folder / "m.om", precision=precision)
            yield (folder / "m.om").read_bytes()
    yield from (path.read_bytes() for path in (Path(__file__).parents[1] / "data").rglob("*.om"))


def caffe_networks(folder):
    for name, layers in NETWORKS.items():
        text, weights = write_network(folder, layers, is_old=name == "old")
        yield text.read_bytes() + b"\0" + weights.read_bytes()


def arrays():
    for dtype in ("<f4", ">i8", "?", "<f2"):
        for save in (np.save, np.savez, np.savez_compressed):
            file = io.BytesIO()
            save(file, np.ones((3, 2), dtype).T)
            yield file.getvalue()


def main(root):
    models = [model for model in onnx_models() if len(model) < LARGEST]
    with tempfile.TemporaryDirectory() as scratch:
        seeds = {
            "onnx": models + random.sample(list(odd_models(models)), ODD_MODELS),
            "om": om_files(models, Path(scratch)),
            "caffe": caffe_networks(Path(scratch)),
            "npy": arrays(),
            "aipp": (f"aipp_op {{ aipp_mode: static {text} }}".encode() for text in AIPP),
            "flags": map(str.encode, FLAGS),
        }
        for target, contents in seeds.items():
            (root / target).mkdir(parents=True, exist_ok=True)
            for index, content in enumerate(contents):
                if len(content) < LARGEST:
                    (root / target / f"seed-{index}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
