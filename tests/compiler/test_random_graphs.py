"""Small seeded graphs, with the passes on and off, against ONNX's reference evaluator."""

import os

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from support import assert_close, make_model

GRAPHS = int(os.environ.get("UPSLOPE_RANDOM_GRAPHS", "300"))


class RandomGraph:
    """Each node is evaluated as it is added, so that the next one can suit its shape."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], {}
        self.feed = {"x": self.normal(*self.rng.integers(1, 7, 4))}
        self.values = dict(self.feed)
        steps = [
            self.unary,
            self.binary,
            self.binary,
            self.conv,
            self.product,
            self.pool,
            self.reduce,
            self.move,
            self.attend,
            self.normalise,
            self.take_one,
        ]
        self.made = ["x"]
        for _ in range(self.rng.integers(2, 9)):
            x = self.made[-1] if self.rng.random() < 0.7 else self.pick(self.made)
            self.made.append(self.pick(steps)(x))
        extra = [name for name in self.values if name.startswith("v") and self.rng.random() < 0.1]
        self.outputs = list(dict.fromkeys([self.made[-1], *extra]))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def constant(self, value):
        name = f"c{len(self.weights)}"
        self.weights[name] = self.values[name] = np.asarray(value)
        return name

    def add(self, op, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        feed = {each: self.values[each] for each in inputs}
        model = make_model(self.nodes[-1:], feed, [name])
        self.values[name] = ReferenceEvaluator(model).run(None, feed)[0].astype(np.float32)
        return name

    def partner(self, x):
        shape = self.values[x].shape
        if self.rng.random() < 0.5:
            return self.pick(
                [
                    name
                    for name in self.made
                    if all(
                        a in (1, b) or b == 1
                        for a, b in zip(self.values[name].shape, shape, strict=True)
                    )
                ]
            )
        sizes = [self.pick([1, size]) for size in shape]
        return self.constant(self.normal(*sizes[self.rng.integers(5) :]))

    def unary(self, x):
        if self.rng.random() < 0.2:
            return self.add("Clip", x, *map(self.constant, np.sort(self.normal(2))))
        return self.add(
            self.pick(
                [
                    "Relu",
                    "Neg",
                    "Abs",
                    "Sigmoid",
                    "Tanh",
                    "LeakyRelu",
                    "HardSwish",
                    "Softmax",
                    "Erf",
                ]
            ),
            x,
        )

    def binary(self, x):
        op = self.pick(["Add", "Add", "Sub", "Mul", "Max", "Div"])
        if op == "Div":
            return self.add(op, x, self.constant(np.float32(self.pick([-2, 0.5]))))
        return self.add(op, *map(str, self.rng.permutation([x, self.partner(x)])))

    def window(self, x):
        size = [self.rng.integers(1, min(3, side) + 1).item() for side in self.values[x].shape[2:]]
        pads = [self.rng.integers(side).item() for side in size * 2]
        return {"kernel_shape": size, "pads": pads, "strides": self.rng.integers(1, 3, 2).tolist()}

    def conv(self, x):
        channels, window = self.values[x].shape[1], self.window(x)
        groups = self.pick([1, channels])
        weights = self.normal(
            groups * self.pick([1, 3]), channels // groups, *window["kernel_shape"]
        )
        return self.add(
            "Conv",
            x,
            self.constant(weights / 2),
            self.constant(self.normal(len(weights))),
            group=groups,
            **window,
        )

    def product(self, x):
        return self.add(
            "MatMul",
            x,
            self.constant(self.normal(self.values[x].shape[-1], self.pick([1, 5, 18])) / 2),
        )

    def pool(self, x):
        return self.add("AveragePool", x, count_include_pad=self.pick([0, 1]), **self.window(x))

    def reduce(self, x):
        axes = self.rng.permutation(4)[: self.rng.integers(1, 3)]
        return self.add(
            self.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceLogSumExp"]),
            x,
            self.constant(axes),
        )

    def move(self, x):
        kind, axis = self.rng.integers(4), self.rng.integers(4).item()
        if kind == 0:
            return self.add("Transpose", x, perm=self.rng.permutation(4).tolist())
        if kind == 1:
            return self.add("Concat", x, self.unary(x), axis=axis)
        if kind == 2:
            return self.add(
                "Pad",
                x,
                self.constant(self.rng.integers(0, 2, 8)),
                mode=self.pick(["constant", "edge"]),
            )
        return self.add(
            "Slice", x, *(self.constant([value]) for value in (-1, -99, axis, self.pick([-1, -2])))
        )

    def take_one(self, x):
        start, end = self.pick([(0, 1), (-1, 99)])
        return self.add(
            "Slice", x, *(self.constant([n]) for n in (start, end, self.rng.integers(4)))
        )

    def attend(self, x):
        scores = self.add(
            "MatMul", self.add("Tanh", x), self.add("Transpose", x, perm=[0, 1, 3, 2])
        )
        side = self.values[scores].shape[-1]
        mask = self.constant(self.normal(self.pick([1, side]), self.pick([1, side])))
        weights = self.add(
            "Softmax",
            self.add(self.pick(["Add", "Mul"]), scores, mask),
            axis=self.pick([-1, -1, -2]),
        )
        return self.add("MatMul", weights, x)

    def normalise(self, x):
        axes = self.constant([self.rng.integers(-3, 4)])
        gaps = self.add("Sub", x, self.add("ReduceMean", x, axes))
        spread = self.add("ReduceMean", self.add("Mul", gaps, gaps), axes)
        return self.add(
            "Div", gaps, self.add("Sqrt", self.add("Add", spread, self.constant(np.float32(0.5))))
        )


@pytest.mark.parametrize("first", range(0, GRAPHS, 50))
def test_random_graphs(first, open_model):
    for seed in range(first, first + 50):
        graph = RandomGraph(seed)
        shape = [
            f"d{axis}" if seed >> axis & 1 else size
            for axis, size in enumerate(graph.feed["x"].shape)
        ]
        source = make_model(graph.nodes, {"x": shape}, graph.outputs, graph.weights)
        for optimize in (True, False):
            results = open_model(source, optimize=optimize).run(graph.feed)
            for name, actual in zip(graph.outputs, results, strict=True):
                expected = graph.values[name]
                assert actual.shape == expected.shape, seed
                # Against 1 at least, since a difference may cancel to nothing.
                assert_close(np.append(actual, 1), np.append(expected, 1))
