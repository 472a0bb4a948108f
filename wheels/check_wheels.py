"""Installs the wheels of dist/ on glibc 2.28 with GCC 8's C++ library, and tests them there.

python check_wheels.py [ARCH...]

This machine's architecture runs in a root of its own, and aarch64 elsewhere runs under qemu.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from toolchain import (
    CONDA_PLATFORMS,
    HERE,
    ROOT,
    compilers,
    conda_environment,
    libraries,
    old_cxx_library,
    run,
)

PROJECT = HERE.parent
CHECKS = ROOT / "checks"
DEMO = PROJECT / "build/demo"
PHOTO = PROJECT / "examples/coffee.jpg"
ESPRESSO = "967"  # its class in ImageNet
# The last is the newest that conda-forge has.
PYTHONS = {"3.10": "python=3.10", "3.11": "python=3.11", "3.12": "python=3.12", "newest": "python"}
TEST_PACKAGES = ["hypothesis", "ml_dtypes", "onnx", "onnxruntime", "pytest"]
NEOVERSE_N1 = """\
processor : {}
CPU implementer : 0x41
CPU architecture: 8
CPU variant : 0x3
CPU part : 0xd0c
CPU revision : 1

"""
# None of them starts another program, which neither the root nor qemu could.
TESTS = [
    "tests/graph/test_stored_formats.py",
    "tests/ops/test_operators.py",
    "tests/ops/test_reductions.py::test_gradients_at_the_edges",
    "tests/training/test_checkpoints.py::test_the_first_format_opens",
]


def old_system(arch: str) -> Path:
    """A root that has only the libraries that manylinux_2_28 counts on."""
    root = CHECKS / arch / "root"
    shutil.rmtree(root, ignore_errors=True)
    target = f"{arch}-conda-linux-gnu"
    shutil.copytree(compilers() / target / "sysroot/lib64", root / "lib64", symlinks=True)
    unwinder = next((compilers() / "lib/gcc" / target).glob("*/libgcc_s.so.1"))
    for library in (old_cxx_library(arch), unwinder, libraries(arch) / "lib/libz.so.1"):
        shutil.copy(library, root / "lib64")
    (root / "lib").symlink_to("lib64")
    (root / "etc").mkdir()
    (root / "etc/ld.so.cache").touch()  # or qemu would show this machine's
    return root


def launcher(arch: str) -> list[object]:
    """The words that run a program in that root, with its C++ library in place of conda's."""
    root, preload = old_system(arch), "/lib64/libstdc++.so.6"
    if arch != platform.machine():
        # ONNX Runtime, which the tests compare with, crashes on another architecture's file.
        (root / "proc").mkdir()
        cores = (NEOVERSE_N1.format(number) for number in range(os.cpu_count() or 1))
        (root / "proc/cpuinfo").write_text("".join(cores))
        return [f"qemu-{arch}", "-cpu", "neoverse-n1", "-L", root, "-E", f"LD_PRELOAD={preload}"]
    mounts = "--bind", root, "/", "--bind", PROJECT, PROJECT, "--tmpfs", "/tmp"
    return ["bwrap", *mounts, "--dev", "/dev", "--proc", "/proc", "--setenv", "LD_PRELOAD", preload]


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def expect(word: str, *command: object) -> None:
    """Stops unless the command prints the word."""
    output = output_of(*command)
    print(output.rstrip())
    if word not in output:
        sys.exit(f"expected {word!r} from {command[-3:]}")


def check(arch: str, name: str, enter: list[object]) -> None:
    folder = CHECKS / arch / f"python-{name}"
    conda_environment(folder, "--platform", CONDA_PLATFORMS[arch], "--no-pyc", PYTHONS[name], "pip")
    python = [*enter, folder / "bin/python"]
    report = "import platform as p; print(p.python_version(), p.machine(), *p.libc_ver())"
    version, *system = output_of(*python, "-c", report).split()
    print(f"\n== Python {version}", *system, flush=True)
    if system != [arch, "glibc", "2.28"]:
        sys.exit("that is not the system to test on")

    # The root has no network, so this machine's pip fetches what the wheel depends on.
    runs_tests = name == "3.12"
    others = ["numpy", "pillow", "safetensors", *(TEST_PACKAGES if runs_tests else [])]
    tags = [f"--platform=manylinux_2_{minor}_{arch}" for minor in range(17, 29)]
    wanted = f"--python-version={version}", *tags, f"--platform=manylinux2014_{arch}"
    site = next(folder.glob("lib/python3.*/site-packages"))
    pip = "-m", "pip", "install", "--quiet", "--no-compile", "--root-user-action=ignore"
    run(
        sys.executable, *pip, "--upgrade", "--only-binary=:all:", *wanted, "--target", site, *others
    )
    source = "--no-index", "--find-links", PROJECT / "dist", "--only-binary=:all:"
    run(*python, *pip, *source, "--force-reinstall", "--no-deps", "upslope")

    # The command itself, since under qemu Python could not start it.
    upslope, model = [*enter, site / "upslope/bin/upslope"], folder / "resnet50.om"
    shape = "--shape=input:1,3,224,224"
    run(*upslope, "compile", DEMO / "resnet50.onnx", "-o", model, shape)
    labels = "--labels", DEMO / "config.json", "--top", 1
    expect("espresso", *upslope, "classify", model, PHOTO, *labels)
    best = output_of(*python, PROJECT / "examples/acl_classify.py", model, PHOTO).splitlines()[0]
    print("through acl:", best, flush=True)
    if ESPRESSO not in best.split():
        sys.exit("acl did not see an espresso")
    if runs_tests:
        run(*python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS, cwd=PROJECT)


def main(archs: list[str]) -> None:
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    for arch in archs:
        enter = launcher(arch)
        for name in PYTHONS:
            check(arch, name, enter)


if __name__ == "__main__":
    main(sys.argv[1:] or sorted({platform.machine(), "aarch64"}, reverse=True))
