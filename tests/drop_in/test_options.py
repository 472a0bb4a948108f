"""Session options and providers. A test that takes `engine` runs on ONNX Runtime too."""

import gc
import json
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import upslope
import upslope.onnxruntime as ort
from support import make_model, node
from upslope import _core
from upslope.onnxruntime import _providers
from upslope.onnxruntime.capi.onnxruntime_pybind11_state import EPFail, Fail

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
FEED = {"x": np.ones((1, 2), "f4")}


@pytest.fixture(params=[ort, onnxruntime], ids=["upslope", "onnxruntime"])
def engine(request):
    return request.param


@pytest.fixture
def model():
    weights = {"w": np.eye(2, dtype="f4")}
    model = make_model([node("MatMul", "x w", name="product")], {"x": ["n", 2]}, weights=weights)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


def options_with(engine, **settings):
    options = engine.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    return options


def save_with_external_data(model, path):
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)


def result_of(session):
    return session.run(None, FEED)[0].tolist()


@pytest.mark.parametrize(("by", "key"), [("name", "n"), ("denotation", "DATA_BATCH")])
def test_a_free_dimension_override(engine, model, by, key):
    options = engine.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{by}")(key, 3)
    options.add_free_dimension_override_by_name("unused", 5)
    session = engine.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, 2]
    with pytest.raises(engine.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, FEED)


def test_add_initializer(engine, model):
    options = engine.SessionOptions()
    value = engine.OrtValue.ortvalue_from_numpy(np.full((2, 2), 3, "f4"))
    options.add_initializer("w", value)
    options.add_initializer("another model's", value)
    assert result_of(engine.InferenceSession(model.SerializeToString(), options)) == [[6, 6]]
    assert result_of(engine.InferenceSession(model.SerializeToString())) == [[1, 1]]


def test_external_data_for_a_model_in_bytes(engine, model, tmp_path):
    save_with_external_data(model, tmp_path / "m.onnx")
    content = (tmp_path / "m.onnx").read_bytes()
    options = engine.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    assert result_of(engine.InferenceSession(content, options)) == [[1, 1]]

    (tmp_path / "data").unlink()
    options = engine.SessionOptions()
    value = engine.OrtValue.ortvalue_from_numpy(np.full((2, 2), 3, "f4"))
    options.add_external_initializers(["w"], [value])
    assert result_of(engine.InferenceSession(content, options)) == [[6, 6]]


def test_config_entries(engine):
    options, run_options = engine.SessionOptions(), engine.RunOptions()
    options.add_session_config_entry("a", "1")
    run_options.add_run_config_entry("a", "2")
    for get, value in (
        (options.get_session_config_entry, "1"),
        (run_options.get_run_config_entry, "2"),
    ):
        assert get("a") == value
        with pytest.raises(RuntimeError, match="absent"):
            get("absent")


def test_a_profile(engine, model, tmp_path):
    assert engine.InferenceSession(model.SerializeToString()).end_profiling() == ""
    options = options_with(engine, enable_profiling=True, profile_file_prefix=f"{tmp_path}/p")
    start = time.time_ns()
    session = engine.InferenceSession(model.SerializeToString(), options)
    assert result_of(session) == result_of(session)
    path = session.end_profiling()
    assert path.startswith(f"{tmp_path}/p_")
    assert start <= session.get_profiling_start_time_ns() <= time.time_ns()
    assert session.end_profiling() == ""

    events = json.loads(Path(path).read_text())
    runs = [event for event in events if event["name"] == "model_run"]
    layers = [event for event in events if event["name"] == "product_kernel_time"]
    assert len(runs) == 2
    for run, layer in zip(runs, layers, strict=True):
        assert (layer["cat"], layer["ph"], layer["args"]["provider"]) == ("Node", "X", CPU)
        assert layer["args"]["op_name"]
        assert run["ts"] <= layer["ts"] <= run["ts"] + run["dur"] + 1


def test_a_profile_that_is_never_ended_is_written_with_the_sessions_end(model, tmp_path):
    options = options_with(ort, enable_profiling=True, profile_file_prefix=f"{tmp_path}/p")
    result_of(ort.InferenceSession(model.SerializeToString(), options))
    gc.collect()
    assert "model_run" in next(tmp_path.glob("p_*.json")).read_text()
    options.profile_file_prefix = f"{tmp_path}/absent/p"
    with pytest.raises(upslope.Error, match=r"profile_file_prefix.*absent"):
        ort.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("extra", [None, "external data", "overrides"])
def test_either_engine_loads_the_saved_model(engine, model, extra, tmp_path):
    (tmp_path / "out").mkdir()
    saved = str(tmp_path / "out/saved.onnx")
    options = options_with(ort, optimized_model_filepath=saved)
    (save_with_external_data if extra == "external data" else onnx.save)(model, tmp_path / "m.onnx")
    if extra == "overrides":
        options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
        options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.full((2, 2), 3, "f4")))
    first = ort.InferenceSession(tmp_path / "m.onnx", options)
    second = engine.InferenceSession(saved)
    assert result_of(second) == result_of(first)
    assert second.get_inputs()[0].shape == first.get_inputs()[0].shape


@pytest.mark.skipif(CUDA in ort.get_available_providers(), reason="this machine has a GPU")
def test_a_provider_that_is_absent_gives_way_to_the_cpu(engine, model):
    with pytest.warns(UserWarning, match=CUDA):
        session = engine.InferenceSession(
            model.SerializeToString(), None, [(CUDA, {"device_id": 0})]
        )
    assert session.get_providers() == [CPU]
    session.disable_fallback()
    session.set_providers([CPU], [{"arena": 1}])
    assert session.get_provider_options() == {CPU: {}}
    assert result_of(session) == [[1, 1]]
    assert {CPU, CUDA} <= set(engine.get_all_providers())
    assert engine.get_device() == "CPU"


@pytest.mark.filterwarnings("ignore:the session runs on the CPU")
def test_malformed_providers_raise_only_without_fallback(engine, model):
    arguments = model.SerializeToString(), None, [CPU], [{}, {}]
    assert engine.InferenceSession(*arguments).get_providers() == [CPU]
    with pytest.raises(ValueError, match="provider_options"):
        engine.InferenceSession(*arguments, enable_fallback=False)


@pytest.fixture
def gpu(monkeypatch):
    """Pretends that there is one `cuda` device. Returns the devices that models were opened on."""
    devices, open_session = [], _core._open_session

    def open_on_cpu(source, device, *rest):
        devices.append(device)
        if device not in ("cpu", "cuda:0"):
            raise upslope.Error(f"there is no device {device!r}")
        model = open_session(source, "cpu", *rest)
        model.is_on_gpu = device != "cpu"
        return model

    monkeypatch.setattr(_providers, "has_gpu", lambda: True)
    monkeypatch.setattr(_core, "_open_session", open_on_cpu)
    return devices


def test_the_first_provider_chooses_the_device(gpu, model):
    assert (ort.get_available_providers(), ort.get_device()) == ([CUDA, CPU], "GPU")
    session = ort.InferenceSession(model.SerializeToString(), providers=[CUDA])
    assert session.get_provider_options() == {CUDA: {"device_id": "0"}, CPU: {}}
    session.set_providers([CUDA, CPU])
    session.set_providers([CPU, CUDA])
    assert gpu == ["cuda:0", "cpu"]


def test_a_gpu_that_cannot_open_the_model(gpu, model):
    arguments = model.SerializeToString(), None, [CUDA], [{"device_id": 1}]
    with pytest.warns(UserWarning, match="cuda:1"):
        assert ort.InferenceSession(*arguments).get_providers() == [CPU]
    with pytest.raises(EPFail, match="cuda:1"):
        ort.InferenceSession(*arguments, enable_fallback=False)


def test_a_gpu_that_fails_in_a_run(gpu, model, monkeypatch):
    def run_unless_on_gpu(model, *rest, run=_core._run):
        if model.is_on_gpu:
            raise upslope.Error("the GPU is lost")
        return run(model, *rest)

    monkeypatch.setattr(_core, "_run", run_unless_on_gpu)
    session = ort.InferenceSession(model.SerializeToString(), providers=[CUDA])
    session.disable_fallback()
    with pytest.raises(Fail, match="lost"):
        result_of(session)
    session.enable_fallback()
    with pytest.warns(UserWarning, match="lost"):
        assert result_of(session) == [[1, 1]]
    assert session.get_providers() == [CPU]


def test_ort_files_are_neither_written_nor_read(tmp_path):
    model = make_model([node("Neg", "x")], {"x": [2]}).SerializeToString()
    ours, theirs = ort.SessionOptions(), onnxruntime.SessionOptions()
    ours.optimized_model_filepath = theirs.optimized_model_filepath = str(tmp_path / "m.ort")
    with pytest.warns(UserWarning, match="is not written"):
        ort.InferenceSession(model, ours)
    assert not any(tmp_path.iterdir())
    onnxruntime.InferenceSession(model, theirs)
    with pytest.raises(upslope.Error, match=r"an \.ort file"):
        ort.InferenceSession(tmp_path / "m.ort")
