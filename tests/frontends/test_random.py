"""The random operators: their distributions, and their seeds inside loops."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import upslope
from support import make_model, node

ROWS = np.zeros((3, 2, 50), np.float32)


def graph(step, inputs, outputs):
    return make_model([step], dict.fromkeys(inputs.split()), outputs.split()).graph


def loop(step, output, level):
    body = graph(step, f"i{level} go{level}", f"go{level} {step.output[0]}")
    return node("Loop", "count go", output, body=body)


def scan(step, output, level):
    return node(
        "Scan", "x", output, num_scan_inputs=1, body=graph(step, f"row{level}", step.output[0])
    )


def branch(step, output):
    taken = graph(step, "", step.output[0])
    return node("If", "go", output, then_branch=taken, else_branch=taken)


def draw(open_model, step, count=3, **options):
    feed = {"x": ROWS, "count": np.array(count), "go": np.array(True)}
    model = open_model(make_model([step], feed), **options)
    (first,), (second,) = model.run(feed), model.run(feed)
    np.testing.assert_array_equal(first, second)
    return first


@pytest.mark.parametrize(
    "op", ["RandomUniform", "RandomNormal", "RandomUniformLike", "RandomNormalLike"]
)
@pytest.mark.parametrize(("outer", "inner"), [(loop, loop), (loop, scan), (scan, loop)])
def test_no_iteration_repeats_another(open_model, op, outer, inner):
    shape = {} if op.endswith("Like") else {"shape": ROWS.shape}
    step = branch(node(op, "" if shape else "x", "r", seed=1.0, **shape), "chosen")
    values = draw(open_model, outer(inner(step, "inner", 1), "y", 0))
    assert values.shape == (3, 3, *ROWS.shape)
    assert len(np.unique(values)) > 0.99 * values.size


def test_the_seed_alone_settles_the_numbers(open_model):
    def seeded(seed, **options):
        return draw(
            open_model,
            loop(node("RandomUniform", "", "r", shape=[9], seed=seed), "y", 0),
            **options,
        )

    np.testing.assert_array_equal(seeded(1.0), seeded(1.0, optimize=False))
    assert not np.isin(seeded(1.0), seeded(2.0)).any()


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE])
@pytest.mark.parametrize("op", ["RandomUniform", "RandomNormal"])
def test_the_numbers_have_their_distribution_and_are_uncorrelated(open_model, op, dtype):
    step = node(op, "", "r", shape=[200], seed=0.0, dtype=dtype)
    values = draw(open_model, loop(step, "y", 0), count=200).astype(np.float64)
    if op == "RandomNormal":
        values = (1 + np.vectorize(math.erf)(values / math.sqrt(2))) / 2
    assert 0 <= values.min() < values.max() < 1
    assert np.abs(np.sort(values, None) - np.linspace(0, 1, values.size)).max() < 0.01
    for axis in (0, 1):
        assert abs(np.corrcoef(values.ravel(), np.roll(values, 1, axis).ravel())[0, 1]) < 0.02


def test_the_samples_of_a_batched_scan_differ(open_model):
    body = graph(node("RandomUniformLike", "row", "r", seed=1.0), "row", "r")
    step = node("Scan", "x", num_scan_inputs=1, body=body)
    step.input.insert(0, "")
    (values,) = open_model(make_model([step], {"x": ROWS}, opset=8)).run({"x": ROWS})
    assert len(np.unique(values)) > 0.99 * ROWS.size


def assert_frequencies(counts, chances, draws):
    """Within five standard deviations, and so exactly for the chances 0 and 1."""
    assert (abs(counts - chances * draws) <= 5 * np.sqrt(draws * chances * (1 - chances))).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bernoulli_gives_1_with_the_chance_in_its_input(open_model, dtype):
    chances = np.array([0, 0.125, 0.5, 0.75, 1])
    feed = {"x": np.tile(chances, (4000, 1)).astype(dtype)}
    (y,) = open_model(make_model([node("Bernoulli", "x", seed=2.0)], feed)).run(feed)
    assert y.dtype == dtype
    assert set(y.ravel()) == {0, 1}
    assert_frequencies(y.sum(0, np.float64), chances, 4000)


def test_multinomial_follows_the_softmax_of_its_input(open_model):
    chances = np.array([[0, 0.1, 0.6, 0.3, 0], [0.25, 0, 0, 0.25, 0.5], [0, 0, 0, 0, 1]])
    with np.errstate(divide="ignore"):
        feed = {"x": np.log(chances).astype(np.float32) + 200}
    step = node("Multinomial", "x", sample_size=4000, seed=2.0)
    (y,) = open_model(make_model([step], {"x": ["batch", "classes"]})).run(feed)
    assert (y.dtype, y.shape) == (np.int32, (3, 4000))
    assert_frequencies((y[..., None] == np.arange(5)).sum(1), chances, 4000)


@pytest.mark.parametrize("op", ["Bernoulli", "Multinomial"])
def test_samples_with_no_seed_differ_between_runs(open_model, op):
    feed = {"x": np.full((200, 4), 0.5, np.float32)}
    model = open_model(make_model([node(op, "x", dtype=TensorProto.INT64)], feed))
    (first,), (second,) = model.run(feed), model.run(feed)
    assert first.dtype == np.int64
    assert (first != second).any()


@pytest.mark.parametrize(
    ("shape", "attributes", "message"),
    [
        ([4], {}, "must be .batch, classes."),
        ([4, 0], {}, "at least one class"),
        ([4, 2], {"sample_size": 0}, "must be positive"),
        ([4, 2], {"dtype": TensorProto.FLOAT}, "not int32 or int64"),
    ],
)
def test_multinomial_refuses_bad_arguments(open_model, shape, attributes, message):
    with pytest.raises(upslope.Error, match=message):
        open_model(make_model([node("Multinomial", "x", **attributes)], {"x": shape}))


def test_dropout_runs_only_for_inference(open_model, rng):
    x = rng.standard_normal(40, np.float32)
    feed = {"x": x, "ratio": np.array(0.25, np.float32), "mode": np.array(False)}
    model = open_model(make_model([node("Dropout", "x ratio mode")], feed))
    np.testing.assert_array_equal(model.run(feed)[0], x)
    with pytest.raises(upslope.Error, match="training mode is not supported"):
        model.run(feed | {"mode": np.array(True)})
