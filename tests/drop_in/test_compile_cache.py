"""The cache of compiled models."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import upslope
import upslope.onnxruntime as ort
from support import assert_close, make_model, node, run_python

X = np.ones((1, 256), np.float32)


def scaler(factor):
    """Its weights take a little over 256 KiB."""
    weights = {"w": np.eye(256, dtype=np.float32) * factor}
    return make_model([node("MatMul", "x w")], {"x": ["n", 256]}, weights=weights)


def factor_of(model, options=None):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(source, options).run(None, {"x": X})[0][0, 0]


def test_a_second_start_maps_the_entry(cache, compile_model, tmp_path):
    assert factor_of(scaler(2)) == 2
    (entry,) = cache.iterdir()
    assert cache.stat().st_mode & 0o077 == 0
    compile_model(scaler(7)).replace(entry)
    onnx.save(scaler(2), tmp_path / "same content.onnx")
    assert factor_of(tmp_path / "same content.onnx") == 7


@pytest.mark.parametrize("is_external", [False, True])
def test_the_key_is_the_content(is_external, cache, tmp_path):
    for factor in 2, 3, 2:
        (tmp_path / "data").unlink(missing_ok=True)
        path = tmp_path / "m.onnx"
        onnx.save(scaler(factor), path, save_as_external_data=is_external, location="data")
        for file in path, tmp_path / "data":
            if file.exists():
                os.utime(file, (1, 1))
        assert factor_of(path) == factor


def test_the_key_has_the_options(cache):
    fixed, replaced = ort.SessionOptions(), ort.SessionOptions()
    fixed.add_free_dimension_override_by_name("n", 1)
    replaced.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.eye(256, dtype=np.float32)))
    assert [factor_of(scaler(2), options) for options in (None, fixed, replaced)] == [2, 2, 1]
    assert len(list(cache.iterdir())) == 3


def test_variants_are_cached(cache):
    source = make_model([node("Concat", "a b", axis=0)], {"a": ["n"], "b": ["n"]})
    inodes = []
    for sizes in (2, 3), (5, 1):
        a, b = (np.arange(size, dtype=np.float32) for size in sizes)
        session = ort.InferenceSession(source.SerializeToString())
        assert_close(session.run(None, {"a": a, "b": b})[0], np.concatenate([a, b]), 0)
        inodes.append({entry.stat().st_ino for entry in cache.iterdir()})
    assert len(inodes[0]) == 2
    assert inodes[0] == inodes[1]


def test_a_variant_with_no_inputs_has_its_own_entry():
    source = make_model([node("OptionalHasElement", "x")], {"x": [2]})
    source.graph.input[0].type.CopyFrom(
        onnx.helper.make_optional_type_proto(source.graph.input[0].type)
    )
    for _ in range(2):
        session = ort.InferenceSession(source.SerializeToString())
        assert [session.run(None, feed)[0] for feed in ({"x": X[0, :2]}, {})] == [True, False]


@pytest.mark.parametrize("length", [0, 100, -1])
def test_a_damaged_entry_is_replaced(length, cache):
    factor_of(scaler(2))
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:length] + (b"\1" if length < 0 else b""))
    assert factor_of(scaler(2)) == 2
    assert entry.read_bytes() == whole


def test_the_bound_drops_what_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setenv("UPSLOPE_CACHE_MB", "1")
    entries = []
    for factor in range(1, 4):
        factor_of(scaler(factor))
        entries += set(cache.iterdir()) - set(entries)
        os.utime(entries[-1], (factor, factor))
    factor_of(scaler(1))
    factor_of(scaler(4))
    assert [entry.exists() for entry in entries] == [True, False, True]
    assert sum(entry.stat().st_size for entry in cache.iterdir()) <= 1 << 20


def test_it_can_be_turned_off(cache, monkeypatch):
    monkeypatch.setenv("UPSLOPE_CACHE_MB", "0")
    assert factor_of(scaler(2)) == 2
    assert not cache.exists()
    monkeypatch.setenv("UPSLOPE_CACHE_MB", "off")
    with pytest.raises(upslope.Error, match="UPSLOPE_CACHE_MB is 'off'"):
        factor_of(scaler(2))


def test_a_cache_that_cannot_be_written_is_no_error(cache):
    cache.parent.write_text("a file in the folder's place")
    assert factor_of(scaler(2)) == 2


def test_processes_share_it(cache, monkeypatch, tmp_path):
    monkeypatch.setenv("UPSLOPE_CACHE_MB", "1")
    for factor in range(5):
        onnx.save(scaler(factor), tmp_path / f"{factor}.onnx")
    program = """
        import sys, numpy as np, upslope.onnxruntime as ort
        for factor in list(range(5)) * 6:
            session = ort.InferenceSession(f"{sys.argv[1]}/{factor}.onnx")
            assert session.run(None, {"x": np.ones((1, 256), "f4")})[0].max() == factor
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: run_python(program, tmp_path), range(3)))
    assert {entry.suffix for entry in cache.iterdir()} == {".om"}
