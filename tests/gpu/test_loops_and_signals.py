"""Loops on one plan, and the operators that a GPU hands to the CPU's DFT and LU kernels."""

import numpy as np
import pytest

import upslope as up
from runtime.test_planned_loops import BODIES, loop_model
from support import assert_close, make_model, node


@pytest.mark.parametrize("name", BODIES)
def test_loops(name, device, compile_model, rng):
    path = compile_model(loop_model(*BODIES[name], width=1001))
    feed = {"x": rng.standard_normal((90, 1001), np.float32), "n": np.array(90)}
    for actual, expected in zip(
        up.Model(path, device).run(feed), up.Model(path).run(feed), strict=True
    ):
        assert_close(actual.astype(np.float64), expected.astype(np.float64))


def test_dft_and_det(device, compile_model, rng):
    x = rng.standard_normal((3, 7, 2), np.float32)
    nodes = [node("DFT", "x", "y", axis=1), node("Det", "m", "z")]
    feed = {"x": x, "m": rng.standard_normal((2, 5, 5), np.float32)}
    y, z = up.Model(compile_model(make_model(nodes, feed, "yz")), device).run(feed)
    assert_close(y[..., 0] + 1j * y[..., 1], np.fft.fft(x[..., 0] + 1j * x[..., 1]))
    assert_close(z, np.linalg.det(feed["m"]))
