"""The limits of OpenCL devices, which PoCL's settings and a preloaded library lower."""

import os
import subprocess

import pytest

from support import run_cli, run_python


@pytest.fixture(autouse=True)
def only_pocl(device):
    if "pthread" not in run_cli("devices").stdout or device != "opencl:0":
        pytest.skip("the device is not PoCL's")


def test_a_block_over_the_largest_allocation_is_named():
    program = """
        import upslope as up
        up.empty(256 << 20, dtype=up.uint8, device="opencl")
        try:
            up.empty(257 << 20, dtype=up.uint8, device="opencl")
        except MemoryError as error:
            print(error)
        """
    output = run_python(program, env=os.environ | {"POCL_MEMORY_LIMIT": "1"})
    assert f"whose largest block is {256 << 20}" in output


def test_a_device_with_small_groups_says_so():
    listing = run_cli("devices", env=os.environ | {"POCL_MAX_WORK_GROUP_SIZE": "128"}).stdout
    assert "cannot be used: its work groups have at most 128 threads" in listing


def test_a_kernel_that_does_not_fit_a_group_runs_on_the_cpu(tmp_path):
    (tmp_path / "small.c").write_text("""
        int clGetKernelWorkGroupInfo(void* kernel, void* device, unsigned key, long n, long* to) {
          *to = 64;
          return 0;
        }
        int clEnqueueNDRangeKernel() { return -54; /* CL_INVALID_WORK_GROUP_SIZE */ }
        """)
    subprocess.check_call(["cc", "-shared", "-fPIC", "small.c", "-o", "small.so"], cwd=tmp_path)
    program = "import upslope as up; print(up.tensor([1.0, 2.0], device='opencl').sum().item())"
    assert run_python(program, env=os.environ | {"LD_PRELOAD": tmp_path / "small.so"}) == "3.0\n"
