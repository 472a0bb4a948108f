"""Weights in blocks of 2, 4 or 8 bits, against their float64 values."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import TensorProto, helper

import upslope as up
from decoder_support import contrib, contrib_model, pack, random_blocks
from support import assert_close, assert_matches_onnxruntime, node, operators_of


def product_of(stored, x_shape, n, bits=4, block_size=32, after=(), fed=(), **attributes):
    names = " ".join(name if name in stored else "_" for name in ("zeros", "groups", "bias"))
    sizes = {"K": x_shape[-1], "N": n, "bits": bits, "block_size": block_size} | attributes
    product = contrib("MatMulNBits", f"x codes scales {names}", "p" if after else "y", **sizes)
    weights = {name: value for name, value in stored.items() if name not in fed}
    inputs = {"x": list(x_shape)} | {name: stored[name] for name in fed}
    return contrib_model([product, *after], inputs, weights=weights)


def rounded_by_group(x, size):
    groups = np.pad(x, [(0, 0), (0, -x.shape[1] % size)]).reshape(len(x), -1, size)
    scale = np.maximum(np.abs(groups).max(-1, keepdims=True), np.float32(1e-30)) / np.float32(127)
    return (np.round(groups * (1 / scale)) * scale.astype(float)).reshape(len(x), -1)[
        :, : x.shape[1]
    ]


@hypothesis.settings(max_examples=80)
@hypothesis.given(
    m=st.sampled_from([1, 2, 3, 5, 13, 200]),
    n=st.sampled_from([1, 7, 16, 40, 75, 1100]),
    k=st.sampled_from([5, 16, 48, 70, 288, 530]),
    bits=st.sampled_from([2, 4, 8]),
    block_size=st.sampled_from([16, 32, 48, 128, 1024]),
    zero_points=st.sampled_from([None, "packed", "float"]),
    level=st.sampled_from([0, 4]),
    activation=st.sampled_from(["Relu", "Tanh"]),
)
def test_products(simd, open_model, m, n, k, bits, block_size, zero_points, level, activation):
    rng = np.random.default_rng(m + n + k)
    stored, matrix = random_blocks(rng, n, k, bits, block_size, zero_points)
    stored |= {"bias": rng.standard_normal(n, "f"), "rest": rng.standard_normal((m, n), "f")}
    after = [node("Add", "p rest", "sum"), node(activation, "sum")]
    source = product_of(stored, (m, k), n, bits, block_size, after, ["rest"], accuracy_level=level)
    x = rng.standard_normal((m, k), "f")
    (y,) = open_model(source).run({"x": x, "rest": stored["rest"]})
    group = 16 if min(block_size, k + -k % 32) % 32 else 32
    exact = (rounded_by_group(x, group) if level == 4 else x) @ matrix.T
    exact += stored["bias"] + stored["rest"].astype(float)
    expected = np.tanh(exact) if activation == "Tanh" else np.maximum(exact, 0)
    np.testing.assert_allclose(y, expected, atol=1e-5 * np.abs(exact).max())


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("m", [1, 6])
def test_the_largest_sums_do_not_saturate(simd, open_model, bits, m):
    stored = {"codes": np.full((16, 2, 4 * bits), 255, np.uint8), "scales": np.ones((16, 2), "f")}
    model = open_model(product_of(stored, (m, 64), 16, bits, accuracy_level=4))
    for sign in (1, -1):
        expected = np.full((m, 16), sign * 64.0 * (2 ** (bits - 1) - 1))
        assert_close(model.run({"x": np.full((m, 64), sign, "f")})[0], expected, 1e-6)


@pytest.mark.parametrize(("level", "tolerance"), [(0, 1e-5), (1, 1e-5), (3, 1e-5), (4, 1e-2)])
@pytest.mark.parametrize("m", [1, 9])
def test_an_outlier_spoils_no_other_block(open_model, rng, level, tolerance, m):
    stored, matrix = random_blocks(rng, 32, 256)
    stored["scales"][:, 0] = matrix[:, :32] = 0
    x = rng.standard_normal((m, 256), "f")
    x[:, 3] = 1e6
    model = open_model(product_of(stored, x.shape, 32, accuracy_level=level))
    assert_close(model.run({"x": x})[0], x @ matrix.T, tolerance)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_shows_in_its_own_row(simd, open_model, rng, level, bad):
    x = rng.standard_normal((2, 64), "f")
    x[1, 40] = bad
    source = product_of(random_blocks(rng, 20, 64)[0], x.shape, 20, accuracy_level=level)
    finite = np.isfinite(open_model(source).run({"x": x})[0])
    assert finite[0].all()
    assert not finite[1].any()


@pytest.mark.parametrize("shape", [(64,), (2, 3, 64), (0, 64)])
@pytest.mark.parametrize("case", ["fed", "grouped", "flat", "odd blocks"])
def test_other_forms(open_model, rng, shape, case):
    block_size = 24 if case == "odd blocks" else 32
    stored, matrix = random_blocks(rng, 10, 64, 4, block_size, "packed")
    if case == "grouped":
        stored["groups"] = np.arange(64, dtype=np.int32) // 32
    if case == "flat":
        stored = {name: value.ravel() for name, value in stored.items()}
    fed = dict(stored) if case == "fed" else {}
    x = rng.standard_normal(shape, "f")
    model = open_model(product_of(stored, shape, 10, 4, block_size, fed=fed))
    assert_close(model.run({"x": x} | fed)[0], x @ matrix.T)


@pytest.mark.parametrize("bits", [4, 8])
def test_onnxruntime_reads_the_weights_alike(open_model, rng, bits):
    source = product_of(random_blocks(rng, 24, 96, bits, 32, "packed")[0], (3, 96), 24, bits)
    assert_matches_onnxruntime(
        source, open_model(source), [{"x": rng.standard_normal((3, 96), "f")}]
    )


@pytest.mark.parametrize("name", ["codes", "scales", "zeros", "bias"])
def test_weights_of_the_wrong_size(open_model, rng, name):
    stored = random_blocks(rng, 8, 128, zero_points="packed")[0] | {"bias": np.zeros(8, "f")}
    stored[name] = stored[name][:-1]
    with pytest.raises(up.Error, match=r"are \[7.*the weights need \[8"):
        open_model(product_of(stored, (1, 128), 8))


@pytest.mark.parametrize(
    "attribute", [{"bits": 3}, {"block_size": 0}, {"accuracy_level": 5}, {"K": 32}]
)
def test_wrong_attributes(open_model, rng, attribute):
    with pytest.raises(up.Error, match=next(iter(attribute))):
        open_model(product_of(random_blocks(rng, 8, 64)[0], (1, 64), 8, **attribute))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zero_points", [None, "packed"])
def test_lookups(open_model, rng, bits, zero_points):
    stored, matrix = random_blocks(rng, 21, 96, bits, 32, zero_points)
    stored["codes"] = stored["codes"].reshape(21, -1)
    inputs = "codes ids scales" + (" zeros" if zero_points else "")
    lookup = contrib("GatherBlockQuantized", inputs, bits=bits, block_size=32)
    ids = np.int32([[20, 0], [-21, -2]])
    model = open_model(contrib_model([lookup], {"ids": ids}, weights=stored))
    assert_close(model.run({"ids": ids})[0], matrix[ids], 1e-6)
    for wrong in (21, -22):
        with pytest.raises(up.Error, match=str(wrong)):
            model.run({"ids": np.full_like(ids, wrong)})


def narrow_tensor(name, values, kind):
    return helper.make_tensor(
        name, kind, values.shape, pack(values.ravel() & 15, 4).tobytes(), True
    )


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (1, 0), (-1, -2)])
@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_lookups_in_4_bit_tensors(open_model, rng, kind, gather_axis, quantize_axis):
    lowest, blocks = -8 if kind == TensorProto.INT4 else 0, [40, 48]
    blocks[quantize_axis] = 3
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    lookup = contrib("GatherBlockQuantized", "codes ids scales zeros", block_size=16, **axes)
    ids = np.int64([3, 39, 0])
    source = contrib_model([lookup], {"ids": ids}, weights={"scales": rng.random(blocks, "f")})
    for name, shape in ("codes", (40, 48)), ("zeros", blocks):
        source.graph.initializer.append(
            narrow_tensor(name, rng.integers(0, 16, shape) + lowest, kind)
        )
    assert_matches_onnxruntime(source, open_model(source), [{"ids": ids}])


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize(
    ("reader", "axis", "stays_packed"),
    [
        (node("MatMul", "x w"), 0, True),
        (node("Gemm", "x w", transB=1), 1, True),
        (node("Gather", "w ids"), 1, True),
        (node("MatMul", "x w"), 1, False),
    ],
)
def test_blocked_dequantize(compile_model, rng, kind, reader, axis, stays_packed):
    lowest, blocks = -8 if kind == TensorProto.INT4 else 0, [200, 200]
    blocks[axis] = 7
    codes, zeros = (rng.integers(0, 16, shape) + lowest for shape in ((200, 200), blocks))
    scales = rng.standard_normal(blocks, "f")
    nodes = [node("DequantizeLinear", "codes scales zeros", "w", axis=axis, block_size=32), reader]
    feed = {"x": rng.standard_normal((3, 200), "f"), "ids": np.int64([5, 199])}
    source = contrib_model(nodes, feed, weights={"scales": scales})
    source.graph.initializer.extend(
        narrow_tensor(*each, kind) for each in [("codes", codes), ("zeros", zeros)]
    )
    path = compile_model(source)
    spread = [np.repeat(each, 32, axis)[:200, :200] for each in (zeros, scales)]
    w = (codes - spread[0]) * spread[1]
    expected = {"MatMul": feed["x"] @ w, "Gemm": feed["x"] @ w.T, "Gather": w[feed["ids"]]}
    assert_close(up.Model(path).run(feed)[0], expected[reader.op_type])
    assert (path.stat().st_size < codes.size) == stays_packed


def test_blocked_dequantize_refuses_scales_of_the_wrong_size(open_model):
    weights = {"codes": np.ones((64, 4), np.int8), "scales": np.ones((3, 4), "f")}
    nodes = [node("DequantizeLinear", "codes scales", axis=0, block_size=32)]
    with pytest.raises(up.Error, match=r"\[3, 4\], but blocks of 32 need \[2, 4\]"):
        open_model(contrib_model(nodes, {}, weights=weights))


@pytest.mark.parametrize("padding", range(8))
def test_weights_too_large_to_fold(open_model, padding):
    """Looking for their value adds nodes. The padding moves the point at which the list grows."""
    nodes = [node("Neg", f"x{i}", f"x{i + 1}") for i in range(padding)]
    nodes += [node("Expand", "one shape", "e"), node("Cast", "e", "c", to=TensorProto.UINT8)]
    nodes.append(node("Transpose", "c", "codes"))
    sizes = {"K": 1 << 15, "N": 1 << 15, "bits": 8, "block_size": 1 << 15}
    nodes.append(contrib("MatMulNBits", f"x{padding} codes scales", **sizes))
    weights = {"one": np.float32(1), "shape": [1 << 15] * 2, "scales": np.ones(3, "f")}
    with pytest.raises(up.Error, match=r"the scales are \[3\]"):
        open_model(contrib_model(nodes, {"x0": [1, 1 << 15]}, weights=weights))


def test_weights_outside_a_branch_stay_packed(compile_model, rng):
    stored, matrix = random_blocks(rng, 64, 512)
    product = product_of(stored, (2, 512), 64).graph.node[0]
    product.output[0] = "p"
    outputs = [helper.make_empty_tensor_value_info("p")]
    side = helper.make_graph([product], "", [], outputs)
    feed = {"x": rng.standard_normal((2, 512), "f"), "c": np.array(True)}
    nodes = [node("If", "c", then_branch=side, else_branch=side)]
    path = compile_model(contrib_model(nodes, feed, weights=stored))
    assert_close(up.Model(path).run(feed)[0], feed["x"] @ matrix.T)
    assert path.stat().st_size < matrix.size


@pytest.mark.parametrize(("widths", "products"), [((32, 16, 7), 1), ((7, 16), 2)])
def test_projections_of_one_input_are_merged(compile_model, rng, widths, products):
    nodes, weights, matrices = [], {}, []
    for i, n in enumerate(widths):
        stored, matrix = random_blocks(rng, n, 64)
        weights |= {f"{name}{i}": value for name, value in stored.items()}
        nodes.append(
            contrib("MatMulNBits", f"x codes{i} scales{i}", f"y{i}", K=64, N=n, block_size=32)
        )
        matrices.append(matrix)
    path = compile_model(
        contrib_model(nodes, {"x": [3, 64]}, [n.output[0] for n in nodes], weights)
    )
    x = rng.standard_normal((3, 64), "f")
    for y, matrix in zip(up.Model(path).run({"x": x}), matrices, strict=True):
        assert_close(y, x @ matrix.T)
    assert operators_of(path)["matmul_4bit"] == products
