"""Gathers, scatters, masks and padding in random shapes and layouts, against NumPy."""

import numpy as np
import pytest
from onnx import TensorProto

import upslope as up
from support import assert_matches_onnxruntime, make_model, node
from upslope.nn import functional

TYPES = ["float32", "float64", "float16", "int64", "int32", "int8", "uint16"]


def random_shape(rng, least_rank=1):
    rank = rng.integers(least_rank, 5)
    shape = rng.choice([1, 2, 3, 7], rank)
    shape[rng.integers(rank)] = rng.choice([5, 33, 130, 300, 700])
    return shape.tolist()


def small_numbers(rng, shape, dtype):
    """Their sums are exact in each type."""
    return rng.integers(0, 4, shape).astype(dtype)


def scrambled(rng, array):
    """A tensor of these values, with its axes in a random order in memory, and maybe with gaps."""
    order = rng.permutation(array.ndim) if rng.integers(2) else np.arange(array.ndim)
    stored, step = array.transpose(order), int(rng.choice([1, 1, 2]))
    return up.tensor(stored.repeat(step, -1))[..., ::step].permute(np.argsort(order).tolist())


def assert_equal(tensor, expected):
    np.testing.assert_array_equal(tensor.detach().numpy(), expected, strict=True)


def gradients_of(function, inputs, seed, **options):
    leaves = [x.detach().requires_grad_() for x in inputs]
    return up.autograd.grad(function(*leaves), leaves, seed, **options)


@pytest.mark.usefixtures("simd")
def test_elements_along_an_axis(rng):
    for _ in range(60):
        shape, dtype = random_shape(rng), rng.choice(TYPES)
        axis = int(rng.integers(len(shape)))
        part = [*shape[:axis], int(rng.choice([1, 3, 40])), *shape[axis + 1 :]]
        x, values = small_numbers(rng, shape, dtype), small_numbers(rng, part, dtype)
        varying = [size if rng.integers(4) else 1 for size in part]
        drawn = rng.integers(-shape[axis], shape[axis], varying)
        index, places = scrambled(rng, drawn).expand(part), list(np.indices(part))
        places[axis] = np.broadcast_to(drawn, part)
        written, added = x.copy(), x.copy()
        written[tuple(p.ravel() for p in places)] = values.ravel()
        np.add.at(added, tuple(places), values)

        source, src = scrambled(rng, x), scrambled(rng, values)
        assert_equal(source.gather(axis, index), x[tuple(places)])
        assert_equal(source.scatter(axis, index, src), written)
        assert_equal(source.scatter_add(axis, index, src), added)
        assert_equal(source.scatter_add_(axis, index, src), added)


@pytest.mark.usefixtures("simd")
def test_slices_along_an_axis(rng):
    for _ in range(60):
        shape, dtype = random_shape(rng), rng.choice(TYPES)
        axis = int(rng.integers(len(shape)))
        x, size = small_numbers(rng, shape, dtype), shape[axis]
        index = [
            rng.integers(-size, size, rng.choice([1, 2, 50])),
            np.arange(size)[:: rng.choice([1, -1, 2])].copy(),
            np.arange(-1, size),
            np.full(3, size - 1),
        ][rng.integers(4)]
        key = (slice(None),) * axis + (index,)
        values = small_numbers(rng, x[key].shape, dtype)
        written, added = x.copy(), x.copy()
        written[key] = values
        np.add.at(added, key, values)

        source, src = scrambled(rng, x), scrambled(rng, values)
        assert_equal(source.index_select(axis, up.tensor(index)), x[key])
        assert_equal(source.index_add(axis, up.tensor(index), src), added)
        source[key] = src
        assert_equal(source, written)


def test_several_indices_and_masks(rng):
    for _ in range(100):
        shape = random_shape(rng, 2)
        x = small_numbers(rng, shape, rng.choice(TYPES))
        first, second = sorted(rng.choice(len(shape), 2, replace=False))
        key = [slice(None)] * len(shape)
        key[first] = rng.integers(0, shape[first], (9, 1))
        key[second] = rng.integers(0, shape[second], rng.choice([1, 31]))
        mask = rng.random(shape[first : second + 1]) < rng.choice([0, 0.03, 0.5, 1])
        assert_equal(scrambled(rng, mask).nonzero(), np.argwhere(mask))
        for subscripts in tuple(key), (*[slice(None)] * first, mask):
            source, written = scrambled(rng, x), x.copy()
            assert_equal(source[subscripts], x[subscripts])
            written[subscripts] = values = small_numbers(rng, x[subscripts].shape, x.dtype)
            source[subscripts] = up.tensor(values)
            assert_equal(source, written)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_only_the_last_write_has_a_gradient(axis, create_graph, rng):
    index, seed = rng.integers(0, 20, (300, 300)), rng.standard_normal((20, 300))
    last = np.full(seed.shape, -1)
    np.put_along_axis(last, index, np.arange(300)[:, None], 0)
    survives = np.take_along_axis(last, index, 0) == np.arange(300)[:, None]
    expected = seed * (last < 0), np.take_along_axis(seed, index, 0) * survives

    def oriented(array):
        return up.tensor(array.T.copy() if axis else array)

    given = oriented(seed)
    gradients = gradients_of(
        lambda x, values: x.scatter(axis, oriented(index), values),
        [oriented(seed), oriented(index * 1.0)],
        given,
        create_graph=create_graph,
    )
    for actual, wanted in zip([*gradients, given], [*expected, seed], strict=True):
        assert_equal(actual, oriented(wanted).numpy())


@pytest.mark.usefixtures("simd")
@pytest.mark.parametrize("bad", [1000, -1001, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("place", [0, 1, 517, 999])
def test_a_bad_index_is_named_and_nothing_is_written(bad, place):
    x, index = up.zeros(1000, 2), np.arange(1000)
    index[place] = bad
    with pytest.raises(IndexError, match=f"index {bad} is out of range"):
        x[index]
    with pytest.raises(IndexError, match=f"index {bad} is out of range"):
        x[index] = 1
    assert not x.any()


def test_a_write_may_read_its_target():
    x, order = up.arange(600), up.arange(600).flip(0)
    x[order] = x
    assert_equal(x, order.numpy())
    x[x] = up.arange(600) + 5
    assert_equal(x, order.numpy() + 5)


@pytest.mark.parametrize("shape", [(50, 3000), (3000, 50)])
@pytest.mark.parametrize("axis", [0, 1])
def test_sums_do_not_depend_on_the_threads(shape, axis, rng):
    values, index = rng.standard_normal(shape, np.float32), rng.integers(0, 50, shape)
    places, expected = list(np.indices(shape)), np.zeros(shape, np.float32)
    places[axis] = index
    np.add.at(expected, tuple(places), values)
    assert_equal(up.zeros(shape).scatter_add(axis, up.tensor(index), up.tensor(values)), expected)


@pytest.mark.parametrize("dtype", [*TYPES, "uint64", "bool"])
@pytest.mark.parametrize("reduction", ["add", "mul", "min", "max"])
def test_scatter_reductions(reduction, dtype, open_model, rng):
    x, values = (rng.integers(-3, 4, (rows, 37)).astype(dtype) for rows in (9, 12))
    if "float" in dtype:
        x[0, :9], values[:, 20] = np.nan, np.nan
    feed = {"x": x, "i": rng.integers(0, 9, (12, 1)), "v": values}
    model = open_model(make_model([node("ScatterND", "x i v", reduction=reduction)], feed))
    expected = x.copy()
    combine = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}[reduction]
    with np.errstate(all="ignore"):
        combine.at(expected, feed["i"][:, 0], values)
    np.testing.assert_array_equal(model.run(feed)[0], expected)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_and_its_gradient(mode, rng):
    numpy_mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    for _ in range(30):
        shape = random_shape(rng)
        x = small_numbers(rng, shape, rng.choice(TYPES))
        limits = [min(n, 4) if mode == "reflect" else 5 for n in shape]
        pads = [rng.integers(0, limit, 2) * rng.integers(2) for limit in limits]
        amounts = np.ravel(pads[::-1]).tolist()
        assert_equal(functional.pad(scrambled(rng, x), amounts, mode), np.pad(x, pads, numpy_mode))

        sources = np.pad(np.arange(x.size).reshape(shape), pads, numpy_mode)
        seed = small_numbers(rng, sources.shape, "float64")
        (gradient,) = gradients_of(
            lambda leaf, amounts=amounts: functional.pad(leaf, amounts, mode),
            [up.tensor(x).double()],
            scrambled(rng, seed),
        )
        assert_equal(gradient, np.bincount(sources.ravel(), seed.ravel()).reshape(shape))


def test_triangles(rng):
    for _ in range(60):
        x = small_numbers(rng, random_shape(rng, 2), rng.choice([*TYPES, "bool"]))
        diagonal = int(rng.choice([0, 1, -2, 100, -900]))
        assert_equal(scrambled(rng, x).tril(diagonal), np.tril(x, diagonal))
        assert_equal(scrambled(rng, x).triu(diagonal), np.triu(x, diagonal))
    assert up.ones(2, 3).tril(2**63 - 1).all()
    assert up.ones(2, 3).triu(-(2**63)).all()


def test_models_with_open_sizes(open_model, rng):
    nodes = [
        *(node("Pad", "x pads", mode, mode=mode) for mode in ("edge", "reflect", "wrap")),
        node("Trilu", "x one", "upper"),
        node("Trilu", "x", "lower", upper=0),
        node("Cast", "lower", "mask", to=TensorProto.BOOL),
        node("NonZero", "mask", "where"),
    ]
    outputs = ["edge", "reflect", "wrap", "upper", "lower", "where"]
    weights = {"pads": [0, 2, 1, 1, 0, 3], "one": 1}
    source = make_model(nodes, {"x": ["n", "h", "w"]}, outputs, weights, opset=19)
    feeds = [{"x": rng.standard_normal(shape, np.float32)} for shape in ([2, 3, 4], [3, 9, 70])]
    assert_matches_onnxruntime(source, open_model(source), feeds)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["scatter", "scatter_add", "index_add"])
def test_writes_in_place_have_the_same_gradients(name, axis, rng):
    index = up.tensor(rng.integers(0, 4, 4 if name == "index_add" else (4, 4)))

    def through(method):
        def function(x, values):
            return getattr(x * x, method)(axis, index, values.exp()).sin()

        return function

    inputs = [up.tensor(rng.standard_normal((4, 4)), requires_grad=True) for _ in range(2)]
    seed = up.tensor(rng.standard_normal((4, 4)))
    both = [gradients_of(through(method), inputs, seed) for method in (name, name + "_")]
    for expected, actual in zip(*both, strict=True):
        assert_equal(actual, expected.numpy())


@pytest.mark.parametrize("block", [1, 2, 3, 5])
def test_space_to_depth(block, open_model, rng):
    source = make_model([node("SpaceToDepth", "x", blocksize=block)], {"x": ["n", 3, "h", "w"]})
    feed = {"x": rng.standard_normal((2, 3, 2 * block, 7 * block), np.float32)}
    assert_matches_onnxruntime(source, open_model(source), [feed])


def test_very_long_padding():
    x = np.arange(7, dtype="uint8")
    assert_equal(
        functional.pad(up.tensor(x), (2**20, 3), "circular"), np.pad(x, (2**20, 3), "wrap")
    )
