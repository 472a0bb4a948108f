"""DFT and STFT, against NumPy in float64."""

import numpy as np
import pytest

import upslope as up
from support import assert_close, make_model, node

TOLERANCES = {np.float16: 2e-3, np.float32: 2e-6, np.float64: 1e-14}
# Each radix alone and mixed, primes, and lengths on both sides of the longest that is grouped.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 25, 30, 64, 97, 400, 1021, 2048, 2250, 4099]


def as_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


def with_open_sizes(model):
    for axis, size in enumerate(model.graph.input[0].type.tensor_type.shape.dim[:-1]):
        size.dim_param = f"n{axis}"
    return model


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided", "expected"),
    [
        (2, 0, 0, lambda x: as_pairs(np.fft.fft(x))),
        (2, 1, 0, lambda x: as_pairs(np.fft.ifft(x))),
        (1, 1, 0, lambda x: as_pairs(np.fft.ifft(x))),
        (1, 0, 1, lambda x: as_pairs(np.fft.rfft(x))),
        (2, 1, 1, lambda x: np.fft.irfft(x)[..., None]),
    ],
    ids=["forward", "inverse", "inverse of reals", "one-sided", "one-sided inverse"],
)
def test_every_length(parts, inverse, onesided, expected, dtype, simd, open_model, rng):
    nodes = [node("DFT", "x", axis=1, inverse=inverse, onesided=onesided)]
    model = open_model(with_open_sizes(make_model(nodes, {"x": np.zeros((1, 1, parts), dtype)})))
    for length in LENGTHS[inverse and onesided :]:
        for batch in (1, 6, 19):
            x = rng.standard_normal((batch, length, parts)).astype(dtype)
            assert_close(model.run({"x": x})[0], expected(as_complex(x)), TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("length", [5, 12, 23])
def test_a_middle_axis_is_cut_or_padded(length, dtype, open_model, rng):
    x = rng.standard_normal((2, 12, 21, 2)).astype(dtype)
    nodes = [
        node("DFT", "x n", "y", axis=1),
        node("DFT", "x n", "z", axis=1, inverse=1, onesided=1),
    ]
    y, z = open_model(make_model(nodes, {"x": x}, "yz", {"n": length})).run({"x": x})
    assert y.dtype == z.dtype == dtype
    assert_close(y, as_pairs(np.fft.fft(as_complex(x), length, 1)), TOLERANCES[dtype])
    assert_close(z, np.fft.irfft(as_complex(x), length, 1)[..., None], TOLERANCES[dtype])


@pytest.mark.parametrize(("length", "step"), [(400, 160), (7, 1), (16, 50), (1000, 3)])
def test_frames(length, step, open_model, rng):
    x, window = rng.standard_normal((2, 1000, 1), np.float32), rng.random(length, np.float32)
    source = make_model([node("STFT", "x step w")], {"x": x}, weights={"step": step, "w": window})
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
    (actual,) = open_model(with_open_sizes(source)).run({"x": x})
    assert_close(actual, as_pairs(np.fft.rfft(frames * window)), 2e-6)


def test_a_long_signal_makes_a_small_file(compile_model, rng):
    x = rng.standard_normal((1, 200_003, 1), np.float32)
    nodes = [node("DFT", "x", "y", axis=1), node("STFT", "x step w", "z")]
    weights = {"step": 160, "w": np.ones(400, np.float32)}
    path = compile_model(make_model(nodes, {"x": x}, "yz", weights))
    assert path.stat().st_size < 8000
    assert_close(up.Model(path).run({"x": x})[0], as_pairs(np.fft.fft(as_complex(x))), 2e-6)


def test_signals_do_not_affect_one_another(open_model, rng):
    x = rng.standard_normal((300, 77, 1), np.float32)
    source = make_model([node("DFT", "x", axis=1)], {"x": x})
    (expected,) = open_model(source, threads=1).run({"x": x})
    x[3], expected[3] = np.nan, np.nan
    np.testing.assert_array_equal(open_model(source).run({"x": x})[0], expected)


def test_empty_signals(open_model):
    x = np.zeros((2, 0, 1), np.float32)
    nodes = [node("DFT", "x", "y", axis=1, onesided=1), node("DFT", "x n", "z", axis=1)]
    y, z = open_model(make_model(nodes, {"x": x}, "yz", {"n": 3})).run({"x": x})
    np.testing.assert_array_equal(y, np.zeros((2, 1, 2), np.float32), strict=True)
    np.testing.assert_array_equal(z, np.zeros((2, 3, 2), np.float32), strict=True)


@pytest.mark.parametrize(
    ("shape", "step", "message"),
    [((1, 9, 3), 1, "size 1 or 2"), ((1, 9, 1), 0, "step"), ((1, 2, 1), 1, "negative")],
)
def test_bad_frames_are_refused(shape, step, message, compile_model):
    weights = {"step": step, "w": np.ones(6, np.float32)}
    with pytest.raises(up.Error, match=message):
        compile_model(make_model([node("STFT", "x step w")], {"x": shape}, weights=weights))
