"""Builds the source distribution, and from it the manylinux_2_28 wheels, into dist/.

python build_wheels.py [ARCH...]
"""

import importlib.metadata
import platform
import re
import shutil
import sys
import tarfile
from pathlib import Path

from toolchain import (
    CONDA_PLATFORMS,
    HERE,
    ROOT,
    cmake_environment,
    conda_environment,
    libraries,
    notices,
    run,
)

DIST = HERE.parent / "dist"
GLIBC_MINOR = 28
# A module for another architecture cannot run here, so it takes the stubs that `make` wrote.
STUBS = HERE.parent / "build/package/upslope"
# The last one builds for the stable ABI, and so serves every later Python.
PYTHONS = ["3.10", "3.11", "3.12"]


def unpack_source_distribution() -> Path:
    """Building from it proves that it is whole."""
    staging = ROOT / "sdist"
    shutil.rmtree(staging, ignore_errors=True)
    run(sys.executable, "-m", "build", "--sdist", "--outdir", staging, HERE.parent)
    (archive,) = staging.iterdir()
    DIST.mkdir(exist_ok=True)
    shutil.copy(archive, DIST)
    with tarfile.open(archive) as files:
        files.extractall(staging, filter="data")
    source = (staging / archive.name.removesuffix(".tar.gz")).rename(staging / "upslope")
    (source / "LICENSE.bundled").write_text(notices())
    return source


def build_tools() -> Path:
    """One copy for all Pythons, so that none of them has the core compiled again."""
    folder = ROOT / "tools"
    shutil.rmtree(folder, ignore_errors=True)
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--target", folder
    run(*pip, "build", "scikit-build-core", "exceptiongroup", "tomli", "typing_extensions")
    # Of onnx, only its schema is read.
    pinned = [f"{name}=={importlib.metadata.version(name)}" for name in ("nanobind", "onnx")]
    run(*pip, "--no-deps", *pinned)
    return folder


def build_wheel(source: Path, tools: Path, arch: str, version: str) -> Path:
    """Runs this machine's Python of that version, whose headers serve both architectures."""
    python = conda_environment(ROOT / f"python{version}", f"python={version}") / "bin/python"
    tag = version.replace(".", "")
    output = ROOT / arch / "wheel"
    shutil.rmtree(output, ignore_errors=True)
    settings = {
        "build-dir": ROOT / arch / "build",
        "wheel.py-api": f"cp{tag}" if version == PYTHONS[-1] else "",
        "cmake.define.FLATC": shutil.which("flatc"),
        "cmake.define.PROTOC": "/usr/bin/protoc",
        "cmake.define.UPSLOPE_STUBS": "" if arch == platform.machine() else STUBS,
    }
    suffix = "abi3" if version == PYTHONS[-1] else f"cpython-{tag}-{arch}-linux-gnu"
    run(
        *(python, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"),
        *(f"-C{name}={value}" for name, value in settings.items()),
        *("--outdir", output, source),
        PYTHONPATH=tools,
        SETUPTOOLS_EXT_SUFFIX=f".{suffix}.so",
        _PYTHON_HOST_PLATFORM=f"linux-{arch}",
        **cmake_environment(arch),
    )
    return next(output.iterdir())


def bundle_libraries(wheel: Path, arch: str) -> None:
    """auditwheel takes no wanted tag for another architecture, so it is asked which one fits."""
    folder, found = wheel.parent / "repaired", libraries(arch) / "lib"
    run(
        "auditwheel", "repair", "--only-plat", "-w", folder, wheel, AUDITWHEEL_LD_LIBRARY_PATH=found
    )
    (repaired,) = folder.iterdir()
    if min(map(int, re.findall(r"manylinux_2_(\d+)", repaired.name))) > GLIBC_MINOR:
        sys.exit(f"{repaired.name} needs newer libraries than glibc 2.{GLIBC_MINOR} came with")
    tag = f"--platform-tag=manylinux_2_{GLIBC_MINOR}_{arch}"
    run(sys.executable, "-m", "wheel", "tags", "--remove", tag, repaired)
    shutil.copy(next(folder.iterdir()), DIST)


def main(archs: list[str]) -> None:
    source, tools = unpack_source_distribution(), build_tools()
    for arch in archs:
        libraries(arch)
        # The unpacked files all have one date, so only ccache can tell which of them changed.
        shutil.rmtree(ROOT / arch / "build", ignore_errors=True)
        for version in PYTHONS:
            bundle_libraries(build_wheel(source, tools, arch, version), arch)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CONDA_PLATFORMS))
