"""Elementwise programs and copies in every layout and type, on each instruction set."""

import itertools

import numpy as np
import pytest

import upslope as up
from support import make_model, node

pytestmark = pytest.mark.usefixtures("simd")

INTEGERS = ["uint8", "int8", "int16", "uint16", "int32", "uint32", "int64"]
TYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]


def integers(rng, dtype, shape=2309):
    if dtype == "bool":
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values.flat[:4] = limits.min, limits.max, 0, 1
    return values


def layouts(rng, shape, dtype):
    """Views of that shape, or of one that broadcasts to it."""

    def fill(*sizes):
        return rng.integers(0, 11, sizes).astype(dtype)

    planes, rows, columns = shape
    yield fill(*shape)
    yield fill(planes, columns, rows).transpose(0, 2, 1)
    yield fill(columns, rows, planes).T
    yield fill(planes, rows, columns + 3)[..., 3:]
    yield fill(planes, rows, 2 * columns)[..., ::2]
    yield fill(*shape)[:, ::-1, ::-1]
    for sizes in itertools.product(*((1, size) for size in shape)):
        yield fill(*sizes)


SHAPES = [(2, 131, 150), (3, 2, 1500), (2, 700, 3), (300, 3, 2), (5, 9, 40), (4, 64, 16), (9, 7, 5)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_any_layout(rng, shape, dtype):
    def view(array):
        return up.from_numpy(array).expand(shape)

    others = list(layouts(rng, shape, dtype))
    for x in layouts(rng, shape, dtype):
        y = others[rng.integers(len(others))]
        whole = np.broadcast_to(x, shape)
        np.testing.assert_array_equal(view(x) * view(y), whole * y)
        np.testing.assert_array_equal(view(x).addcmul(view(y), view(x), value=2), whole + 2 * y * x)
        for wanted in (dtype, "int32", "float64"):
            for target in itertools.islice(layouts(rng, shape, wanted), 6):
                up.from_numpy(target).copy_(view(x))
                assert (target == whole).all()


@pytest.mark.parametrize("source", TYPES)
def test_casts(rng, source):
    x = rng.uniform(0, 120, 517).astype(source) if "float" in source else integers(rng, source, 517)
    for target in TYPES:
        with np.errstate(over="ignore"):
            expected = x.astype(target)
        np.testing.assert_array_equal(up.tensor(x).to(getattr(up, target)), expected)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_cast_to_integers_saturates_at_64_bits_and_then_wraps(source):
    x = np.full(400, -2.5, source)
    x[[70, 150, 230, 310]] = 2**31 + 256, np.nan, 1e30, -(2**40)
    wide = np.full(400, -2)
    wide[[70, 150, 230, 310]] = 2**31 + 256, 0, 2**63 - 1, -(2**40)
    for target in INTEGERS:
        np.testing.assert_array_equal(up.tensor(x).to(getattr(up, target)), wide.astype(target))


NARROW_CALLS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a * 300 - 70000,
    lambda a, b: a.addcmul(b, b, value=3),
    lambda a, b: a < b,
    lambda a, b: a >= 200,
    lambda a, b: a > -1,
    lambda a, b: a == 256,
    lambda a, b: a != b,
    lambda a, b: ~a & b | a ^ b,
    lambda a, b: a.abs(),
    lambda a, b: a.sign(),
    lambda a, b: a.maximum(b),
    lambda a, b: a.clamp(-3, 1000),
    lambda a, b: up.where(a < b, a, b),
    lambda a, b: a.logical_or(b),
]


@pytest.mark.parametrize("first", ["bool", *INTEGERS[:-1]])
@pytest.mark.parametrize("second", [None, "bool", "int8"])
def test_narrow_integers_give_what_int64_does(rng, first, second):
    """Short tensors are always computed in int64."""
    a, b = (up.tensor(integers(rng, dtype)) for dtype in (first, second or first))
    for call in NARROW_CALLS:
        expected = up.cat([call(*parts) for parts in zip(a.split(999), b.split(999), strict=True)])
        np.testing.assert_array_equal(call(a, b), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fused_model_rounds_each_step(rng, open_model, dtype):
    x, a, b = rng.normal(size=(3, 37, 101)).astype(dtype)
    steps = (
        "Mul x a p, Add p b q, Sub b q r, Mul r r s, Mul a b t, Sub s t u, Less u x c, Mul u a v"
    )
    nodes = [step.split() for step in [*steps.split(", "), "Where c q v y"]]
    feed = {"x": x, "a": a[0], "b": b[:, :1]}
    model = make_model([node(op, " ".join(names), y) for op, *names, y in nodes], feed)
    x, a, b = feed.values()
    u = np.square(b - (x * a + b)) - a * b
    np.testing.assert_array_equal(open_model(model).run(feed)[0], np.where(u < x, x * a + b, u * a))


@pytest.mark.parametrize("call", [up.add, up.sub, up.mul, up.div, lambda x, y: -x.abs()])
def test_bfloat16_is_computed_in_float32(rng, call):
    bits = rng.integers(0, 2**16, (2, 41, 211), np.uint32) << 16
    a, b = up.tensor(bits.view(np.float32))
    for x, y in [(a, b), (a, a * 1.3), (a, b[:, :1]), (a[0, 0], b)]:
        x, y = x.bfloat16(), y.bfloat16()
        np.testing.assert_array_equal(call(x, y), call(x.float(), y.float()).bfloat16())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_huber_loss(rng, dtype):
    x, y = rng.normal(size=(2, 61, 61)).astype(dtype)
    x[3, :3] = np.nan, np.inf, -np.inf
    for target in (y, y.T, y[0, 0]):
        size = np.abs(x.astype(float) - target)
        loss = up.nn.functional.huber_loss(up.tensor(x), up.as_tensor(target), "none", 0.75)
        expected = np.where(size < 0.75, size * size / 2, 0.75 * (size - 0.375))
        np.testing.assert_allclose(loss, expected, 4 * np.finfo(dtype).eps, 1e-7)


def test_any_byte_is_a_truth():
    x = up.from_numpy(np.resize(np.uint8([0, 1, 2, 128]), 4001).view(bool))
    assert (x[1:] & x[:-1]).numpy().view(np.uint8).tolist() == [0, 1, 1, 0] * 1000


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
def test_integer_division(rng, name):
    def draw(low):
        return integers(rng, "int64") >> rng.integers(low, 63, 2309)

    for a, b in [(draw(0), draw(0)), (draw(13), draw(13)), (draw(14), draw(50))]:
        b[(b == 0) | (a == -(2**63))] = 3
        actual = getattr(up, name)(up.tensor(a), up.tensor(b))
        np.testing.assert_array_equal(actual, getattr(np, name)(a, b))
    for dtype in ["int32", "uint8"]:
        a, b = integers(rng, dtype), integers(rng, dtype) >> rng.integers(0, 31, 2309).astype(dtype)
        b[b == 0] = 7
        b[:4] = np.array(-1).astype(dtype)
        with np.errstate(over="ignore"):
            expected = getattr(np, name)(a, b)
        np.testing.assert_array_equal(getattr(up, name)(up.tensor(a), up.tensor(b)), expected)
    b[1234] = 0
    with pytest.raises(up.Error, match="division by zero"):
        getattr(up, name)(up.tensor(a), up.tensor(b))


def philox_words(seed, draws):
    """Philox4x32-10, as two words of 64 bits for each draw."""
    low = 2**32 - 1
    words = [np.arange(draws, dtype=np.uint64), *np.zeros((3, draws), np.uint64)]
    for step in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        keys = (seed + step * 0x9E3779B9) & low, ((seed >> 32) + step * 0xBB67AE85) & low
        words = [
            (second >> 32) ^ words[1] ^ keys[0],
            second & low,
            (first >> 32) ^ words[3] ^ keys[1],
            first & low,
        ]
    return np.stack([words[0] << 32 | words[1], words[2] << 32 | words[3]], 1).ravel()


def test_a_seed_keeps_its_draws():
    seed, count = 0x7EDCBA98_F6543210, 9001
    words = philox_words(seed, 5 * (count + 1) // 2).reshape(5, -1)
    fractions = (words >> 11) * 2.0**-53
    radius, angle = np.sqrt(-2 * np.log(1 - fractions[2, ::2])), 2 * np.pi * fractions[2, 1::2]
    normal = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()
    up.manual_seed(seed)
    np.testing.assert_array_equal(up.rand(count), (words[0, :count] >> 40) * 2.0**-24)
    np.testing.assert_array_equal(up.rand(count, dtype=up.float64), fractions[1, :count])
    np.testing.assert_allclose(up.randn(count, dtype=up.float64), normal[:count], 0, 1e-14)
    assert up.randint(1000, (count,)).tolist() == [int(w) * 1000 >> 64 for w in words[3, :count]]
    kept = words[4].view(np.uint16)[:count] >= 2**15
    np.testing.assert_array_equal(up.nn.functional.dropout(up.ones(count)), kept * 2)
