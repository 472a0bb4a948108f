"""A GPU has no integer kernels, so it runs these operators' bodies."""

import numpy as np
import pytest

import upslope as up
from support import make_model, node


@pytest.mark.parametrize("gives_floats", [False, True])
@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "attributes"),
    [
        ("MatMulInteger", (5, 7), (7, 18), {}),
        ("ConvInteger", (1, 10, 5, 4), (18, 5, 2, 3), {"group": 2, "pads": [1] * 4}),
        ("ConvInteger", (1, 18, 5, 4), (18, 1, 2, 3), {"group": 18, "pads": [1] * 4}),
    ],
)
def test_zero_points(device, compile_model, rng, op, x_shape, w_shape, attributes, gives_floats):
    x, w, zeros = (rng.integers(0, 256, shape, np.uint8) for shape in (x_shape, w_shape, 18))
    nodes = [node(op, "x w xz wz", "sums", **attributes)]
    nodes.append(node("Cast", "sums", to=1) if gives_floats else node("Identity", "sums"))
    weights = {"w": w, "xz": np.uint8(9), "wz": zeros}
    path = compile_model(make_model(nodes, {"x": x}, weights=weights))
    actual, expected = (up.Model(path, where).run({"x": x})[0] for where in (device, "cpu"))
    np.testing.assert_allclose(actual, expected, atol=0.5)
