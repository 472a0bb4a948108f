import numpy as np
import onnx
import pytest

import upslope as up
from support import assert_close, make_model, node

RNG = np.random.default_rng(0)


def reference(q, k, v, bias=0.0, is_causal=False):
    """In float64. A query that sees no key gives zeros."""
    scores = q.astype(float) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def operands(rows, keys, depth, width):
    shapes = (2, 2, rows, depth), (2, 1, keys, depth), (2, 1, keys, width)
    return [RNG.standard_normal(shape, np.float32) for shape in shapes]


def attend(device, *arrays, **options):
    tensors = [up.tensor(array, device=device) for array in arrays]
    return up.scaled_dot_product_attention(*tensors, **options).numpy()


# Either side of the tiles of 64 queries, 64 keys, 16 steps of depth, and 64 or 128 columns.
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    "sizes", [(16, 1, 1, 1), (64, 64, 16, 64), (65, 130, 17, 65), (130, 63, 40, 129), (5, 70, 8, 8)]
)
def test_sizes(sizes, is_causal, device):
    q, k, v = operands(*sizes)
    expected = reference(q, k, v, is_causal=is_causal)
    assert_close(attend(device, q, k, v, is_causal=is_causal), expected, 1e-5)


def test_masks_that_hide_whole_tiles_and_rows(device):
    q, k, v = operands(70, 150, 8, 8)
    keep = RNG.random((2, 1, 70, 150)) < 0.7
    keep[0, :, :, :70] = keep[1, :, 3] = False
    bias = np.where(keep, 30 * RNG.standard_normal(keep.shape), -np.inf).astype(np.float32)
    assert_close(
        attend(device, q, k, v, keep), reference(q, k, v, np.where(keep, 0, -np.inf)), 1e-5
    )
    assert_close(attend(device, q, k, v, bias), reference(q, k, v, bias), 1e-5)


def test_float16_is_summed_in_float32(device):
    q, k, v = (each.astype(np.float16) for each in operands(20, 100, 32, 32))
    assert_close(attend(device, 40 * q, 40 * k, v), reference(40 * q, 40 * k, v), 2e-3)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_score_that_is_not_finite_spoils_only_its_row(odd, device):
    q, k, v = operands(20, 100, 8, 8)
    bias = np.zeros((20, 100), np.float32)
    bias[2, 70] = odd
    np.testing.assert_allclose(
        attend(device, q, k, v, bias), attend("cpu", q, k, v, bias), atol=1e-5
    )


def test_a_model_with_a_past_and_grouped_heads(device, tmp_path):
    shapes = {"q": (1, 4, 20, 8), "k": (1, 2, 20, 8), "v": (1, 2, 20, 8)}
    shapes |= {"pk": (1, 2, 50, 8), "pv": (1, 2, 50, 8)}
    inputs = ["q", "k", "v", "", "pk", "pv"]
    attention = onnx.helper.make_node("Attention", inputs, ["a", "keys", "values"], is_causal=1)
    onnx.save(make_model([attention, node("Neg", "a")], shapes, opset=23), tmp_path / "m.onnx")
    feed = {name: RNG.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    k, v = (np.concatenate([feed["p" + n], feed[n]], 2).repeat(2, 1) for n in "kv")
    expected = -reference(feed["q"], k, v, np.where(np.tri(20, 70, 50), 0, -np.inf))
    assert_close(up.Model(tmp_path / "m.onnx", device).run(feed)[0], expected, 1e-5)
