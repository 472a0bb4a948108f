import functools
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
