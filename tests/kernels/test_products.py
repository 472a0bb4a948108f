"""Thin products and attention, in many layouts and on each instruction set, against float64."""

import numpy as np
import pytest

import upslope as up
from support import make_model, node
from upslope.nn import functional as F

pytestmark = pytest.mark.usefixtures("simd")

TOLERANCES = {"float32": 1e-5, "float64": 1e-13, "float16": 1e-3, "bfloat16": 8e-3}
INTEGERS = ("int64", "int32", "int16", "int8")

# The batch, M, N and K.
SIZES = [
    ((), 1, 1, 70001),
    ((), 1, 131, 67),
    ((), 7, 301, 2100),
    ((), 3001, 1, 5),
    ((), 2111, 3, 19),
    ((), 3, 5, 20011),
    ((), 1, 2200, 37),
    ((), 70, 130, 1),
    ((), 67, 81, 130),
    ((), 50, 48, 33),
    ((2101,), 3, 3, 3),
    ((333,), 1, 1, 70),
    ((70,), 1, 1, 1100),
    ((3, 37), 5, 18, 2),
    ((5,), 37, 35, 40),
]


def laid_out(rng, values, dtype):
    """The values with their axes in a random order in memory, amid NaNs that must not leak."""
    order = rng.permutation(values.ndim) if rng.random() < 0.6 else np.arange(values.ndim)
    moved = values.transpose(order)
    step, margin = rng.choice([(1, 0), (1, 0), (1, 3), (2, 0)])
    filler = np.nan if dtype in TOLERANCES else 1
    wider = np.full((*moved.shape[:-1], moved.shape[-1] * step + margin), filler, values.dtype)
    part = (..., slice(0, int(moved.shape[-1] * step), int(step)))
    wider[part] = moved
    return up.tensor(wider).to(getattr(up, dtype))[part].permute(*np.argsort(order).tolist())


def exact(tensor):
    return tensor.detach().double().numpy()


def assert_near(got, wanted, tolerance):
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * max(np.abs(wanted).max(), 1))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_products_of_floats(dtype, rng):
    for batch, m, n, k in SIZES * 2:
        shapes = [(*(batch if rng.random() < 0.8 else ()), *sizes) for sizes in ((m, k), (k, n))]
        a, b = (laid_out(rng, rng.standard_normal(shape), dtype) for shape in shapes)
        wanted = exact(a) @ exact(b)
        assert_near(exact(a @ b), wanted, TOLERANCES[dtype] * (30 if m * n == 1 else 1))
        if b.ndim == 2:
            bias = laid_out(rng, rng.standard_normal(n), dtype)
            got = exact(F.linear(a, b.t(), bias))
            assert_near(got, wanted + exact(bias), TOLERANCES[dtype] * (30 if m * n == 1 else 1))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_products_of_integers_wrap(dtype, rng):
    limits = np.iinfo(dtype)
    for batch, m, n, k in SIZES:
        a, b = (
            rng.integers(limits.min, limits.max, (*batch, *sizes), dtype)
            for sizes in ((m, k), (k, n))
        )
        got = laid_out(rng, a, dtype) @ laid_out(rng, b, dtype)
        np.testing.assert_array_equal(got.numpy(), a @ b)


def test_a_product_of_bools_is_any_of_the_ands(rng):
    a, b = rng.random((9, 256)) < 0.05, rng.random((256, 21)) < 0.05
    a[0], b[:, 0] = True, True
    np.testing.assert_array_equal((up.tensor(a) @ up.tensor(b)).numpy(), a @ b)


def test_an_expanded_operand(rng):
    for batch, m, n, k in SIZES:
        a = up.tensor(rng.standard_normal(m))[:, None].expand(*batch, m, k)
        b = up.tensor(rng.standard_normal((*batch, k, 1))).expand(*batch, k, n)
        assert_near(exact(a @ b), exact(a) @ exact(b), 1e-11)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_infinity_reaches_only_its_own_row(dtype):
    for m, n, k in ((9, 1, 5), (9, 3, 21), (9, 21, 3), (70, 70, 71)):
        a = np.ones((m, k))
        a[4, 0] = np.inf
        left, right = (up.tensor(x).to(getattr(up, dtype)) for x in (a, np.ones((k, n))))
        np.testing.assert_array_equal(exact(left @ right), np.tile(a.sum(1, keepdims=True), n))


@pytest.mark.parametrize(("m", "n", "k"), [(3001, 1, 5), (50, 3, 700), (1, 2, 9000)])
def test_few_columns_of_constant_weights_keep_their_epilogue(m, n, k, open_model, rng):
    x, w, b, r = (rng.standard_normal(s).astype(np.float32) for s in ((m, k), (k, n), n, (m, n)))
    nodes = [node("Gemm", "x w b", "p"), node("Add", "p r", "s"), node("Relu", "s")]
    model = open_model(make_model(nodes, {"x": x, "r": r}, weights={"w": w, "b": b}))
    wanted = np.maximum(x.astype(float) @ w + b + r, 0)
    assert_near(model.run({"x": x, "r": r})[0], wanted, 1e-4)


def attention_with_gradients(q, k, v, g, bias):
    """The result, and the gradients of q, k and v before any sum over broadcast axes."""
    scale = q.shape[-1] ** -0.5
    scores = scale * q @ k.mT + bias
    p = np.exp(scores - scores.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    dp = g @ v.mT
    ds = scale * p * (dp - (p * dp).sum(-1, keepdims=True))
    return p @ v, ds @ k, ds.mT @ q, p.mT @ g


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize(
    ("heads", "queries", "keys", "depth", "width", "masking"),
    [
        (3, 1, 150, 24, 37, "bool"),
        (3, 3, 70, 40, 5, "causal"),
        (2, 2, 9, 3, 70, "added"),
        (3, 101, 53, 7, 19, "causal"),
        (2, 50, 401, 33, 65, "bool"),
        (2, 49, 17, 16, 1, "added"),
        (1, 1030, 60, 5, 3, None),
    ],
)
def test_attention_and_its_gradients(heads, queries, keys, depth, width, masking, dtype, rng):
    shapes = (2, heads, queries, depth), (2, 1, keys, depth), (heads, keys, width)
    q, k, v = (laid_out(rng, rng.standard_normal(s), dtype).requires_grad_() for s in shapes)
    g = laid_out(rng, rng.standard_normal((2, heads, queries, width)), dtype)
    bias, mask = np.zeros(()), None
    if masking == "causal":
        bias = np.where(np.tri(queries, keys), 0, -np.inf)
    elif masking == "bool":
        keeps = rng.random((2, 1, 1, keys)) < 0.7
        bias, mask = np.where(keeps, 0, -np.inf), up.tensor(keeps)
    elif masking == "added":
        mask = laid_out(rng, rng.standard_normal((queries, keys)), dtype)
        bias = exact(mask)
    y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=masking == "causal")
    out, dq, dk, dv = attention_with_gradients(*map(exact, (q, k, v, g)), bias)
    wanted = out, dq, dk.sum(1, keepdims=True), dv.sum(0)
    for got, expected in zip((y, *up.autograd.grad(y, (q, k, v), g)), wanted, strict=True):
        assert_near(exact(got), expected, TOLERANCES[dtype])


def test_attention_gives_a_mask_its_gradient_and_has_second_derivatives(rng):
    q, k, v, mask = (up.tensor(rng.standard_normal((3, 3)), requires_grad=True) for _ in range(4))
    assert up.gradcheck(F.scaled_dot_product_attention, (q, k, v, mask))

    def gradient(*inputs):
        y = F.scaled_dot_product_attention(*inputs, is_causal=True)
        return sum(up.autograd.grad((y * y).sum(), inputs, create_graph=True))

    assert up.gradcheck(gradient, (q, k, v))


def test_long_sums_do_not_depend_on_the_threads(rng):
    a, b = (up.tensor(rng.standard_normal((3, 100000), np.float32)) for _ in range(2))
    x = up.tensor(rng.standard_normal((1, 1100, 8), np.float32), requires_grad=True)
    before, results = up.get_num_threads(), []
    try:
        for threads in (1, 2):
            up.set_num_threads(threads)
            y = F.scaled_dot_product_attention(x, x, x, is_causal=True)
            results.append([exact(a @ b.t()), exact(up.autograd.grad(y, x, y)[0])])
    finally:
        up.set_num_threads(before)
    for alone, shared in zip(*results, strict=True):
        np.testing.assert_array_equal(alone, shared)
