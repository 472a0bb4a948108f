"""Graphs in which a careless fusion would give a wrong number."""

import numpy as np
import pytest

from support import assert_close, make_model, node, open_onnxruntime

RNG = np.random.default_rng(0)
WEIGHTS = {
    "w": RNG.standard_normal((8, 8, 3, 3), np.float32),
    "v": RNG.standard_normal((8, 8, 1, 1), np.float32),
    "by_channel": RNG.uniform(-2, -1, (8, 1, 1)).astype(np.float32),
    "by_column": RNG.standard_normal(8, np.float32),
    "larger": RNG.standard_normal((3, 1, 1, 1, 1), np.float32),
    "positive": RNG.uniform(1, 2, 8).astype(np.float32),
    "low": np.float32(2),
    "high": np.float32(-1),
}
CONV = node("Conv", "x w", "c", pads=[1] * 4)
NORM = "by_column by_column by_column positive"

GRAPHS = {
    "the product is an output too": ([CONV, node("Relu", "c")], "y c"),
    "the product has two readers": ([CONV, node("Relu", "c", "r"), node("Sub", "r c")], "y"),
    "added to itself": ([CONV, node("Add", "c c")], "y"),
    "two products": ([CONV, node("Conv", "x v", "d"), node("Add", "c d")], "y"),
    "a vector along the width": ([CONV, node("Mul", "c by_column")], "y"),
    "an add that grows the rank": ([CONV, node("Add", "c larger")], "y"),
    "subtracted from a constant": ([CONV, node("Sub", "by_channel c")], "y"),
    "a negative scale": ([CONV, node("Relu", "c", "r"), node("Div", "r by_channel")], "y"),
    "crossed bounds": ([CONV, node("Clip", "c low high")], "y"),
    "a norm after": ([CONV, node("BatchNormalization", f"c {NORM}")], "y"),
    "a norm before padding": ([node("BatchNormalization", f"x {NORM}", "n"),
                               node("Conv", "n w", pads=[1] * 4)], "y"),
    "a pooled gate": ([CONV, node("GlobalAveragePool", "x", "g"), node("Mul", "c g")], "y"),
    "flattened channels-last": ([CONV, node("Flatten", "c")], "y"),
    "joined with an input": ([CONV, node("Concat", "c x c", axis=1)], "y"),
    "joined twice": ([CONV, node("Conv", "c v", "d"), node("Concat", "c d", "e", axis=1),
                      node("Concat", "d c", "f", axis=1), node("Concat", "e f", axis=1)], "y e"),
    "a cast that rounds": ([node("Cast", "x", "i", to=6), node("Cast", "i", to=1)], "y"),
    "an input and a weight as outputs": ([node("Identity", "x"), node("Neg", "w", "n")], "y n"),
}  # fmt: skip


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", GRAPHS)
def test_matches_onnxruntime(name, optimize, open_model, rng):
    nodes, outputs = GRAPHS[name]
    source = make_model(nodes, {"x": ["n", 8, 8, 8]}, outputs.split(), WEIGHTS)
    feed = {"x": 3 * rng.standard_normal((2, 8, 8, 8), np.float32)}
    results = open_model(source, optimize=optimize).run(feed)
    for actual, expected in zip(results, open_onnxruntime(source)(feed), strict=True):
        assert_close(actual, expected, 1e-5)
