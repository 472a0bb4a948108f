"""Sorting, top-k, non-maximum suppression and scans, on each instruction set."""

import numpy as np
import pytest

import upslope as up
from support import assert_matches_onnxruntime, make_model, node

pytestmark = pytest.mark.usefixtures("simd")


def awkward_values(rng, kind, shape):
    specials = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1.5]
    spread = rng.standard_normal(shape)
    with_specials = np.where(rng.random(shape) < 0.3, rng.choice(specials, shape), spread)
    # These differ only in bits that do not fit beside a position.
    clustered = rng.choice([-(2**63), -7, 2**63 - 2000], shape) + rng.integers(0, 2000, shape)
    return {
        "float32": spread.astype("float32"),
        "ascending": np.sort(spread).astype("float32"),
        "constant": np.ones(shape, "float32"),
        "special float32": with_specials.astype("float32"),
        "special float64": with_specials,
        "close float64": rng.choice([-1e300, 1], shape) * (1 + spread * 1e-14),
        "periodic": (np.arange(shape[1]) % max(shape[1] // 48, 1) + spread / 9).astype("float32"),
        "narrow int64": rng.integers(-(2**19), 2**19, shape),
        "int8": rng.integers(-3, 3, shape, "int8"),
        "int64": clustered,
        "lowest int64": rng.choice([-(2**63), 2**63 - 1], shape),
        "uint64": clustered.view("uint64"),
    }[kind]


def stable_order(x, descending):
    """Along the last axis."""
    if not descending:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


@pytest.mark.parametrize(
    "kind",
    [
        "float32",
        "ascending",
        "constant",
        "special float32",
        "special float64",
        "close float64",
        "periodic",
        "narrow int64",
        "int8",
        "int64",
        "lowest int64",
        "uint64",
    ],
)
def test_sort_and_topk(kind, rng):
    for rows, length in (37, 1), (37, 3), (19, 16), (5, 17), (5, 64), (3, 65), (17, 257), (2, 4800):
        x = awkward_values(rng, kind, (rows, length))
        for descending in False, True:
            order = stable_order(x, descending)
            for k in {min(k, length) for k in (1, 2, 16, 17, 100, length // 3, length)}:
                values, indices = up.tensor(x).topk(k, largest=descending)
                np.testing.assert_array_equal(indices.numpy(), order[:, :k])
                assert values.numpy().tobytes() == np.take_along_axis(x, order[:, :k], 1).tobytes()
            along_first = up.tensor(x.T.copy()).argsort(0, descending)
            np.testing.assert_array_equal(along_first.numpy().T, order)


def test_rows_of_several_tasks(rng):
    x = rng.standard_normal((41, 1500), np.float32)
    np.testing.assert_array_equal(up.tensor(x).topk(30)[1].numpy(), stable_order(x, True)[:, :30])


@pytest.mark.parametrize(
    ("count", "most", "iou", "least"),
    [(1, 5, 0.5, 0), (700, 20, 0.02, -9), (700, 2**40, 0.3, 0), (333, 40, 0.5, 2), (50, 0, 0.5, 0)],
)
def test_non_max_suppression(count, most, iou, least, open_model, rng):
    corners = rng.random((2, count, 2), np.float32) * 40
    boxes = np.concatenate([corners, corners + rng.random(corners.shape, np.float32) * 30], 2)
    feed = {"b": boxes, "s": rng.standard_normal((2, 3, count), np.float32)}
    feed["s"][0, 1, ::3] = np.nan
    weights = {"most": [most], "iou": np.float32([iou]), "least": np.float32([least])}
    source = make_model([node("NonMaxSuppression", "b s most iou least")], feed, weights=weights)
    assert_matches_onnxruntime(source, open_model(source), [feed])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_cumsum_along_each_axis(dtype, rng):
    for shape in (1,), (5000,), (7, 3), (3, 1100), (6, 5, 9), (2, 3, 700, 2), (3, 40, 2, 130):
        x = (rng.standard_normal(shape) * 100).astype(dtype)
        wide = "int64" if dtype == "int64" else "float64"
        for order in np.arange(x.ndim), rng.permutation(x.ndim):
            for axis in range(x.ndim):
                actual = up.tensor(x).permute(order.tolist()).cumsum(axis).numpy()
                expected = x.transpose(order).cumsum(axis, wide).astype(dtype)
                np.testing.assert_array_equal(actual, expected, strict=True)
