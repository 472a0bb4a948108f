"""Models that need more than one graph: their ranks depend on their inputs, or their names lie."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

import acl
import upslope
from acl_support import Client
from frontends.test_control_flow import branch, loop
from support import assert_close, assert_matches_onnxruntime, make_model, node, run_cli
from upslope import onnx_backend

RNG = np.random.default_rng(0)
SMALL = {
    "last": [-1],
    "one": [1],
    "zero": np.float32(0),
    "three": 3,
    "yes": True,
}
WEIGHTS = SMALL | {
    "w4": RNG.standard_normal((4, 600), np.float32),
    "w5": RNG.standard_normal((5, 600), np.float32),
}


def randn(*shape):
    return RNG.standard_normal(shape, np.float32)


def squeeze_last(x, y):
    """What PyTorch exports for x.squeeze(-1)."""
    return [
        node("Shape", x, f"{y}_size", start=-1),
        node("Equal", f"{y}_size one", f"{y}_is_one"),
        branch(
            f"{y}_is_one",
            y,
            [node("Squeeze", f"{x} last", f"{y}_a")],
            [node("Identity", x, f"{y}_b")],
        ),
    ]


IS_POSITIVE = [node("ReduceSum", "x", "total", keepdims=0), node("Greater", "total zero", "c")]
SHAPES = [(2, 4, 1), (2, 4, 3), (1, 4, 1), (3, 4, 1), (1, 4, 2), (2, 4, 3)]
GRAPHS = {
    "squeeze": squeeze_last("x", "y"),
    "squeeze with no axes": [node("Squeeze", "x", "s"), node("Softmax", "s")],
    "a hundred squeezes of one size": [
        *(each for i in range(100) for each in squeeze_last("x", f"s{i}")),
        node("Sum", " ".join(f"s{i}" for i in range(100))),
    ],
    "a rank that depends on data": [
        *IS_POSITIVE,
        branch("c", "y", [node("Neg", "x", "p")], [node("Neg", "total", "q")]),
    ],
    "a size that is read from data": [
        node("ReduceMax", "x last", "largest"),
        node("Relu", "largest", "kept"),
        node("NonZero", "kept", "at"),
        *squeeze_last("at", "y"),
    ],
    "a squeeze in one branch": [
        *IS_POSITIVE,
        branch("c", "y", squeeze_last("x", "p"), [node("Neg", "x", "q")]),
    ],
    "a squeeze in a loop": [
        loop(
            "three yes x",
            "y",
            [
                *squeeze_last("x", "s"),
                node("ReduceSum", "s", "t"),
                node("Shape", "t", "rank"),
                node("ReduceSum", "rank", "r"),
                node("CastLike", "r x", "f"),
                node("Add", "v f", "next"),
            ],
            "on next",
            "v",
        )
    ],
}


def model_of(nodes):
    return make_model(nodes, {"x": ["n", 4, "t"]}, weights=SMALL)


@pytest.fixture(params=["open_model", "open_onnx"])
def open_either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def open_onnx(tmp_path):
    def open_onnx(source, **options):
        onnx.save(source, tmp_path / "m.onnx", **options)
        return upslope.Model(tmp_path / "m.onnx")

    return open_onnx


@pytest.mark.parametrize("name", GRAPHS)
def test_ranks_follow_the_inputs(name, open_either):
    source = model_of(GRAPHS[name])
    feeds = [{"x": randn(*shape) + shift} for shape in SHAPES for shift in (-1.3, 2)]
    assert_matches_onnxruntime(source, open_either(source), feeds)


@pytest.mark.parametrize("works_with", [1, 5])
def test_only_one_rank_fits_what_follows(works_with, open_either):
    weights = "w4" if works_with == 1 else "w5"
    nodes = [*squeeze_last("x", "s"), node("MatMul", f"s {weights}")]
    nodes.append(node("Transpose", "y", "z", perm=[1, 0] if works_with == 1 else [2, 0, 1]))
    model = open_either(make_model(nodes, {"x": ["n", 4, "t"]}, ["y", "z"], WEIGHTS))
    x = randn(2, 4, works_with)
    for _ in range(2):
        assert_close(model.run({"x": x})[0], x.squeeze() @ WEIGHTS[weights])
        with pytest.raises(upslope.Error):
            model.run({"x": randn(2, 4, 6 - works_with)})


@pytest.mark.parametrize("width", [4, 5])
def test_a_branch_that_the_sizes_rule_out(width, open_either):
    nodes = [branch("c", "y", [node("MatMul", "x w4", "p")], [node("MatMul", "x w5", "q")])]
    model = open_either(make_model(nodes, {"x": [1, width], "c": np.array(True)}, weights=WEIGHTS))
    x = randn(1, width)
    for _ in range(2):
        assert_close(model.run({"x": x, "c": np.array(width == 4)})[0], x @ WEIGHTS[f"w{width}"])
        with pytest.raises(upslope.Error, match="cannot multiply"):
            model.run({"x": x, "c": np.array(width != 4)})


def test_a_rank_may_not_change_between_iterations(open_either):
    body = [
        node("Less", "i one", "is_first"),
        branch("is_first", "s", [node("Neg", "x", "p")], [node("Neg", "zero", "q")]),
        node("Add", "v s", "next"),
    ]
    source = make_model(
        [loop("three yes x", "y", body, "on next", "v")], {"x": [2]}, weights=WEIGHTS
    )
    with pytest.raises(upslope.Error, match="changes during the run"):
        open_either(source).run({"x": randn(2)})


def test_variants_share_their_weights_in_a_file(compile_model):
    nodes = [node("Squeeze", "x", "s"), node("MatMul", "s w")]
    source = make_model(nodes, {"x": ["a", "b", "c", 300]}, weights={"w": randn(300, 512)})
    assert compile_model(source).stat().st_size < 1.1 * source.ByteSize()


def test_too_many_variants_for_a_file(compile_model, open_onnx):
    source = make_model([node("Squeeze", "x")], {"x": list("abcdefgh")})
    with pytest.raises(upslope.Error, match="limit of 64 ways"):
        compile_model(source)
    x = randn(1, 2, 1, 1, 3, 1, 1, 2)
    assert_close(open_onnx(source).run({"x": x})[0], x.squeeze(), 0)


def test_atc_keeps_the_first_choices_that_work(atc):
    nodes = [*squeeze_last("x", "s"), node("Transpose", "s", perm=[2, 0, 1])]
    source = make_model(nodes, {"x": [2, 4, "t"]}, weights=WEIGHTS)
    result = atc(source, "--input_shape=x:2,4,2~9", "--input_fp16_nodes=x")
    assert result.returncode == 0, result.stderr
    x = randn(2, 4, 3).astype(np.float16)
    assert_close(upslope.Model(result.output).run({"x": x})[0], x.transpose(2, 0, 1), 0)


def test_a_size_name_is_only_a_hint(open_onnx):
    nodes = [node("Concat", "a b", "y", axis=1), node("Shape", "b", "z")]
    source = make_model(nodes, {"a": ["n", "n"], "b": ["n", "n"]}, ["y", "z"])
    model = open_onnx(source)
    sizes = [(2, 2, 2), (2, 3, 4), (3, 3, 0), (1, 5, 5), (2, 2, 2), (4, 1, 2)]
    feeds = [{"a": randn(n, i), "b": randn(n, j)} for n, i, j in sizes]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_matches_onnxruntime(source, model, feeds), range(4)))
    with pytest.raises(upslope.Error, match="cannot join"):
        model.run({"a": randn(2, 3), "b": randn(3, 3)})


def test_names_that_the_operators_contradict(open_either):
    nodes = [node("Concat", "past new", "all", axis=0), node("Gemm", "mask all")]
    source = make_model(nodes, {"past": ["n", 3], "new": [1, 3], "mask": [1, "n"]})
    feed = {"past": randn(4, 3), "new": randn(1, 3), "mask": randn(1, 5)}
    assert_matches_onnxruntime(source, open_either(source), [feed])


@pytest.mark.parametrize("declared", [None, []])
def test_inputs_with_no_rank(declared, open_onnx):
    source = make_model([node("Mul", "x x")], {"x": declared})
    feeds = [{"x": randn(*shape)} for shape in ((), (1,), (2, 3), (5, 1), (0,), ())]
    assert_matches_onnxruntime(source, open_onnx(source), feeds)


def test_a_size_that_must_be_a_number(open_onnx, compile_model):
    source = make_model([node("Reshape", "x shape")], {"x": [12]})
    source.graph.input.append(helper.make_tensor_value_info("shape", onnx.TensorProto.INT64, ["r"]))
    feeds = [{"x": randn(12), "shape": np.array(shape)} for shape in ([3, 4], [2, -1, 2], [4, 3])]
    assert_matches_onnxruntime(source, open_onnx(source), feeds)
    with pytest.raises(upslope.Error, match="'r' is not known"):
        compile_model(source)


def test_a_fed_initializer(open_onnx):
    source = make_model([node("MatMul", "x w4")], {"x": [1, 4], "w4": [4, 600]}, weights=WEIGHTS)
    model, x = open_onnx(source), randn(1, 4)
    assert [each.name for each in model.inputs] == ["x"]
    feeds = [{"x": x}, {"x": x, "w4": randn(4, 600)}, {"x": x}, {"x": x, "w4": randn(4, 600)}]
    assert_matches_onnxruntime(source, model, feeds)
    with pytest.raises(upslope.Error, match=r"input 'w4' has shape \[4, 2\]"):
        model.run({"x": x, "w4": randn(4, 2)})


@pytest.mark.parametrize("change", ["replace", "overwrite", "overwrite its data"])
def test_a_large_file_changes_while_it_is_open(change, open_onnx, tmp_path):
    w = randn(1100, 1000)
    source = make_model([node("Mul", "x w")], {"x": []}, weights={"w": w})
    is_external = change == "overwrite its data"
    model = open_onnx(source, save_as_external_data=is_external, location="data")
    if change == "replace":
        (tmp_path / "m.onnx").unlink()
    with (tmp_path / ("data" if is_external else "m.onnx")).open(
        "ab" if is_external else "wb"
    ) as f:
        f.write(b"other")
    feed = {"x": np.full(1, 2, np.float32)}
    if change == "replace":
        assert_close(model.run(feed)[0], 2 * w, 0)
    else:
        with pytest.raises(upslope.Error, match="has changed since it was opened"):
            model.run(feed)


def test_an_early_wrong_guess_among_many(open_onnx):
    others = [f"z{i}" for i in range(12)]
    nodes = [node("Squeeze", "x", "s"), *(node("Squeeze", z, f"{z}_out") for z in others)]
    nodes.append(node("Concat", "s last_two", axis=0))
    inputs = {"x": ["b", 2], **{z: [f"{z}_size"] for z in others}}
    source = make_model(nodes, inputs, ["y", *(f"{z}_out" for z in others)], {"last_two": randn(2)})
    feed = {"x": randn(1, 2), **{z: randn(1 + i % 2) for i, z in enumerate(others)}}
    assert_matches_onnxruntime(source, open_onnx(source), [feed])


def test_missing_data_in_a_branch_is_an_error(tmp_path):
    then = [
        node("Constant", "", "w", value=onnx.numpy_helper.from_array(randn(600))),
        node("Add", "x w", "p"),
    ]
    nodes = [branch("c", "y", then, [node("Neg", "x", "q")])]
    source = make_model(nodes, {"x": [600], "c": np.array(True)})
    onnx.save(
        source,
        tmp_path / "m.onnx",
        save_as_external_data=True,
        location="data",
        convert_attribute=True,
    )
    (tmp_path / "data").unlink()
    with pytest.raises(upslope.Error, match="no such file"):
        upslope.compile(tmp_path / "m.onnx", tmp_path / "m.om")


def test_commands_find_the_variant(compile_model, tmp_path):
    nodes = [node("Squeeze", "x", "s"), node("SplitToSequence", "s", keepdims=0)]
    source = make_model(nodes, {"x": ["n", 3]})
    path = compile_model(source)
    x = randn(1, 3)
    np.save(tmp_path / "x.npy", x)
    feed = ["--input", f"x={tmp_path}/x.npy"]
    for command in (
        ["run", path, *feed, "--output-dir", tmp_path],
        ["compare", path, path, *feed],
        ["inspect", path, "--shape", "x:1,3"],
        ["bench", path, "--shape", "x:1,3", "--runs", "1", "--profile"],
    ):
        result = run_cli(*command)
        assert result.returncode == 0, result.stderr
    assert [np.load(tmp_path / f"y[{i}].npy") for i in range(3)] == list(x[0])


@pytest.mark.parametrize("is_high", [True, False])
def test_a_branch_that_is_ruled_out_under_ascendcl(is_high, compile_model, context):
    nodes = [branch("c", "y", [node("MatMul", "x w4", "p")], [node("MatMul", "x w5", "q")])]
    source = make_model(nodes, {"x": [1, 4], "c": np.array(True)}, weights=WEIGHTS)
    client, x = Client(compile_model(source)), randn(1, 4)
    client.feed(x, np.array([is_high]))
    assert (client.execute() == 0) == is_high
    if is_high:
        assert_close(client.result(), x @ WEIGHTS["w4"])
    else:
        assert "cannot multiply" in acl.get_recent_err_msg()
    client.close()


def test_the_backend_keeps_the_type_of_an_undeclared_output():
    source = make_model([node("Shape", "x")], {"x": None})
    (shape,) = onnx_backend.run_model(source, [randn(2, 3)])
    assert (shape.dtype, shape.tolist()) == (np.int64, [2, 3])
