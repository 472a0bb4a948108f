import numpy as np
import pytest

import upslope as up

# Short rows, long rows, a strided axis, several axes, and few outputs that groups must share.
LAYOUTS = [
    ((64, 64), 1),
    ((700, 3), 1),
    ((5, 2051), 1),
    ((37, 50), 0),
    ((6, 7, 8), (0, 2)),
    ((300000,), 0),
    ((9000, 33), 0),
    ((3, 0), 1),
]


def logsumexp(x, axis):
    with np.errstate(divide="ignore"):
        return np.log(np.exp(x).sum(axis))


@pytest.mark.parametrize(("shape", "axes"), LAYOUTS)
def test_layouts(shape, axes, device):
    array = np.random.default_rng(0).standard_normal(shape, np.float32)
    x, exact = up.tensor(array, device=device), array.astype(float)
    np.testing.assert_allclose(
        x.logsumexp(axes).numpy(), logsumexp(exact, axes), atol=2e-6, rtol=1e-6
    )
    np.testing.assert_allclose(x.sum(axes).numpy(), exact.sum(axes), atol=2e-3)
    if array.size and isinstance(axes, int):
        np.testing.assert_array_equal(x.round().argmax(axes).numpy(), array.round().argmax(axes))


def test_edges_of_logsumexp_match_the_cpus(device):
    inf, nan = np.inf, np.nan
    rows = [
        [-inf, -inf],
        [inf, 2],
        [inf, -inf],
        [inf, inf],
        [inf, nan],
        [nan, -inf],
        [1000, 1000],
        [0, -20],
        [1e8, 1e8],
        [-inf, 1],
    ]

    def evaluate(where):
        x = up.tensor(rows, device=where, requires_grad=True)
        y = x.logsumexp(1)
        y.sum().backward()
        return np.column_stack([y.numpy(), x.detach().logsumexp(1).numpy(), x.grad.numpy()])

    np.testing.assert_allclose(evaluate(device), evaluate("cpu"), rtol=1e-5)


def test_float16_is_computed_in_float32(device):
    result = up.zeros(65536, dtype=up.float16, device=device).logsumexp(0)
    assert (result.dtype, result.item()) == (up.float16, np.float16(np.log(65536)))


def test_extremes_of_integers_and_nans(device):
    assert up.tensor([-(2**62) - 1, -(2**62)], device=device).max().item() == -(2**62)
    x = up.tensor([1.0, np.nan, -5.0, np.nan], device=device)
    assert (np.isnan(x.min().item()), x.argmin().item()) == (True, 1)
