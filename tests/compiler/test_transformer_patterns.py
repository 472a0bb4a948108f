import json

import numpy as np
import pytest

import upslope
from support import (
    assert_close,
    assert_matches_onnxruntime,
    make_model,
    node,
    operators_of,
    run_cli,
)

RNG = np.random.default_rng(0)
NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "root2": 2**0.5,
    "epsilon": 1e-5,
    "cubic": 0.044715,
    "slope": (2 / np.pi) ** 0.5,
    "lowest": -3e38,
    "hidden": -np.inf,
}
WEIGHTS = {name: np.float32(value) for name, value in NUMBERS.items()} | {
    "gain": RNG.standard_normal(20, np.float32),
    "last": [-1],
    "second": [2],
}


def chain(text):
    """Lines of "output = Op input input"."""
    steps = [line.split() for line in text.split(";")]
    return [node(op, " ".join(inputs), output) for output, _, op, *inputs in steps]


CENTRED = "m = ReduceMean q last; d = Sub q m; "
NORMALISED = "; e = Add v epsilon; r = Sqrt e; n = Div d r"
KEYS = [node("Transpose", "k", "kt", perm=[0, 1, 3, 2])]
MERGED = [
    node("Shape", "q", "qs", start=2),
    node("Shape", "kt", "ks", start=2),
    node("Shape", "q", "rows", end=3),
    node("Shape", "kt", "columns", start=3),
    *(node("Concat", f"last {name}s", f"{name}3", axis=0) for name in "qk"),
    node("Concat", "rows columns", "s4", axis=0),
    node("Shape", "k", "vs", start=2),
    node("Concat", "last vs", "v3", axis=0),
    node("Shape", "masked", "ps", start=2),
    node("Concat", "last ps", "p3", axis=0),
]
FORMS = [
    ("gelu", "a = Div q root2; b = Erf a; c = Add b one; d = Mul q c; y = Mul d half"),
    ("gelu", "a = Div q root2; b = Erf a; c = Add one b; d = Mul half q; y = Mul c d"),
    (
        "gelu",
        "a = Pow q three; b = Mul a cubic; c = Add q b; d = Mul c slope; e = Tanh d; "
        "f = Add e one; g = Mul q half; y = Mul g f",
    ),
    (
        "gelu",
        "a = Mul q cubic; b = Mul a q; c = Add one b; s = Mul q slope; d = Mul s c; "
        "e = Tanh d; f = Add e one; g = Mul q half; y = Mul g f",
    ),
    (None, "a = Div q two; b = Erf a; c = Add b one; d = Mul q c; y = Mul d half"),
    (
        "layer_norm",
        CENTRED
        + "s = Pow d two; v = ReduceMean s last"
        + NORMALISED
        + "; g = Mul n gain; y = Add g gain",
    ),
    ("layer_norm", CENTRED + "s = Mul d d; v = ReduceMean s last" + NORMALISED + "; y = Add n d"),
    (None, CENTRED + "s = Pow d two; v = ReduceMean s second" + NORMALISED + "; y = Mul n gain"),
    ("attention", "s = MatMul q kt; p = Softmax s; y = MatMul p k"),
    (
        "attention",
        "s = MatMul q kt; t = Div s three; b = Where seen zero lowest; m = Add b t; "
        "p = Softmax m; y = MatMul p k",
    ),
    (
        "attention",
        "a = Mul q half; b = Mul kt half; s = MatMul a b; m = Where seen s hidden; "
        "p = Softmax m; n = IsNaN p; z = Where n zero p; y = MatMul z k",
    ),
    (
        "attention",
        "s = MatMul q kt; t = Tanh s; m = Where seen t hidden; p = Softmax m; y = MatMul p k",
    ),
    (
        "attention",
        "a = Reshape q q3; b = Reshape kt k3; c = Reshape k v3; s = MatMul a b; "
        "t = Reshape s s4; masked = Where seen t lowest; u = Reshape masked p3; "
        "p = Softmax u; y = MatMul p c",
    ),
    (None, "s = MatMul q kt; p = Softmax s; o = MatMul p k; t = ReduceMax p last; y = Add o t"),
]


def feed_of(batch, queries, keys):
    seen = RNG.random((batch, 1, 1, keys)) < 0.7
    seen[1:] = False
    q, k = (RNG.standard_normal((batch, 3, length, 20), np.float32) for length in (queries, keys))
    return {"q": q, "k": k, "seen": seen}


def model_of(text):
    nodes = KEYS + chain(text)
    if "masked" in text:
        nodes += MERGED
    model = make_model(
        nodes,
        {"q": ["n", 3, "l", 20], "k": ["n", 3, "s", 20], "seen": ["n", 1, 1, "s"]},
        weights=WEIGHTS,
    )
    model.graph.input[2].type.tensor_type.elem_type = 9
    return model


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize(("fused", "text"), FORMS)
def test_forms(fused, text, compile_model):
    source = model_of(text)
    path = compile_model(source)
    assert {"gelu", "layer_norm", "attention"} & set(operators_of(path)) == {fused} - {None}
    feeds = [feed_of(*sizes) for sizes in ((1, 1, 1), (2, 7, 33), (1, 101, 300))]
    assert_matches_onnxruntime(source, upslope.Model(path), feeds)


def test_long_sequences_need_no_score_matrix(compile_model):
    path = compile_model(model_of(FORMS[9][1]))
    shapes = "--shape=q:1,3,8192,20;k:1,3,8192,20"
    workspace = json.loads(run_cli("inspect", path, shapes, "--json").stdout)["workspace_bytes"]
    assert workspace < 8192 * 500 * upslope.get_num_threads()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_causal_attention_with_a_past(dtype, open_model):
    q, k, past = (RNG.standard_normal((1, 2, n, 8)).astype(dtype) for n in (130, 130, 20))
    step = node("Attention", "q k k", is_causal=1)
    step.input.extend(["", "past", "past"])
    feed = {"q": q, "k": k, "past": past}
    keys = np.concatenate([past, k], 2).astype(np.float64)
    weights = np.tril(np.exp(q @ keys.swapaxes(2, 3) / 8**0.5), 20)
    (y,) = open_model(make_model([step], feed, opset=23)).run(feed)
    assert_close(
        y, weights / weights.sum(-1, keepdims=True) @ keys, 1e-3 if dtype == np.float16 else 1e-5
    )
