"""It runs last, when the cache holds the source of every kernel that the other tests made."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import upslope as up
from acl_support import run_program
from upslope import _core


@pytest.mark.parametrize("architecture", [75, 90])
def test_every_kernel_compiles_for_cuda(architecture, device, kernel_cache):
    up.ones(3, device=device).exp().logsumexp(0)
    try:
        _core._compile_for_cuda("", architecture)
    except up.Error as error:
        pytest.skip(str(error))
    sources = [path.read_text() for path in kernel_cache.glob("*.cl")]
    with ThreadPoolExecutor(up.get_num_threads()) as pool:
        assert (
            min(pool.map(lambda source: _core._compile_for_cuda(source, architecture), sources)) > 0
        )


@pytest.mark.skipif(shutil.which("oclgrind") is None, reason="Oclgrind is not installed")
def test_reductions_have_no_races_or_wild_accesses(tmp_path):
    assert "Oclgrind" in run_program("oclgrind", sys.executable, "-m", "upslope", "devices").stdout
    tests = Path(__file__).with_name("test_reductions.py")
    checks = "--data-races", "--uniform-writes", "--log", tmp_path / "findings"
    command = (
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--confcutdir",
        tests.parent,
        tests,
        "-k",
        "opencl",
    )
    result = run_program("oclgrind", *checks, *command, UPSLOPE_REQUIRED_DEVICES="opencl")
    assert result.returncode == 0, result.stdout
    assert (tmp_path / "findings").read_text() == ""  # it exits with 0 whatever it finds


def test_a_damaged_cache_is_mended(device, tmp_path):
    code = f"import upslope as up; print(up.ones(2, device='{device}').neg().tolist())"
    for _ in range(2):
        assert (
            run_program(sys.executable, "-c", code, XDG_CACHE_HOME=tmp_path).stdout
            == "[-1.0, -1.0]\n"
        )
        (binary,) = tmp_path.glob("upslope/kernels/*.bin")
        assert binary.stat().st_size > 100
        binary.write_bytes(binary.read_bytes()[:100])


def test_no_driver(tmp_path):
    result = run_program(
        sys.executable, "-m", "upslope", "run", "m.om", "--device=opencl", OCL_ICD_VENDORS=tmp_path
    )
    assert result.returncode == 1
    assert "install" in result.stderr
