"""Padded batches of texts, against ONNX Runtime, which computes every token."""

import json

import numpy as np
import onnx
import pytest

import upslope
from support import assert_close, disabled, make_model, node, open_onnxruntime, run_cli

WIDTH = 32
# How the keys are hidden: the mask's value at a pad token.
MASKS = {"-10000": -1e4, "lowest": np.finfo(np.float32).min}
HEADS = {
    "mean": [
        node("Mul", "h2 column", "kept"),
        node("ReduceSum", "kept one", "total", keepdims=0),
        node("ReduceSum", "column one", "count", keepdims=0),
        node("Max", "count unit", "divisor"),
        node("Div", "total divisor"),
    ],
    "max": [
        node("Cast", "column", "is_text", to=onnx.TensorProto.BOOL),
        node("Where", "is_text h2 fill", "kept"),
        node("ReduceMax", "kept one", keepdims=0),
    ],
    "first": [node("Gather", "h2 first", axis=1)],
    "last": [node("Gather", "h2 last", axis=1)],
    "states": [node("Identity", "h2")],
    "unmasked mean": [node("ReduceMean", "h2 one", keepdims=0)],
    "padding's sum": [
        node("Sub", "unit column", "is_pad"),
        node("Mul", "h2 is_pad", "kept"),
        node("ReduceSum", "kept one", keepdims=0),
    ],
    "neighbours": [node("CumSum", "h2 axis", "sums"), node("Mul", "sums column")],
}
SKIPPING = ("mean", "max", "first", "last")


def encoder(head, fill="lowest", shape=("batch", "length"), hides_queries=False):
    rng = np.random.default_rng(0)
    weights = {"one": [1], "two": [2], "axes": [1, 2], "split": [0, 0, 4, 8], "merge": [0, 0, -1]}
    weights |= {"first": np.int64(0), "last": np.int64(-1), "axis": np.int64(1)}
    weights |= {"unit": np.float32(1), "fill": np.float32(MASKS.get(fill, fill))}
    weights["gain"] = rng.standard_normal(WIDTH, np.float32)
    nodes = [
        node("Unsqueeze", "mask two", "column"),
        node("Unsqueeze", "mask axes", "row"),
        node("Transpose", "row", "queries", perm=[0, 1, 3, 2]),
        node("Mul", "row queries" if hides_queries else "row unit", "pairs"),
        node("Sub", "unit pairs", "hidden"),
        node("Mul", "hidden fill", "bias"),
    ]
    for i in range(2):
        for name in "qkvof":
            weights[f"w{name}{i}"] = rng.standard_normal((WIDTH, WIDTH), np.float32) / 8
        for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
            nodes += [
                node("MatMul", f"h{i} w{name}{i}", f"{name}{i}"),
                node("Reshape", f"{name}{i} split", f"{name}s{i}"),
                node("Transpose", f"{name}s{i}", f"{name}t{i}", perm=order),
            ]
        nodes += [
            node("MatMul", f"qt{i} kt{i}", f"scores{i}"),
            node("Add", f"scores{i} bias", f"masked{i}"),
            node("Softmax", f"masked{i}", f"p{i}"),
            node("MatMul", f"p{i} vt{i}", f"a{i}"),
            node("Transpose", f"a{i}", f"at{i}", perm=[0, 2, 1, 3]),
            node("Reshape", f"at{i} merge", f"am{i}"),
            node("MatMul", f"am{i} wo{i}", f"o{i}", name=f"o{i}"),
            node("Add", f"o{i} h{i}", f"sum{i}"),
            node("LayerNormalization", f"sum{i} gain", f"n{i}"),
            node("MatMul", f"n{i} wf{i}", f"f{i}"),
            node("Tanh", f"f{i}", f"h{i + 1}"),
        ]
    inputs = {"h0": [*shape, WIDTH], "mask": list(shape)}
    return make_model(nodes + HEADS[head], inputs, weights=weights)


def feed_of(rng, mask):
    mask = np.asarray(mask, np.float32)
    return {"h0": rng.standard_normal((*mask.shape, WIDTH), np.float32), "mask": mask}


def padded(lengths, length):
    return np.arange(length) < np.array(lengths)[:, None]


def rows_computed(path, feed, folder):
    """By the first layer's projection of its heads."""
    arguments = []
    for name, array in feed.items():
        np.save(folder / f"{name}.npy", array)
        arguments += ["--input", f"{name}={folder / name}.npy"]
    report = json.loads(
        run_cli("bench", path, *arguments, "--runs=1", "--profile", "--json").stdout
    )
    shapes = [x["shape"] for x in report["layers"] if x["name"] == "o0" and "matmul" in x["op"]]
    return np.prod(shapes[0][:-1])


@pytest.mark.parametrize(
    ("fill", "hides_queries"), [("-10000", False), ("lowest", False), ("lowest", True), (-3, False)]
)
@pytest.mark.parametrize("head", HEADS)
def test_any_mask_gives_the_whole_models_result(head, fill, hides_queries, open_model, rng):
    source = encoder(head, fill, hides_queries=hides_queries)
    model, reference = open_model(source), open_onnxruntime(source)
    masks = [padded([9, 2, 1, 5], 9), padded([9, 2, 1, 5], 9)[:, ::-1], padded([3], 20), [[1]]]
    masks += [rng.random((3, 17)) < 0.4, rng.choice([0, 0.5, 1], (2, 11)), np.ones((2, 5))]
    if fill != "-10000":  # beside which a score keeps only three decimals
        masks.append(padded([0, 4, 0], 6))
    for mask in masks:
        feed = feed_of(rng, mask)
        assert_close(model.run(feed)[0], reference(feed)[0])


@pytest.mark.parametrize("head", HEADS)
def test_only_unneeded_tokens_are_skipped(head, compile_model, rng, tmp_path):
    feed = feed_of(rng, padded([9, 2, 1, 5], 9))
    expected = 36 if head not in SKIPPING else 20 if head == "last" else 17
    assert rows_computed(compile_model(encoder(head)), feed, tmp_path) == expected


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8-dynamic", "int4"])
@pytest.mark.parametrize("shape", [("batch", "length"), (1, 32)])
def test_zeroed_padding(precision, shape, compile_model, rng, tmp_path):
    source = encoder("states", shape=shape)
    feed = feed_of(rng, padded([10], 32) if shape[0] == 1 else padded([6, 1, 3], 8))
    path = compile_model(source, precision=precision, zero_padding=True)
    (whole,) = upslope.Model(compile_model(source, precision=precision)).run(feed)
    assert rows_computed(path, feed, tmp_path) == 10
    for names in ("", "skip-padding"):
        with disabled(names):
            (result,) = upslope.Model(path).run(feed)
        assert_close(result, whole * feed["mask"][..., None], 1e-5)
        assert not result[feed["mask"] == 0].any()


@pytest.mark.parametrize("hides_queries", [False, True])
def test_every_pad_token_is_zeroed(hides_queries, open_model, rng):
    source = encoder("states", hides_queries=hides_queries)
    feed = feed_of(rng, padded([2, 0, 8], 8))
    (result,) = open_model(source, zero_padding=True).run(feed)
    assert_close(result, open_onnxruntime(source)(feed)[0] * feed["mask"][..., None])


def test_a_random_mask_is_drawn_once(open_model, rng):
    source = encoder("mean")
    whole = open_onnxruntime(source)
    source.graph.input[1].name = "given"
    source.graph.node.insert(0, node("RandomUniformLike", "given", "draws"))
    source.graph.node.insert(1, node("Round", "draws", "mask"))
    source.graph.output.append(onnx.helper.make_empty_tensor_value_info("mask"))
    feed = feed_of(rng, np.ones((4, 30)))
    result, mask = open_model(source).run({"h0": feed["h0"], "given": feed["mask"]})
    assert_close(result, whole(feed | {"mask": mask})[0])


def test_a_nan_stays_in_its_own_text(open_model, rng):
    source, feed = encoder("mean"), feed_of(rng, padded([2, 8, 3], 8))
    feed["h0"][0, 0] = np.nan
    assert_close(open_model(source).run(feed)[0], open_onnxruntime(source)(feed)[0])


def test_padding_that_cannot_be_zeroed_is_refused(compile_model):
    with pytest.raises(upslope.Error, match="reads every token"):
        compile_model(encoder("unmasked mean"), zero_padding=True)
    with pytest.raises(upslope.Error, match="no attention"):
        compile_model(make_model([node("Relu", "x")], {"x": [2]}), zero_padding=True)
    with pytest.raises(upslope.Error, match="needs the compiler's passes"):
        compile_model(encoder("states"), zero_padding=True, optimize=False)
