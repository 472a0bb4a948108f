"""A program's own `import onnxruntime` gets Upslope."""

import os
import signal
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors

import upslope
import upslope.onnxruntime as ort
from support import run_python

SWITCH = ["-m", "upslope.onnxruntime"]
REPORT = """\
import atexit, pickle, sys

def work():
    raise ValueError("the program's own")

print(sys.argv, sys.path[0], __name__, globals().get("__file__"), __package__, sorted(globals()))
atexit.register(lambda: print(pickle.loads(pickle.dumps(work)) is work))
if "exit" in sys.argv:
    sys.exit(7)
if "fail" in sys.argv:
    work()
"""


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "app/main.py -m --help",
        "app/main.py exit",
        "app/main.py fail",
        "link.py",
        "broken.py",
        "app fail",
        "app.zip",
        "-m app.main fail",
        "-mapp",
        "-m absent",
        "-c print(__import__('sys').argv) a",
    ],
)
def test_a_program_runs_as_under_plain_python(words, tmp_path):
    (tmp_path / "app").mkdir()
    for name in "main.py", "__main__.py":
        (tmp_path / "app" / name).write_text(REPORT)
    (tmp_path / "link.py").symlink_to("app/main.py")
    (tmp_path / "broken.py").write_text("x = (")
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("__main__.py", REPORT)
    assert python(*SWITCH, *words.split(), cwd=tmp_path) == python(*words.split(), cwd=tmp_path)


def test_an_interrupt_ends_the_process_by_its_signal():
    assert python(*SWITCH, "-c", "raise KeyboardInterrupt")[0] == -signal.SIGINT


@pytest.mark.parametrize(
    ("words", "message"), [("", "usage"), ("-m", "usage"), ("-u a.py", "usage"), ("a.py", "a.py")]
)
def test_wrong_usage(words, message, tmp_path):
    code, _, errors = python(*SWITCH, *words.split(), cwd=tmp_path)
    assert code == 2
    assert message in errors


CHECKS = """
import importlib, importlib.metadata, importlib.util, sys

assert importlib.util.find_spec("onnxruntime.transformers.io_binding_helper").origin
assert importlib.util.find_spec("onnxruntime.training") is None
for inner in "", ".capi._pybind_state", ".capi.onnxruntime_inference_collection", ".quantization":
    module = importlib.import_module("onnxruntime" + inner)
    assert module is sys.modules["upslope.onnxruntime" + inner]
    assert module.__spec__.name == "upslope.onnxruntime" + inner

import onnxruntime
from onnxruntime.capi._pybind_state import Fail, SessionOptions, get_available_providers
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession, OrtValue

assert InferenceSession is onnxruntime.InferenceSession
assert Fail is onnxruntime.capi.onnxruntime_pybind11_state.Fail
assert importlib.util.find_spec("onnxruntime")
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert "Upslope" in importlib.metadata.metadata("ONNXRuntime")["Summary"]
assert "onnxruntime" in importlib.metadata.packages_distributions()["onnxruntime"]
assert tuple(map(int, onnxruntime.__version__.split("."))) >= (1, 24, 2)
importlib.metadata.entry_points()
"""


@pytest.fixture
def bare_environment(tmp_path):
    """For `python -S`: Upslope and what it needs, with no ONNX Runtime."""
    for package in np, safetensors:
        folder = Path(package.__path__[0])
        for each in folder.parent.glob(f"{folder.name}*"):
            (tmp_path / each.name).symlink_to(each)
    return os.environ | {"PYTHONPATH": f"{tmp_path}:{Path(upslope.__path__[0]).parent}"}


@pytest.mark.parametrize(
    "start",
    [
        pytest.param("ort.install(); ort.install()", id="install"),
        pytest.param("sys.modules['onnxruntime'] = ort", id="sys.modules"),
    ],
)
def test_imports_and_checks_without_the_real_one(start, bare_environment):
    program = f"import sys, upslope.onnxruntime as ort; {start}{CHECKS}"
    assert python("-S", "-c", program, env=bare_environment) == (0, "", "")


def test_imports_and_checks_beside_the_real_one():
    assert python(*SWITCH, "-c", CHECKS) == (0, "", "")


def test_an_import_alone_switches_nothing_and_a_late_install_is_refused():
    import importlib.metadata

    import onnxruntime

    assert "Upslope" not in importlib.metadata.metadata("onnxruntime")["Summary"]
    with pytest.raises(upslope.Error, match="imported already"):
        ort.install()
    assert sys.modules["onnxruntime"] is onnxruntime is not ort


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_get_upslope_too(method, tmp_path):
    program = f"""
        import multiprocessing, onnxruntime

        def name():
            return onnxruntime.__name__

        if __name__ == "__main__":
            multiprocessing.set_forkserver_preload(["onnxruntime"])
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(pool.apply_async(name).get(100))
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(program))
    assert python(*SWITCH, tmp_path / "main.py") == (0, "upslope.onnxruntime\n", "")


def test_the_tools_can_be_imported_but_not_used():
    run_python("""
        import pytest, upslope.onnxruntime
        upslope.onnxruntime.install()
        from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic
        from onnxruntime.quantization.quant_utils import QuantType as same
        from onnxruntime.quantization.registry import QDQRegistry
        from onnxruntime.transformers.optimizer import optimize_model

        class Reader(CalibrationDataReader): ...

        assert same is QuantType and QuantType.QUInt8.value == 1 and not QDQRegistry.keys()
        for tool in quantize_dynamic, optimize_model:
            with pytest.raises(upslope.Error, match=f"no onnxruntime.*{tool.__name__}"):
                tool("m.onnx")
        with pytest.raises(ImportError, match="no onnxruntime.transformers.convert_generation"):
            import onnxruntime.transformers.convert_generation
        with pytest.raises(ImportError, match="onnxruntime.training"):
            import onnxruntime.training
    """)


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda: ort.SessionOptions().register_custom_ops_library("a.so"), "register_custom_ops"),
        (lambda: ort.RunOptions().add_active_adapter(None), "add_active_adapter"),
        (lambda: ort.get_ep_devices(), "get_ep_devices"),
        (lambda: ort.LoraAdapter(), "LoraAdapter"),
        (lambda: ort.SparseTensor.sparse_coo_from_numpy(), "SparseTensor"),
    ],
)
def test_what_is_missing_is_refused_by_name(use, name):
    with pytest.raises(upslope.Error, match=f"has no .*{name}"):
        use()


def test_a_probe_for_what_is_missing_says_no():
    assert not hasattr(ort, "get_ep_devices")
    assert not hasattr(ort.SessionOptions(), "set_provider_selection_policy")
