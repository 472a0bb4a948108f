# ruff: noqa: E501
import cv2
import numpy as np
import pytest

import upslope as up
from acl_support import run_tool
from caffe_support import write_network
from support import assert_close

CONV = "convolution_param { num_output: 6 kernel_size: 3 pad: 1 weight_filler { type: 'xavier' } }"

NETWORKS = {
    "convolutions": [
        ("Convolution", "data > a", "convolution_param { num_output: 6 kernel_h: 3 kernel_w: 2 pad_h: 1 pad_w: 0 stride_h: 1 stride_w: 2 group: 2 bias_term: false }", (6, 2, 3, 2)),
        ("Convolution", "a > b", "convolution_param { num_output: 4 kernel_size: 3 dilation: 2 }", (4, 6, 3, 3), (4,)),
        ("Deconvolution", "b > out", "convolution_param { num_output: 3 kernel_size: 4 stride: 2 pad: 1 }", (4, 3, 4, 4), (3,)),
    ],
    "residual": [
        ("Convolution", "data > a", CONV, (6, 4, 3, 3), (6,)), ("BatchNorm", "a > a", "batch_norm_param { use_global_stats: true }", (6,), (6,), (1,)),
        ("Scale", "a > a", "scale_param { bias_term: true }", (6,), (6,)), ("PReLU", "a > b", "", (6,)),
        ("Eltwise", "a b > c", "eltwise_param { coeff: 1 coeff: -2 }"), ("Eltwise", "c a > d", "eltwise_param { operation: MAX }"),
        ("Pooling", "d > e", "pooling_param { pool: AVE global_pooling: true }"), ("Flatten", "e > f", ""), ("Sigmoid", "f > f", ""),
        ("Scale", "d f > out", "scale_param { axis: 0 }"),
    ],
    "pieces": [
        ("Slice", "data > a b", "slice_param { slice_point: 1 }"), ("ReLU", "a > c", "relu_param { negative_slope: 0.1 }"), ("TanH", "b > d", ""),
        ("Concat", "d c > e", ""), ("Power", "e > f", "power_param { power: 2 scale: 0.5 shift: 1 }"), ("Permute", "f > g", "permute_param { order: 0 order: 2 order: 1 order: 3 }"),
        ("Reshape", "g > h", "reshape_param { shape { dim: 0 dim: -1 dim: 5 } }"), ("Softmax", "h > out", "softmax_param { axis: 2 }"),
    ],
    "lrn": [("LRN", "data > a", "lrn_param { local_size: 3 alpha: 0.5 }"), ("LRN", "a > out", "lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }")],
    **{
        f"{pool} {size} {stride} {pad}": [("Pooling", "data > out", f"pooling_param {{ pool: {pool} kernel_size: {size} stride: {stride} pad: {pad} }}")]
        for pool in ("MAX", "AVE") for size, stride, pad in ((2, 2, 0), (3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 3, 2))
    },
    **{
        f"crop {settings}": [("Convolution", "data > a", "convolution_param { num_output: 3 kernel_size: 4 }", (3, 4, 4, 4), (3,)), ("Crop", "data a > out", f"crop_param {{ {settings} }}")]
        for settings in ("", "offset: 3", "offset: 1 offset: 2", "axis: 1 offset: 1 offset: 0 offset: 3", "axis: -1 offset: 2")
    },
    "old": [
        ("CONVOLUTION", "data > a", "blobs_lr: 1 " + CONV, (6, 4, 3, 3), (6,)), ("RELU", "a > a", ""), ("DROPOUT", "a > a", "dropout_param { dropout_ratio: 0.5 }"),
        ("INNER_PRODUCT", "a > b", "inner_product_param { num_output: 5 }", (5, 660), (5,)), ("SOFTMAX", "b > out", ""),
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", NETWORKS)
def test_matches_opencv(tmp_path, rng, name):
    text, weights = write_network(tmp_path, NETWORKS[name], is_old=name == "old")
    up.compile(text, tmp_path / "m.om", weight=weights)
    x, peer = (
        rng.standard_normal((2, 4, 11, 10), np.float32),
        cv2.dnn.readNetFromCaffe(text, weights),
    )
    peer.setInput(x)
    (actual,) = up.Model(tmp_path / "m.om").run({"data": x})
    assert_close(actual, peer.forward())


def run_network(folder, layers, x, header="", **options):
    text, weights = write_network(folder, layers, x.shape)
    text.write_text(header + text.read_text())
    up.compile(text, folder / "m.om", weight=weights, **options)
    return up.Model(folder / "m.om").run({"data": x})[0]


def test_a_crop_follows_open_sizes(tmp_path, rng):
    layers = [("Pooling", "data > a", "pooling_param { kernel_size: 3 }"), ("Crop", "data a > out", "crop_param { offset: 2 }")]  # fmt: skip
    x = rng.standard_normal((1, 2, 7, 9), np.float32)
    actual = run_network(tmp_path, layers, x, shapes={"data": (-1, 2, -1, -1)})
    np.testing.assert_array_equal(actual, x[..., 2:, 2:])


def test_a_scales_bias_has_the_shape_of_its_second_bottom(tmp_path, rng):
    layers = [("Scale", "data data > out", "scale_param { axis: 0 bias_term: true }", (1, 3, 2, 2))]
    x = rng.standard_normal((1, 3, 2, 2), np.float32)
    bias = np.random.default_rng(0).uniform(-0.5, 0.5, x.shape)
    assert_close(run_network(tmp_path, layers, x), x * x + bias)


@pytest.mark.parametrize(
    ("rules", "state", "is_included"),
    [
        ("include { phase: TRAIN }", "", False),
        ("include { phase: TRAIN } include { phase: TEST }", "", True),
        ("include { stage: 'val' }", "", False),
        ("include { stage: 'val' }", "stage: 'val'", True),
        ("include { not_stage: 'val' }", "stage: 'val'", False),
        ("include { min_level: 1 }", "", False),
        ("exclude { phase: TEST stage: 'val' }", "", True),
        ("exclude { max_level: 2 }", "level: 2", False),
    ],
)
def test_rules_choose_the_layers(tmp_path, rules, state, is_included):
    layers = [("TanH", "data > out", ""), ("ReLU", "out > out", rules)]
    actual = run_network(tmp_path, layers, np.full((1, 1, 1, 1), -99, "f4"), f"state {{ {state} }}")
    assert actual.item() == (0 if is_included else -1)


def test_atc_resizes_and_cuts(tmp_path):
    text, weights = write_network(tmp_path, NETWORKS["residual"])
    flags = (
        "--framework=0 --soc_version=Ascend310 --input_shape=data:1,4,20,7 --out_nodes=layer3:0;f"
    )
    result = run_tool(
        "atc", f"--model={text}", f"--weight={weights}", f"--output={tmp_path}/m", *flags.split()
    )
    assert result.returncode == 0, result.stdout
    assert [output.shape for output in up.Model(tmp_path / "m.om").outputs] == [
        (1, 6, 20, 7),
        (1, 6),
    ]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (("Convolution", "data > out", CONV), "layer 'layer0' at line 6: .*--weight"),
        (("Convolution", "data > out", CONV, (5,), (6,)), "weights do not fit"),
        (("ReLU", "other > out", ""), "no earlier layer makes its bottom 'other'"),
        (("ReLU", "data > out", "relu_param { leak: 1 }"), "leak: this setting is not supported"),
        (("ReLU", "data > out", "relu_params { negative_slope: 1 }"), "no such block"),
        (("Softmax", "data > out", "softmax_param: 2"), "must be a block"),
        (("LRN", "data > out", "lrn_param { norm_region: WITHIN }"), "'WITHIN' is not supported"),
        (("Crop", "data > out", ""), "two bottoms"),
        (("Crop", "data data > out", "crop_param { offset: 1 }"), "the crop must fit"),
        (("Crop", "data data > out", "crop_param { offset: [0, 0, 0] }"), "last 2 axes"),
        (("ReLU", "data data > out", ""), "at most 1 bottom"),
        (
            ("Eltwise", "data data > out", "eltwise_param { operation: MAX coeff: [1, 2] }"),
            "only SUM",
        ),
        (
            ("Pooling", "data > out", "pooling_param { kernel_size: 3 pad: 1 pad_h: 0 }"),
            "either pad",
        ),
        (("Dropout", "data > out", "phase: TRAIN"), "TRAIN phase"),
        (("SoftmaxWithLoss", "data > out", ""), "deploy"),
    ],
)
def test_refusals(tmp_path, layer, message):
    text, weights = write_network(tmp_path, [layer])
    with pytest.raises(up.Error, match=message):
        up.compile(text, tmp_path / "m.om", weight=weights)
