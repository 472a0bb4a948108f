"""It runs last, when the cache holds the source of every kernel that the other tests made."""

import shutil
import sys
from pathlib import Path

import pytest

import upslope as up
from acl_support import run_program
from cuda_support import NVRTC, output_of

LAUNCH_ALL = r"""
import pathlib, re
from operator_cases import CASES, inputs_of

for path in pathlib.Path(sys.argv[1]).glob("*.cl"):
    source = path.read_text()
    offsets, values = re.search(r"offsets\[(\d+)\]; i64 values\[(\d+)\]", source).groups()
    buffers = int(offsets) + ("i32* fault" in source)
    up._core._launch_blank("cuda", source, 8 * (int(offsets) + int(values) + 1), buffers)
print(count(sys.argv[2]))

# With real arguments too. A check of the values may fail, since no kernel runs.
for name, case in CASES.items():
    inputs = [up.tensor(array, up.float32, "cuda", requires_grad=True) for array in inputs_of(name)]
    assert "CUDA" not in str(error_of(lambda: case[1](*inputs).sum().backward())), name
"""


def test_every_kernel_launches_on_the_stand_in(kernel_cache, stand_in):
    """For a V100, an H100, and a GPU that no compiler knows."""
    up.ones(3, device="opencl").exp().logsumexp(0)
    runs = [
        stand_in.start_program(LAUNCH_ALL, kernel_cache, target, gpus=gpu, libraries=NVRTC)
        for gpu, target in [(70, "sm_70"), (90, "sm_90"), (990, "compute_121")]
    ]
    sources = {path.read_text() for path in kernel_cache.glob("*.cl")}
    assert [int(output_of(run)) for run in runs] == [len(sources)] * 3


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
