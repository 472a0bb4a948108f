"""precision="int4" and "int8-weights"."""

import numpy as np
import onnx
import pytest

import upslope as up
from decoder_support import FORMS, PASTS, decoder, reference_logits, steps_of
from support import assert_close, make_model, node, open_onnxruntime, operators_of


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def restored(open_model, w, precision="int4", before=(), **weights):
    """The weights as they are stored, since a row with one element loses nothing to rounding."""
    nodes = [*before, node("MatMul", "n w" if before else "x w")]
    source = make_model(nodes, {"x": ["rows", len(w)]}, weights={"w": w} | weights, opset=23)
    return open_model(source, precision=precision).run({"x": np.eye(len(w), dtype="f")})[0]


def plainly_rounded(w, bits):
    blocks = w.reshape(-1, 32, w.shape[1])
    low, step = blocks.min(1, keepdims=True), np.ptp(blocks, 1, keepdims=True) / (2**bits - 1)
    return (np.round((blocks - low) / step) * step + low).reshape(w.shape)


def test_the_search_beats_plain_rounding(open_model, rng):
    w = rng.standard_normal((256, 100), "f")
    error = relative_error(restored(open_model, w), w)
    assert error < 0.96 * relative_error(plainly_rounded(w, 4), w)
    assert relative_error(restored(open_model, w, "int8-weights"), w) < 0.008


def test_weights_of_large_inputs_lose_less(open_model, rng):
    w, gains = rng.standard_normal((256, 100), "f"), np.tile(np.float32([20, *[1] * 15]), 16)
    norm = node("RMSNormalization", "x gains", "n", epsilon=0.0)
    errors = np.abs(restored(open_model, w, before=[norm], gains=gains) / 16 / gains[:, None] - w)
    assert errors[gains > 1].mean() < 0.5 * errors[gains == 1].mean()


@pytest.mark.parametrize("precision", ["int4", "int8-weights"])
@pytest.mark.parametrize("size", [0, 1e-30, 1e-8, 1, 1e30])
@pytest.mark.parametrize("kind", ["constant", "positive", "sparse"])
def test_odd_weights(open_model, rng, precision, size, kind):
    shape = 50, 19
    choices = {"constant": -np.ones(shape), "positive": rng.uniform(5, 6, shape)}
    w = (choices.get(kind, np.eye(*shape)) * size).astype("f")
    assert_close(restored(open_model, w, precision), w, 0.1 if size != 1e-30 else 1)


def test_weights_that_are_not_finite_stay_floats(open_model, rng):
    w = rng.standard_normal((64, 8), "f")
    w[3, 0] = np.inf
    np.testing.assert_array_equal(restored(open_model, w)[:, 1:], w[:, 1:])


@pytest.mark.parametrize(
    ("precision", "bits", "tolerance"), [("int4", 5, 0.15), ("int8-weights", 8.5, 0.02)]
)
def test_tied_embeddings_are_kept_once(compile_model, rng, precision, bits, tolerance):
    table, ids = rng.standard_normal((4100, 128), "f"), np.int64([[0, 4099, 17]])
    nodes = [node("Gather", "table ids", "x"), node("MatMul", "x head")]
    source = make_model(nodes, {"ids": ids}, weights={"table": table, "head": table.T})
    path = compile_model(source, precision=precision)
    assert path.stat().st_size < 1.1 * table.size * bits / 8
    assert relative_error(up.Model(path).run({"ids": ids})[0], table[ids] @ table.T) < tolerance


@pytest.mark.parametrize("precision", ["int4", "int8-weights"])
def test_filters_are_stored_in_8_bits(compile_model, rng, precision):
    w, feed = (
        rng.standard_normal((64, 64, 3, 3), "f"),
        {"x": rng.standard_normal((1, 64, 9, 9), "f")},
    )
    source = make_model([node("Conv", "x w", "c"), node("Relu", "c")], feed, weights={"w": w})
    path = compile_model(source, precision=precision)
    assert path.stat().st_size < 1.2 * w.size
    assert relative_error(up.Model(path).run(feed)[0], open_onnxruntime(source)(feed)[0]) < 0.02


@pytest.mark.parametrize("form", FORMS)
def test_a_decoder(compile_model, form):
    feeds = list(steps_of(form, [9, 1, 1]))
    path = compile_model(decoder(form), precision="int8-weights")
    session = up.Model(path).session()
    for feed, expected in zip(feeds, reference_logits(decoder(form), feeds), strict=True):
        assert relative_error(session.run(feed)[0], expected) < 0.1
    assert operators_of(path)["matmul_8bit"] == 3


def test_a_float16_embedding(compile_model, rng):
    table, ids = rng.standard_normal((4096, 64)).astype(np.float16), np.int64([5, 4095])
    source = make_model([node("Gather", "table ids")], {"ids": ids}, weights={"table": table})
    path = compile_model(source, precision="int4")
    (rows,) = up.Model(path).run({"ids": ids})
    assert rows.dtype == np.float16
    assert relative_error(rows, table[ids]) < 0.1
    assert path.stat().st_size < table.size


@pytest.mark.parametrize("precision", ["int4", "int8"])
def test_a_prompt_with_an_empty_past_is_a_sample(compile_model, capsys, precision):
    sample = next(steps_of(FORMS[0], [9])) | dict.fromkeys(PASTS, np.zeros((1, 2, 0, 16), "f"))
    compile_model(decoder(), precision=precision, calibration=[sample])
    assert "%  output 'logits'" in capsys.readouterr().err


def test_a_shared_weight_is_kept_once(compile_model, rng):
    nodes = [node("MatMul", f"x{i} w", f"x{i + 1}") for i in range(6)]
    w = rng.standard_normal((256, 256), "f")
    source = make_model(nodes, {"x0": [2, 256]}, ["x6"], {"w": w})
    assert compile_model(source, precision="int4").stat().st_size < w.size


def test_a_residual_stream_keeps_its_large_channels(open_model, rng):
    """The first matmul makes every 16th channel large, and the norm's weights do not show that."""
    w, gains = rng.standard_normal((256, 100), "f"), np.tile(np.float32([20, *[1] * 15]), 16)
    before = [node("MatMul", "x first", "h"), node("Add", "x h", "sum")]
    before.append(node("RMSNormalization", "sum ones", "n", epsilon=0.0))
    found = restored(open_model, w, before=before, first=np.diag(gains), ones=np.ones(256, "f"))
    errors = np.abs(found / 16 - w)
    assert errors[gains > 1].mean() < 0.5 * errors[gains == 1].mean()


def test_the_loss_is_reported_and_layers_can_be_kept(tmp_path, rng, capsys):
    weights = {name: rng.standard_normal((64, 64), "f") for name in "ab"}
    nodes = [node("MatMul", "x a", "h", name="first"), node("MatMul", "h b", name="second")]
    onnx.save(make_model(nodes, {"x": [4, 64]}, weights=weights), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", rng.standard_normal((4, 64), "f"))
    (tmp_path / "c.json").write_text('{"samples": "x.npy", "float_layers": ["first"]}')
    up.compile(
        tmp_path / "m.onnx", tmp_path / "m.om", precision="int4", calibration=tmp_path / "c.json"
    )
    share, *_ = next(
        line for line in capsys.readouterr().err.splitlines() if "output 'y'" in line
    ).split()
    assert 4 < float(share.rstrip("%")) < 10
    assert operators_of(tmp_path / "m.om") == {"matmul": 1, "matmul_4bit": 1}
