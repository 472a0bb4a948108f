import numpy as np
import onnx
import pytest

import upslope
from support import assert_close, make_model, node, open_onnxruntime


def test_lists_every_unsupported_operator_with_node_and_opset(compile_model):
    nodes = [
        node("StringSplit", "x", "a", name="first"),
        node("Mine", "a", name="second", domain="org.example"),
    ]
    model = make_model(nodes, {"x": [2]})
    model.opset_import.append(onnx.helper.make_opsetid("org.example", 3))
    with pytest.raises(upslope.Error) as caught:
        compile_model(model)
    assert "StringSplit (opset 18) at node 'first'" in str(caught.value)
    assert "org.example.Mine (opset 3) at node 'second'" in str(caught.value)


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ([node("Relu", "x")], 99, "opset 99 is not supported"),
        ([node("Relu", "missing")], 18, "'missing' is not an input"),
        ([node("Add", "x y", "a"), node("Relu", "a")], 18, "cycle"),
        ([node("Relu", "x"), node("Relu", "x")], 18, "'y' is defined twice"),
        ([node("Relu", "x", slope=2.0)], 18, "slope"),
        ([node("Softmax", "x", axis=5, name="n")], 18, r"node 'n' \(Softmax\).*axis 5"),
    ],
)
def test_refuses_bad_graphs(compile_model, nodes, opset, message):
    with pytest.raises(upslope.Error, match=message):
        compile_model(make_model(nodes, {"x": [2]}, opset=opset))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "the file is empty"),
        (make_model([node("Relu", "x")], {"x": [2]}).SerializeToString()[:30], "truncated"),
        (b"\xff\xd8\xff\xe0 picture", "a JPEG image, not an ONNX model"),
        (b"PK\x03\x04 checkpoint", "a zip archive"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_names_what_is_wrong_with_a_file(tmp_path, content, message):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(upslope.Error, match=f"m.onnx: .*{message}"):
        upslope.compile(tmp_path / "m.onnx", tmp_path / "m.om")
    assert not (tmp_path / "m.om").exists()


@pytest.fixture
def external(tmp_path):
    weights = {"w": np.arange(200, dtype=np.float32), "b": np.ones(200, np.float32)}
    model = make_model([node("Mul", "x w", "a"), node("Add", "a b")], {"x": [1]}, weights=weights)
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_reads_external_data(external):
    result = upslope.Model(external).run({"x": np.full(1, 2, np.float32)})[0]
    np.testing.assert_array_equal(result, 2 * np.arange(200) + 1)


def test_refuses_external_data_that_is_short_or_missing(external):
    data = external.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:900])
    with pytest.raises(upslope.Error, match=r"weights\.bin"):
        upslope.Model(external)
    data.unlink()
    with pytest.raises(upslope.Error, match=r"weights\.bin.*no such file"):
        upslope.Model(external)


def test_external_data_stays_in_the_folder_of_the_model(external):
    external.with_name("weights.bin").rename(external.parent.parent / "weights.bin")
    model = onnx.load(external, load_external_data=False)
    for weight in model.graph.initializer:
        weight.external_data[0].value = "../weights.bin"
    external.write_bytes(model.SerializeToString())
    with pytest.raises(upslope.Error, match="folder"):
        upslope.Model(external)


def test_shape_arithmetic_keeps_sizes_open(open_model, rng):
    """What PyTorch writes for x.view(x.size(0), 2, x.size(1) // 2, -1)."""
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "batch"),
        node("Unsqueeze", "batch zeros", "batches"),
        node("Slice", "shape ones twos", "channels"),
        node("Div", "channels twos", "half"),
        node("Concat", "batches twos half rest", "target", axis=0),
        node("Reshape", "x target"),
    ]
    sizes = {"zero": 0, "zeros": [0], "ones": [1], "twos": [2], "rest": [-1]}
    source = make_model(nodes, {"x": ["n", "c", "h", 3]}, weights=sizes)
    model, reference = open_model(source), open_onnxruntime(source)
    for shape in [(1, 2, 1, 3), (3, 8, 5, 3)]:
        feed = {"x": rng.standard_normal(shape, np.float32)}
        assert_close(model.run(feed)[0], reference(feed)[0], 0)


@pytest.mark.parametrize(("op", "opset"), [("ReduceMean", 13), ("Squeeze", 11), ("Clip", 10)])
def test_an_input_of_a_later_opset_is_not_dropped(compile_model, op, opset):
    with pytest.raises(upslope.Error, match="is an input only from opset"):
        compile_model(make_model([node(op, "x more")], {"x": [1, 1]}, ["y"], {"more": [0]}, opset))


def test_a_cast_that_changes_a_size(open_model):
    nodes = [node("Concat", "x five", "sizes", axis=0), node("Cast", "sizes", "some", to=9)]
    nodes += [node("Cast", "some", "ones", to=7), node("ConstantOfShape", "ones")]
    feed = {"x": np.array([3])}
    assert open_model(make_model(nodes, feed, weights={"five": [5]})).run(feed)[0].shape == (1, 1)


def test_uniform_numbers_like_a_tensor(open_model):
    feed = {"x": np.zeros(4000, np.float32)}
    (values,) = open_model(make_model([node("RandomUniformLike", "x", high=4.0)], feed)).run(feed)
    assert values.mean() == pytest.approx(2, abs=0.1)
