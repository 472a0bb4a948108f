import pytest

import upslope
from stored_models import FOLDER, layers

STORED = FOLDER / "layers.om"


def test_compiling_twice_gives_the_same_bytes(compile_model):
    assert compile_model(layers()).read_bytes() == compile_model(layers()).read_bytes()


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
