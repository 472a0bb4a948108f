"""Det, against NumPy in float64."""

import numpy as np
import pytest

import upslope as up
from support import make_model, node


def det_model(dtype):
    model = make_model([node("Det", "x")], {"x": np.zeros((1, 1, 1), dtype)})
    for size, name in zip(model.graph.input[0].type.tensor_type.shape.dim, "bmn", strict=True):
        size.dim_param = name
    return model


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 1e-3), (np.float32, 1e-7), (np.float64, 1e-10)]
)
def test_every_size(dtype, tolerance, simd, open_model, rng):
    model = open_model(det_model(dtype))
    for side in (0, 1, 2, 3, 5, 8, 9, 15, 16, 17, 21, 32, 33, 70, 259):
        # Scaled so that the determinant stays near 1.
        x = (rng.standard_normal((3, side, side)) * (2.7 / max(side, 1)) ** 0.5).astype(dtype)
        (actual,) = model.run({"x": x})
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual, np.linalg.det(x.astype(np.float64)), rtol=tolerance)


@pytest.mark.parametrize("side", [3, 40])
def test_special_matrices(side, simd, open_model, rng):
    x = np.tile(rng.standard_normal((side, side), np.float32), (6, 1, 1))
    x[0] = np.eye(side)[[1, 0, *range(2, side)]]
    x[1, :, 1] = x[2, 1] = x[4, :, 0] = 0
    x[3, 0, -1] = x[4, -1, -1] = x[5, -1, 0] = np.nan
    (actual,) = open_model(det_model(np.float32)).run({"x": x})
    np.testing.assert_array_equal(actual, [-1, 0, 0, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("shape", [(999, 4, 4), (1, 300, 300)])
def test_threads_do_not_change_the_result(shape, open_model, rng):
    feed = {"x": rng.standard_normal(shape) / 10}
    one, all_threads = (open_model(det_model(np.float64), n).run(feed) for n in (1, None))
    np.testing.assert_array_equal(one, all_threads)


def test_matrices_must_be_square(open_model):
    with pytest.raises(up.Error, match="not square"):
        open_model(det_model(np.float32)).run({"x": np.ones((1, 2, 3), np.float32)})
