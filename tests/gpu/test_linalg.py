"""What the table of cases leaves out: the iterative factorizations, and several panels."""

import pytest

import upslope as up
from jit_support import assert_close, evaluate
from upslope import linalg as L

CALLS = {
    "eigh": lambda a: L.eigh(a[:3, :3]),
    "pinv": lambda a: L.pinv(a[:4, :2]),
    "svd": lambda a: L.svd(a[:2, :3], False),
    "solve": lambda a: L.solve(a + 20 * up.eye(34, device=a.device), a[0]),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients_match_the_cpus(name, device, rng):
    arrays = [rng.standard_normal((34, 34))]
    actual = evaluate(CALLS[name], arrays, up.float32, device)
    assert {tensor.device for tensor in actual} == {device}
    assert_close([x.cpu() for x in actual], evaluate(CALLS[name], arrays, up.float32), 1e-4)
