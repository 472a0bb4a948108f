"""The operators that ONNX Runtime's optimisers write."""

import numpy as np
import pytest
from onnx import helper

import upslope
from support import assert_matches_onnxruntime, make_model

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


X, WEIGHTS, BIAS = normal(2, 5, 8), normal(8, 24), normal(24)
MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
TOKENS = np.int32([[1, 4, 2, 0, 3], [2, 2, 0, 1, 1]])
TABLES = normal(5, 8), normal(9, 8), normal(2, 8), normal(8), normal(8)
IMAGE, FILTERS = normal(2, 3, 5, 5), normal(4, 3, 3, 3)
POSITIONS = TOKENS.astype(np.int64)
HEADS = {"num_heads": 2}
CASES = [
    ("Attention", [X, WEIGHTS, BIAS], "y", HEADS),
    ("Attention", [X, WEIGHTS, BIAS, MASK], "y", HEADS | {"scale": 0.1}),
    (
        "Attention",
        [X, WEIGHTS, BIAS, np.int32([5, 2])],
        "y",
        HEADS | {"qkv_hidden_sizes": [6, 6, 12]},
    ),
    ("Attention", [X, WEIGHTS, BIAS, np.int32([5, 4, 0, 2])], "y", HEADS),
    (
        "Attention",
        [X, WEIGHTS, BIAS, MASK[:, None].repeat(5, 1), None, normal(1, 2, 5, 5)],
        "y",
        HEADS,
    ),
    (
        "Attention",
        [X, WEIGHTS, BIAS, None, normal(2, 2, 2, 3, 4)],
        "y present",
        HEADS | {"unidirectional": 1},
    ),
    ("MultiHeadAttention", [X, normal(2, 5, 8), normal(2, 5, 8), BIAS, MASK], "y", HEADS),
    ("MultiHeadAttention", [X, normal(2, 2, 7, 4), normal(2, 2, 7, 4)], "y", HEADS),
    (
        "MultiHeadAttention",
        [X, X, X, None, None, None, normal(2, 2, 3, 4), normal(2, 2, 3, 4)],
        "y k v",
        HEADS | {"unidirectional": 1},
    ),
    *(
        (
            "MultiHeadAttention",
            [normal(2, queries, 8), normal(2, 4, 8), normal(2, 4, 8), None, None, None, *past],
            "y k v",
            HEADS | {"unidirectional": 1},
        )
        for queries in (1, 2, 6)
        for past in ([], [normal(2, 2, 3, 4), normal(2, 2, 3, 4)])
    ),
    (
        "SkipLayerNormalization",
        [X, normal(2, 5, 8), normal(8), normal(8), normal(8)],
        "y   sum",
        {},
    ),
    ("SkipSimplifiedLayerNormalization", [X, normal(2, 5, 8), normal(8)], "y", {"epsilon": 1e-5}),
    ("EmbedLayerNormalization", [TOKENS, 1 - MASK, *TABLES, MASK], "y lengths sum", {}),
    (
        "EmbedLayerNormalization",
        [TOKENS, None, *TABLES[:2], None, *TABLES[3:], MASK, TOKENS[:1]],
        "y lengths",
        {},
    ),
    ("Gelu", [X], "y", {}),
    ("BiasGelu", [X, normal(8)], "y", {}),
    ("FastGelu", [X, normal(8)], "y", {}),
    ("QuickGelu", [X], "y", {}),
    ("QuickGelu", [X], "y", {"alpha": 1.0}),
    ("FusedMatMul", [X, X], "y", {"transB": 1, "alpha": 0.5}),
    ("TransposeMatMul", [X, X], "y", {"transA": 1}),
    *(
        ("FusedConv", [IMAGE, FILTERS, *rest], "y", {"pads": [1, 0, 1, 0]} | attributes)
        for rest in ([], [normal(4), normal(2, 4, 5, 3)])
        for attributes in (
            {},
            {"activation": "Relu"},
            {"activation": "Tanh"},
            {"activation": "Sigmoid"},
            {"activation": "LeakyRelu", "activation_params": [0.3]},
            {"activation": "Clip", "activation_params": [-1.0, 2.0]},
            {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
        )
    ),
    *(
        ("FusedGemm", [X[0], WEIGHTS.T, BIAS], "y", {"transB": 1, "beta": 2.0} | attributes)
        for attributes in (
            {"activation": "Relu"},
            {"activation": "Softsign"},
            {"activation": "LeakyRelu", "activation_alpha": 0.3},
            {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 2.0},
            {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.2},
            {"activation": "ParametricSoftplus", "activation_alpha": 0.3, "activation_beta": 0.2},
        )
    ),
    ("RotaryEmbedding", [X, POSITIONS, normal(9, 2), normal(9, 2)], "y", {}),
    ("RotaryEmbedding", [X, np.int64([3]), normal(9, 2), normal(9, 2)], "y", {"interleaved": 1}),
    (
        "RotaryEmbedding",
        [normal(2, 2, 5, 8), POSITIONS, normal(9, 2), normal(9, 2)],
        "y",
        HEADS | {"rotary_embedding_dim": 4},
    ),
]


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "attributes"), CASES, ids=[c[0] for c in CASES]
)
def test_matches_onnxruntime(op, inputs, outputs, attributes, open_model):
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    feed = {name: value for name, value in zip(names, inputs, strict=True) if name}
    step = helper.make_node(op, names, outputs.split(" "), domain="com.microsoft", **attributes)
    source = make_model([step], feed, outputs.split())
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert_matches_onnxruntime(source, open_model(source), [feed])


@pytest.mark.parametrize(
    ("op", "domain", "attributes", "message"),
    [
        ("FusedConv", "com.microsoft", {"activation": "Clip"}, "lacks Clip's min"),
        ("FusedConv", "com.microsoft", {"activation": "Cube"}, "'Cube' is not supported"),
        ("Conv", "com.microsoft.nchwc", {}, "ORT_ENABLE_EXTENDED"),
    ],
)
def test_refusals_name_the_cause(op, domain, attributes, message, open_model):
    step = helper.make_node(op, ["x", "w"], ["y"], domain=domain, **attributes)
    with pytest.raises(upslope.Error, match=message):
        open_model(make_model([step], {"x": IMAGE}, weights={"w": FILTERS}))
