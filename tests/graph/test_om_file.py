import onnx
import pytest

import upslope
from stored_models import FOLDER, branches, causal, layers, sequences
from support import make_model, node, run_python

STORED = FOLDER / "layers.om"


def test_compiling_twice_gives_the_same_bytes(compile_model):
    assert compile_model(layers()).read_bytes() == compile_model(layers()).read_bytes()


def formulas():
    """Products, sums, a minimum and a broadcast of named sizes."""
    nodes = [
        node("Flatten", "x", "rows", axis=2),
        node("Concat", "x z", "joined", axis=0),
        node("Add", "x z", "sum"),
        node("Shape", "z", "ends"),
        node("Slice", "x starts ends", "cut"),
        node("Flatten", "cut", axis=0),
    ]
    inputs = {"x": ["n", "h", 4], "z": ["w", "h", 4]}
    return make_model(nodes, inputs, ["rows", "joined", "sum", "y"], {"starts": [0, 1, 0]})


BUILD_ALL = """
    import sys
    from pathlib import Path
    import upslope as up

    folder, order = Path(sys.argv[1]), int(sys.argv[2])
    output = folder / sys.argv[2]
    output.mkdir()
    # The first use of these names, in one order or the other.
    axes = dict(enumerate(["n", "h", "w", "?1", "?2", "?3"][::order]))
    x = up.ones(2, 3, 4, 5, 6, 7)
    up.export(lambda x: -x, x, folder / "first.om", dynamic_axes={"x": axes})
    for source in sorted(folder.glob("*.onnx"))[::order]:
        up.compile(source, output / f"{source.stem}.om")
    for name in ["traced.om", "traced.onnx"][::order]:
        up.export(
            lambda x: up.cat([x.reshape(-1), x.sum(0).reshape(-1)]),
            up.ones(2, 3, 4),
            output / name,
            dynamic_axes={"x": {0: "n", 1: "h", 2: "w"}},
        )
    """


def test_the_bytes_do_not_depend_on_what_the_process_did_before(tmp_path):
    for source in (formulas, layers, sequences, causal, branches):
        onnx.save(source(), tmp_path / f"{source.__name__}.onnx")
    files = []
    for order in ("1", "-1"):
        run_python(BUILD_ALL, tmp_path, order)
        files.append({path.name: path.read_bytes() for path in (tmp_path / order).iterdir()})
    assert len(files[0]) == 7
    assert [name for name in files[0] if files[0][name] != files[1][name]] == []


def refusal_of(content, path):
    path.write_bytes(content)
    with pytest.raises(upslope.Error) as caught:
        upslope.Model(path)
    return str(caught.value)


def test_a_change_to_any_byte_is_caught(tmp_path):
    content = STORED.read_bytes()
    for position in range(8, len(content), 7):
        changed = content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :]
        assert "damaged" in refusal_of(changed, tmp_path / "m.om")


def test_a_cut_anywhere_is_caught(tmp_path):
    content = STORED.read_bytes()
    for length in [3, 63, 64, 500, len(content) - 1]:
        assert "truncated" in refusal_of(content[:length], tmp_path / "m.om")
    assert "empty" in refusal_of(b"", tmp_path / "m.om")


def test_huaweis_format_is_named(tmp_path):
    message = refusal_of(b"IMOD" + bytes(252), tmp_path / "m.om")
    assert "Huawei" in message
    assert "compile the original model" in message
