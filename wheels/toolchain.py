"""Sets up the compilers and libraries that build a wheel for glibc 2.28, under build/wheels."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent / "build" / "wheels"
CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}

# GCC 8's C++ library is the one that systems with glibc 2.28 have.
OLD_CXX_LIBRARY = {"x86_64": "libstdcxx-ng=8.5", "aarch64": "libstdcxx-devel_linux-aarch64=8.5"}
CODECS = ["libjpeg-turbo", "libpng", "libwebp-base", "libzlib", "zlib"]
# Debian's releases are the ones that the tests run with.
SOURCE_PACKAGES = ["fmtlib", "highway", "libexif", "libyuv", "minizip", "protobuf", "xxhash"]
# These are only headers, so this machine's serve any architecture.
HEADERS = {
    "libclblast-dev": "clblast_c.h",
    "libcli11-dev": "CLI",
    "libflatbuffers-dev": "flatbuffers",
    "libstb-dev": "stb",
    "nlohmann-json3-dev": "nlohmann",
    "opencl-c-headers": "CL",
}


def run(*command: object, cwd: Path | None = None, **variables: object) -> None:
    """Runs a command with more environment variables, and stops if it fails."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    subprocess.run([str(word) for word in command], check=True, cwd=cwd, env=environment)


@contextmanager
def making(folder: Path) -> Iterator[Path]:
    """Marks a folder as finished once the block ends, so that a failed step is taken again."""
    shutil.rmtree(folder, ignore_errors=True)
    yield folder
    (folder / ".finished").touch()


def is_made(folder: Path) -> bool:
    return (folder / ".finished").exists()


def conda_create(folder: Path, *arguments: str) -> None:
    if shutil.which("micromamba") is None:
        sys.exit("The wheels' compilers come from conda-forge: install micromamba first.")
    channel = "--override-channels", "--channel", "conda-forge"
    run("micromamba", "create", "--quiet", "--yes", "--prefix", folder, *channel, *arguments)


def conda_environment(folder: Path, *arguments: str) -> Path:
    if not is_made(folder):
        with making(folder):
            conda_create(folder, *arguments)
    return folder


def compilers() -> Path:
    """GCC 14 and glibc 2.28, for both architectures."""
    packages = [
        package
        for platform in CONDA_PLATFORMS.values()
        for package in (f"gxx_impl_{platform}=14.3", f"sysroot_{platform}=2.28")
    ]
    folder = ROOT / "compilers"
    if not is_made(folder):
        with making(folder):
            conda_create(folder, *packages)
            # They would record their own folder in all that they link.
            for specs in folder.glob("lib/gcc/*/*/specs"):
                text = specs.read_text().replace(f"-rpath {folder}/lib", "")
                specs.unlink()  # it may be a hard link into micromamba's cache
                specs.write_text(text)
    return folder


def old_cxx_library(arch: str) -> Path:
    folder = conda_environment(ROOT / arch / "gcc8", "--no-deps", OLD_CXX_LIBRARY[arch])
    return next(folder.rglob("libstdc++.so.6"))


def source_packages() -> Path:
    """Asks apt for them through lists of its own, so that the machine's stay as they are."""
    folder = ROOT / "sources"
    if is_made(folder):
        return folder
    with making(folder):
        lists = folder / "apt"
        (lists / "partial").mkdir(parents=True)
        (lists / "parts").mkdir()
        for file in [*Path("/etc/apt").glob("*.list"), *Path("/etc/apt/sources.list.d").glob("*")]:
            text = re.sub(r"^(Types: )?deb(?=\s)", r"\1deb-src", file.read_text(), flags=re.M)
            (lists / "parts" / file.name).write_text(text)
        settings = {"Etc::SourceList": "/dev/null", "Etc::SourceParts": lists / "parts"}
        settings |= {"State::Lists": lists, "Cache": lists}
        apt = ["apt-get", "-qq", *(f"-oDir::{name}={value}" for name, value in settings.items())]
        run(*apt, "update")
        run(*apt, "source", *SOURCE_PACKAGES, cwd=folder)
    return folder


def write_cxx_runtime(arch: str) -> None:
    """Programs then share the system's C++ library, and carry only what GCC 8's lacks."""
    archive = next((compilers() / "lib/gcc" / f"{arch}-conda-linux-gnu").glob("*/libstdc++.a"))
    streams = ROOT / arch / "prefix/lib/libstreams.a"
    folder = ROOT / arch / "cxx_runtime"
    folder.mkdir(exist_ok=True)
    script = f'GROUP("{old_cxx_library(arch)}" "{streams}" "{archive}" -lgcc)\n'
    (folder / "libstdc++.so").write_text(script)


def cmake_environment(arch: str) -> dict[str, Any]:
    return {
        "CMAKE_TOOLCHAIN_FILE": HERE / "toolchain.cmake",
        "WHEEL_ARCH": arch,
        "WHEEL_ROOT": ROOT,
    }


def libraries(arch: str) -> Path:
    """The prefix that holds every library of apt-packages.txt, for that architecture."""
    prefix = ROOT / arch / "prefix"
    if is_made(prefix):
        return prefix
    compilers()
    build = ROOT / arch / "libraries"
    shutil.rmtree(ROOT / arch, ignore_errors=True)
    with making(prefix):
        conda_create(prefix, "--no-deps", "--platform", CONDA_PLATFORMS[arch], *CODECS)
        for name in HEADERS.values():
            (prefix / "include" / name).symlink_to(Path("/usr/include", name))
        options = f"-DSOURCES={source_packages()}", f"-DCMAKE_INSTALL_PREFIX={prefix}"
        folders = "-S", HERE / "libraries", "-B", build
        run("cmake", "-GNinja", *folders, *options, **cmake_environment(arch))
        run("cmake", "--build", build)
        run("cmake", "--install", build, CMAKE_INSTALL_MESSAGE="NEVER")
        write_cxx_runtime(arch)
    return prefix


def notices() -> str:
    """The licences of the libraries that a wheel holds, as Debian records them."""
    sources = source_packages()
    files = {name: next(sources.glob(f"{name}-*/debian/copyright")) for name in SOURCE_PACKAGES}
    for name in [*HEADERS, "libjpeg-dev", "libpng-dev", "libwebp-dev"]:
        files[name] = Path("/usr/share/doc", name, "copyright")
    files["LGPL-2.1"] = Path("/usr/share/common-licenses/LGPL-2.1")
    return "".join(f"=== {name} ===\n\n{file.read_text()}\n" for name, file in files.items())
