from pathlib import Path

import numpy as np
import pytest

import upslope
from support import assert_close, make_model, node, open_onnxruntime

STORED = Path(__file__).parents[1] / "data" / "format_v1.om"


def stored_model():
    """What the stored file was compiled from. It has each primitive and each kind of attribute."""

    def ramp(*shape):
        return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)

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


def test_a_file_of_format_version_1_opens(rng):
    feed = {"x": rng.standard_normal((2, 2, 9, 12), np.float32)}
    results = upslope.Model(STORED).run(feed)
    for actual, expected in zip(results, open_onnxruntime(stored_model())(feed), strict=True):
        assert_close(actual, expected)


def test_compiling_twice_gives_the_same_bytes(compile_model):
    assert compile_model(stored_model()).read_bytes() == compile_model(stored_model()).read_bytes()


def refusal_of(content, path):
    path.write_bytes(content)
    with pytest.raises(upslope.Error) as caught:
        upslope.Model(path)
    return str(caught.value)


def test_a_change_to_any_byte_is_caught(tmp_path):
    content = STORED.read_bytes()
    for position in range(8, len(content), 7):
        changed = content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :]
        assert "damaged" in refusal_of(changed, tmp_path / "m.om")


def test_a_cut_anywhere_is_caught(tmp_path):
    content = STORED.read_bytes()
    for length in [3, 63, 64, 500, len(content) - 1]:
        assert "truncated" in refusal_of(content[:length], tmp_path / "m.om")
    assert "empty" in refusal_of(b"", tmp_path / "m.om")


def test_huaweis_format_is_named(tmp_path):
    message = refusal_of(b"IMOD" + bytes(252), tmp_path / "m.om")
    assert "Huawei" in message
    assert "compile the original model" in message
