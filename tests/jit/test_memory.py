"""Steps that run in place, and values that are computed again, against eager code."""

import copy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import upslope as up
from upslope import nn


def test_a_step_overwrites_only_what_it_reads_last_and_in_order(rng):
    def function(x, index):
        a, b, c = x @ x, x @ x.T, x.T @ x
        crossed = a + a.T
        first_row = b * b[:1]
        scattered = c.scatter(0, index[:, None].expand(3, 70), c[:3])
        return crossed @ x, first_row @ x, scattered @ x, c.exp().cumsum(0) @ x

    x, index = up.tensor(rng.standard_normal((70, 70), np.float32) / 8), up.tensor([1, 0, 5])
    fast = up.jit(function)
    for _ in range(2):
        for actual, expected in zip(fast(x, index), function(x, index), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-5, 1e-5)


def test_a_bad_index_spoils_nothing_of_a_scatters_target():
    @up.jit
    def put(x, index):
        x[index] = 1

    x = up.zeros(5)
    put(x, up.tensor([0, 1]))
    with pytest.raises((up.Error, IndexError)):
        put(x, up.tensor([2, 9]))
    assert x.tolist() == [1, 1, 0, 0, 0]


def test_a_training_step_computes_cheap_activations_again(rng):
    up.manual_seed(0)
    layers = [(nn.LayerNorm(24), nn.Linear(24, 96), nn.GELU(), nn.Linear(96, 24)) for _ in range(4)]
    model = nn.Sequential(*(layer for block in layers for layer in block))
    twin = copy.deepcopy(model)

    def step_of(network):
        optimizer = up.optim.SGD(network.parameters(), 0.1)

        def step(x):
            optimizer.zero_grad()
            (network(x) - x).square().mean().backward()
            optimizer.step()

        return step

    fast, eager = up.jit(step_of(model)), step_of(twin)
    for x in rng.standard_normal((3, 5, 701, 24), np.float32):
        fast(up.tensor(x))
        eager(up.tensor(x))
    for actual, expected in zip(model.parameters(), twin.parameters(), strict=True):
        np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), 1e-4, 1e-6)
    last_trace = str(fast.explain()).split("Trace ")[-1].replace("gelu_backward", "")
    assert last_trace.count("gelu") > len(layers)


def test_a_process_that_may_not_run_written_code_still_fuses():
    script = """
        import ctypes, sys
        import numpy as np
        import upslope as up

        PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) != 0:
            sys.exit(77)
        x = np.random.default_rng(0).standard_normal((40, 300))
        fast = up.jit(lambda x: x * (x * x).mean(-1, keepdim=True).rsqrt())
        np.testing.assert_allclose(fast(x).numpy(), x / np.sqrt((x * x).mean(-1, keepdims=True)))
        assert "Forward kernels (1)" in fast.explain()
    """
    status = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=False).returncode
    if status == 77:
        pytest.skip("Linux before 6.3 cannot forbid it")
    assert status == 0
