"""Runs programs on a stand-in for NVIDIA's driver (cuda/stand_in), with pip's real NVRTC."""

import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

TESTS = Path(__file__).parent
NVIDIA = Path(sysconfig.get_path("purelib"), "nvidia")
NVRTC = NVIDIA / "cuda_nvrtc" / "lib"

PRELUDE = """
import ctypes, sys
import numpy as np
import upslope as up

driver = ctypes.CDLL("libcuda.so.1")
driver.stand_in_count.restype = ctypes.c_long

def count(name):
    return driver.stand_in_count(name.encode())

def inject(name, status, times=1):
    driver.stand_in_fail(name.encode(), status, times)

def calls(action, *names):
    before = [count(name) for name in names]
    action()
    return [count(name) - old for name, old in zip(names, before)]

def error_of(action):
    try:
        action()
    except up.Error as error:
        return f"{'MemoryError' if isinstance(error, MemoryError) else 'Error'}: {error}"
"""


class StandIn:
    """Builds the driver in `folder`, and cuBLAS in its subfolder `blas`."""

    def __init__(self, folder):
        self.folder, self.blas = folder, folder / "blas"
        self.blas.mkdir()
        self._build("driver.cpp", folder / "libcuda.so.1")
        self._build("cublas.cpp", self.blas / "libcublas.so.12", folder / "libcuda.so.1")
        (self.blas / "libcublasLt.so.12").symlink_to("libcublas.so.12")

    @staticmethod
    def _build(source, library, *linked):
        flags = "-std=c++20", "-O1", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"
        include = f"-I{NVIDIA}/cuda_runtime/include"
        source = TESTS / "cuda" / "stand_in" / source
        subprocess.check_call(["c++", *flags, include, source, *linked, "-o", library])

    def start(self, *command, gpus="90", libraries=None, **variables):
        """`libraries` replaces the search for NVRTC and cuBLAS. "" keeps the usual one."""
        libraries = f"{NVRTC}:{self.blas}" if libraries is None else libraries
        settings = {
            "LD_LIBRARY_PATH": self.folder,
            "PYTHONPATH": os.pathsep.join([str(TESTS), str(TESTS.parent / "benchmarks")]),
            "STAND_IN_GPUS": gpus,
            "UPSLOPE_CUDA_PATH": libraries,
            "XDG_CACHE_HOME": self.folder / "cache",
            **variables,
        }
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        command = [sys.executable, *map(str, command)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=environment, text=True, **pipes)

    def start_program(self, program, *arguments, **options):
        return self.start("-c", PRELUDE + textwrap.dedent(program), *arguments, **options)

    def run(self, program, *arguments, stderr="", **options):
        """Returns what the program printed."""
        return output_of(self.start_program(program, *arguments, **options), stderr)


def output_of(process, stderr=""):
    """The process must succeed, and the stand-in must have had no complaint."""
    output, errors = process.communicate(timeout=900)
    assert (process.returncode, errors) == (0, stderr), errors
    return output.strip()
