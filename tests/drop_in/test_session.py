import functools
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import upslope
import upslope.onnxruntime as ort
from support import make_model, node
from upslope import onnx_backend
from write_operator_table import PAGE, page_text

X = np.float32([[1, -2, 3]])


@pytest.fixture
def source():
    model = make_model(
        [node("Relu", "x"), node("NonZero", "y", "at")], {"x": ["batch size", None]}, []
    )
    model.graph.output.append(onnx.helper.make_tensor_value_info("y", 1, ["batch size", None]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("at", 7, [2, "found"]))
    model.producer_name, model.model_version, model.doc_string = "tests", 3, "A model."
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    return model


@pytest.mark.parametrize("form", ["path", "bytes", "compiled"])
def test_a_session_answers_as_onnxruntimes_does(form, source, tmp_path, compile_model):
    onnx.save(source, tmp_path / "m.onnx")
    given = {
        "path": str(tmp_path / "m.onnx"),
        "bytes": source.SerializeToString(),
        "compiled": compile_model(source),
    }[form]

    def answers(module, model):
        options = module.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = module.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        meta = session.get_modelmeta()
        return (
            [
                (each.name, each.type, each.shape)
                for each in session.get_inputs() + session.get_outputs()
            ],
            [
                meta.producer_name,
                meta.graph_name,
                meta.version,
                meta.description,
                meta.custom_metadata_map,
            ],
            [each.tolist() for each in session.run(None, {"x": X})],
            [each.tolist() for each in session.run(["at"], {"x": X.tolist()})],
        )

    assert answers(ort, given) == answers(onnxruntime, source.SerializeToString())


def test_a_wrong_output_name(source):
    with pytest.raises(upslope.Error, match=r"'z'.*'at'"):
        ort.InferenceSession(source.SerializeToString()).run(["z"], {"x": X})


def serialized(*nodes):
    return make_model(nodes, {"x": ["n"]}, weights={"s": [1, 2]}).SerializeToString()


RESHAPE, PAIR = serialized(node("Reshape", "x s")), np.float32([1, 2])
FAULTS = {
    "no file": ("absent.onnx", None, {}),
    "no model": (b"junk", None, {}),
    "cut short": (RESHAPE[:40], None, {}),
    "empty": (b"", None, {}),
    "unknown operator": (serialized(node("Unheard", "x")), None, {}),
    "unknown tensor": (serialized(node("Neg", "q")), None, {}),
    "missing input": (RESHAPE, None, {}),
    "misspelt input": (RESHAPE, None, {"q": PAIR}),
    "extra input": (RESHAPE, None, {"x": PAIR, "q": PAIR}),
    "wrong type": (RESHAPE, None, {"x": PAIR.astype("f8")}),
    "wrong rank": (RESHAPE, None, {"x": PAIR[None]}),
    "unknown output": (RESHAPE, ["q"], {"x": PAIR}),
    "failing operator": (RESHAPE, None, {"x": X[0]}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_has_onnxruntimes_class(fault):
    model, names, feed = FAULTS[fault]
    with pytest.raises(upslope.Error) as ours:
        ort.InferenceSession(model).run(names, feed)
    with pytest.raises(Exception) as theirs:  # noqa: PT011
        onnxruntime.InferenceSession(model).run(names, feed)
    classes = ort.capi.onnxruntime_pybind11_state
    assert isinstance(ours.value, getattr(classes, theirs.type.__name__, theirs.type))
    assert type(pickle.loads(pickle.dumps(ours.value))) is ours.type


def test_a_ragged_list_is_refused_by_name():
    with pytest.raises(ValueError, match="input 'x'"):
        ort.InferenceSession(RESHAPE).run(None, {"x": [[1], [2, 3]]})


def test_a_changed_shape_does_not_change_the_session():
    session = ort.InferenceSession(RESHAPE)
    session.get_inputs()[0].shape[0] = 1
    assert session.get_inputs()[0].shape == ["n"]


def test_the_private_attributes_that_applications_read(tmp_path):
    (tmp_path / "m.onnx").write_bytes(RESHAPE)

    def answers(module, model):
        session = module.InferenceSession(model, disabled_optimizers=["ConstantFolding"])
        names = "_model_path", "_model_bytes", "_providers", "_provider_options"
        return [getattr(session, name) for name in names], session._inputs_meta[0].name

    for model in RESHAPE, tmp_path / "m.onnx":
        assert answers(ort, model) == answers(onnxruntime, model)


@pytest.mark.parametrize("is_path", [True, False])
def test_a_session_can_be_pickled(is_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(RESHAPE)
    session = ort.InferenceSession("m.onnx" if is_path else RESHAPE)
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(session)).run(None, {"x": PAIR})[0].tolist() == [[1, 2]]


def test_a_subclass_may_use_any_attribute():
    class Detector(ort.InferenceSession):
        def __init__(self, model):
            super().__init__(model)
            self._model = self._options = self.model = None

    assert Detector(RESHAPE).run(None, {"x": PAIR})[0].shape == (1, 2)


def test_run_async_reports_outputs_and_errors():
    def answers(module):
        options, reports = module.SessionOptions(), queue.Queue()
        options.intra_op_num_threads, options.log_severity_level = 2, 4
        session = module.InferenceSession(RESHAPE, options)

        def report(outputs, tag, error):
            reports.put(([y.tolist() for y in outputs], tag, bool(error)))

        with pytest.raises(ValueError, match="missing"):
            session.run_async(None, {}, report, None)
        for tag, x in enumerate([PAIR, X[0]]):
            session.run_async(["y"], {"x": x}, report, tag)
            yield reports.get(timeout=20)

    assert list(answers(ort)) == list(answers(onnxruntime))


def test_an_error_in_a_callback_is_shown(monkeypatch):
    shown = queue.Queue()
    monkeypatch.setattr("sys.excepthook", lambda kind, *_: shown.put(kind))
    ort.InferenceSession(RESHAPE).run_async(None, {"x": PAIR}, lambda *_: 1 / 0, None)
    assert shown.get(timeout=20) is ZeroDivisionError


def test_terminate_refuses_runs_until_it_is_cleared(source):
    session, options = ort.InferenceSession(source.SerializeToString()), ort.RunOptions()
    assert options.terminate is False
    options.terminate = True
    with pytest.raises(upslope.Error, match="terminate"):
        session.run(None, {"x": X}, options)
    options.terminate = False
    assert session.run(["y"], {"x": X}, options)[0].tolist() == [[1, 0, 3]]


@pytest.mark.parametrize("is_on_main_thread", [True, False])
def test_terminate_stops_a_run_that_is_under_way(is_on_main_thread):
    body = make_model([node("Neg", "a", "b")], dict.fromkeys("ica"), "cb").graph
    loop = node("Loop", "count go x", body=body)
    endless = make_model([loop], {"x": X}, weights={"count": 2**62, "go": True})
    session, options = ort.InferenceSession(endless.SerializeToString()), ort.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    run = functools.partial(session.run, None, {"x": X}, options)
    with ThreadPoolExecutor(1) as pool, pytest.raises(upslope.Error, match="terminate"):
        run() if is_on_main_thread else pool.submit(run).result()


def test_the_backend(source):
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA")
    assert onnx_backend.prepare(source).run([X])[1].tolist() == [[0, 0], [0, 2]]
    np.testing.assert_array_equal(onnx_backend.run_node(node("Neg", "x"), [X])[0], -X)


def test_the_manuals_operator_table_is_current():
    assert PAGE.read_text() == page_text(), "run scripts/write_operator_table.py"


def test_an_output_that_is_listed_twice():
    source = make_model([node("Neg", "x"), node("Exp", "x", "z")], {"x": [1]}, ["y", "y", "z"])
    session = ort.InferenceSession(source.SerializeToString())
    assert session.run(None, {"x": np.zeros(1, np.float32)}) == [0, 0, 1]
