"""Each limit of docs/limits.md is met in a process with 4 GiB of address space and a minute."""

import resource
import struct
import zlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import upslope as up
from support import make_model, node, run_cli


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def compile_capped(model, folder):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return run_cli("compile", folder / "m.onnx", "-o", folder / "m.om", preexec_fn=capped)


def nested_branches(depth):
    def branch(nodes):
        return helper.make_graph(nodes, "", [], [helper.make_empty_tensor_value_info("y")])

    nodes = [node("Neg", "x")]
    for _ in range(depth):
        other = branch([node("Abs", "x")])
        nodes = [node("If", "on", then_branch=branch(nodes), else_branch=other)]
    return make_model(nodes, {"x": [2], "on": np.array(True)})


def nested_growing_loops(depth):
    nodes = [node("Concat", "v0 x", "out0", axis=0)]
    for level in range(depth):
        kinds = {f"i{level}": TensorProto.INT64, f"on{level}": TensorProto.BOOL}
        inputs = [helper.make_tensor_value_info(name, kind, []) for name, kind in kinds.items()]
        inputs.append(helper.make_tensor_value_info(f"v{level}", TensorProto.FLOAT, None))
        outputs = map(helper.make_empty_tensor_value_info, [f"on{level}", f"out{level}"])
        body = helper.make_graph(nodes, "", inputs, outputs)
        nodes = [node("Loop", "two yes x", f"out{level + 1}", body=body)]
    return make_model(nodes, {"x": [1]}, [f"out{depth}"], {"two": 2, "yes": True})


def many_nodes():
    model = make_model([], {"x": [1]})
    model.graph.MergeFromString(
        onnx.GraphProto(node=[node("Neg", "x")]).SerializeToString() * 1_000_001
    )
    return model


def doubling_functions():
    calls = [
        [node(f"f{n}", "x", "t", domain="f"), node(f"f{n}", "t", domain="f")] for n in range(40)
    ]
    model = make_model(calls[-1], {"x": [1]})
    for n, body in enumerate([[node("Neg", "x")], *calls[:-1]]):
        model.functions.append(helper.make_function("f", f"f{n}", ["x"], ["y"], body, []))
    return model


def chained_functions(depth, recurs=False):
    """The innermost negates, in a branch, which is no call."""
    model = make_model(
        [node(f"f{depth - 1}", "x on", domain="f")], {"x": [2], "on": np.array(True)}
    )
    innermost = [node("f0", "x on", domain="f")] if recurs else nested_branches(1).graph.node
    for n in range(depth):
        body = [node(f"f{n - 1}", "x on", domain="f")] if n else innermost
        model.functions.append(helper.make_function("f", f"f{n}", ["x", "on"], ["y"], body, []))
    return model


def joined_open_sizes(count):
    inputs = {f"x{i}": [f"n{i}", 2] for i in range(count)}
    return make_model([node("Concat", " ".join(inputs), axis=0)], inputs)


def split_by_data(count):
    outputs = [f"y{i}" for i in range(count)]
    inputs = {"x": ["n"], "lengths": np.zeros(count, np.int64)}
    return make_model([node("Split", "x lengths", " ".join(outputs))], inputs, outputs)


def strided_pool(stride):
    return make_model([node("MaxPool", "x", kernel_shape=[1], strides=[stride])], {"x": [1, 1, 3]})


def top_k_attribute(k):
    return make_model([node("TopK", "x", "y at", k=k)], {"x": ["n"]}, opset=9)


def expanded(*sizes):
    return make_model([node("Expand", "x sizes")], {"x": [1]}, weights={"sizes": sizes})


OVER_A_LIMIT = {
    "65 axes, over the limit of 64": lambda: make_model([node("Neg", "x")], {"x": [1] * 65}),
    "66 axes, over the limit of 64": lambda: make_model(
        [node("Gather", "x i")], {"x": [1] * 34, "i": np.zeros([1] * 32, int)[..., None]}
    ),
    "limit for a tensor is 256 GiB": lambda: expanded((1 << 36) + 1),
    "limit of 1000000 nodes; split": many_nodes,
    "expands past the limit": doubling_functions,
    "limit of 16 deep": lambda: nested_branches(17),
    "limit of 16 passes": lambda: nested_growing_loops(16),
    "'f0' is over the limit of 64 calls deep": lambda: chained_functions(65),
    "'f0' calls itself": lambda: chained_functions(3, recurs=True),
    "limit of 2000 terms": lambda: joined_open_sizes(2001),
    "16385 sizes is over the limit of 16384": lambda: split_by_data(16385),
    "limit of 4194304": lambda: strided_pool((1 << 22) + 1),
    "limit of 2147483647": lambda: top_k_attribute(1 << 31),
}


@pytest.mark.parametrize("message", OVER_A_LIMIT)
def test_a_model_over_a_limit_is_refused(tmp_path, message):
    result = compile_capped(OVER_A_LIMIT[message](), tmp_path)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


@pytest.mark.parametrize(("make", "depth"), [(nested_branches, 16), (chained_functions, 64)])
def test_the_deepest_nesting_compiles_and_opens(open_model, make, depth):
    feed = {"x": np.float32([1, -2]), "on": np.array(True)}
    assert open_model(make(depth)).run(feed)[0].tolist() == [-1, 2]


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (make_model([node("Neg", "x")], {"x": [1] * 64}), (1,) * 64),
        (expanded(1 << 36), (1 << 36,)),
        (strided_pool(1 << 22), (1, 1, 1)),
        (top_k_attribute((1 << 31) - 1), ((1 << 31) - 1,)),
    ],
)
def test_a_size_at_its_limit_is_accepted(open_model, model, shape):
    assert open_model(model).outputs[0].shape == shape


def test_the_longest_formula_runs(open_model, rng):
    parts = [rng.random((i % 3, 2), np.float32) for i in range(2000)]
    (y,) = open_model(joined_open_sizes(2000)).run({f"x{i}": x for i, x in enumerate(parts)})
    np.testing.assert_array_equal(y, np.concatenate(parts))


def test_the_longest_list_of_sizes_runs(open_model, rng):
    model, lengths = open_model(split_by_data(16384)), rng.integers(0, 3, 16384)
    x = np.arange(lengths.sum(), dtype=np.float32)
    parts = model.run({"x": x, "lengths": lengths})
    assert all(map(np.array_equal, parts, np.split(x, lengths.cumsum()[:-1])))
    with pytest.raises(up.Error, match="elements are not"):
        model.run({"x": np.append(x, x[0]), "lengths": lengths})


def test_an_onnx_file_over_its_limit_is_refused_unread(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.write(make_model([node("Neg", "x")], {"x": [1]}).SerializeToString())
        file.truncate(1 << 31)
    with pytest.raises(up.Error, match="limit of 2 GiB"):
        up.Model(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("op", "count", "sizes", "attributes"),
    [
        ("Add", 1, [1 << 17, 1 << 17], {}),
        ("Concat", 34, [1], {"axis": 0}),
        ("Mul", 2000, [1 << 21], {}),
        ("MatMul", 500, [2000, 2000], {}),
    ],
)
def test_constants_beyond_the_budget_are_left_for_the_run(tmp_path, op, count, sizes, attributes):
    nodes = [node("ConstantOfShape", "sizes", "t0")]
    nodes += [node(op, f"t{n} t{n}", f"t{n + 1}", **attributes) for n in range(count)]
    nodes += [node("ReduceSum", f"t{count}", "total", keepdims=0), node("Add", "total x")]
    result = compile_capped(make_model(nodes, {"x": [1]}, weights={"sizes": sizes}), tmp_path)
    assert result.returncode == 0, result.stderr


def test_exhausted_memory_is_an_error(tmp_path):
    weights = {"sizes": [1 << 16, 1 << 16]}
    compile_capped(make_model([node("Expand", "x sizes")], {"x": [1]}, weights=weights), tmp_path)
    np.save(tmp_path / "x.npy", np.float32([1]))
    result = run_cli("run", "m.om", "-i", "x.npy", cwd=tmp_path, preexec_fn=capped)
    assert (result.returncode, "out of memory" in result.stderr) == (1, True), result.stderr
    assert not (tmp_path / "y.npy").exists()


def test_an_image_of_too_many_pixels_is_refused_unread(tmp_path):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0))
    (tmp_path / "big.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT\0"))
    compile_capped(make_model([node("Flatten", "x")], {"x": [1, 3, 2, 2]}), tmp_path)
    result = run_cli("classify", "m.om", "big.png", cwd=tmp_path, preexec_fn=capped)
    assert (result.returncode, "limit of 250000000 pixels" in result.stderr) == (1, True)


def test_a_weight_that_is_scaled_in_more_ways_than_the_budget_holds(open_model):
    nodes = [node("MatMul", "x w", f"p{n}") for n in range(100)]
    nodes += [node("Mul", f"p{n} two", f"q{n}") for n in range(100)]
    nodes.append(node("Sum", " ".join(f"q{n}" for n in range(100))))
    feed = {"x": np.ones((1, 1024), np.float32)}
    weights = {"w": np.eye(1024, dtype=np.float32), "two": np.float32(2)}
    assert (open_model(make_model(nodes, feed, weights=weights)).run(feed)[0] == 200).all()


def test_a_function_that_repeats_a_large_attribute(tmp_path):
    constant = node("Constant", "")
    constant.attribute.add(name="value", ref_attr_name="value", type=onnx.AttributeProto.TENSOR)
    large = onnx.numpy_helper.from_array(np.zeros(1 << 18, np.float32))
    model = make_model([node("f", "", domain="f", value=large)], {"x": [1]})
    model.functions.append(helper.make_function("f", "f", [], ["y"], [constant] * 10_000, []))
    assert "limit of 256 MiB" in compile_capped(model, tmp_path).stderr
