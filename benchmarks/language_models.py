"""SmolLM2 in the files that each engine reads, and a text to run it on. All are kept in build/."""

import functools
import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import constants, hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import upslope

FOLDER = Path(__file__).parents[1] / "build" / "language"
MODELS = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    """Has `write` make a missing file or folder, in a scratch folder of its own."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            write(Path(scratch, path.name))
            Path(scratch, path.name).rename(path)
    return path


def _run_quietly(command: list[str | Path], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}{' '.join(map(str, command))} has failed")


def config_of(name: str) -> dict[str, Any]:
    return dict(json.loads(Path(hf_hub_download(MODELS[name], "config.json")).read_text()))


def builder_file(name: str, precision: str, last_position: bool = False) -> Path:
    """What onnxruntime-genai's model builder makes for the CPU, in "fp32" or "int4"."""

    def write(folder: Path) -> None:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        source = ["-m", MODELS[name], "-c", constants.HF_HUB_CACHE]
        target = ["-o", str(folder), "-p", precision, "-e", "cpu"]
        options = ["--extra_options", "hf_token=false", f"prune_lm_head={last_position}"]
        command = ["env", "ORT_DISABLE_TELEMETRY=1", *builder, *source, *target, *options]
        _run_quietly(command, folder.parent)

    variant = f"{precision}-last-position" if last_position else precision
    return cached(FOLDER / name / variant, write) / "model.onnx"


def gguf_file(name: str) -> Path:
    def write(path: Path) -> None:
        script = Path(__file__).with_name("write_gguf.py")
        _run_quietly([sys.executable, script, MODELS[name], path], path.parent)

    return cached(FOLDER / name / "q4_0.gguf", write)


def compiled(source: Path, folder: Path, precision: str = "fp32") -> Path:
    """Never cached, since the compiler is part of what is measured."""
    target = folder / f"{source.parent.name}-as-{precision}.om"
    upslope.compile(source, target, precision=precision)
    return target


def file_bytes(model: Path) -> int:
    """With an ONNX file's external data."""
    return sum(path.stat().st_size for path in model.parent.glob(f"{model.name}*"))


def _write_text(path: Path) -> None:
    """The Devil's Dictionary (Ambrose Bierce, 1911, public domain), from Debian's dict-devil.

    The package is only unpacked, since to install it would start a dictionary server.
    """
    _run_quietly(["apt-get", "download", "dict-devil"], path.parent)
    _run_quietly(["dpkg-deb", "--extract", *path.parent.glob("*.deb"), "."], path.parent)
    packed = (path.parent / "usr/share/dictd/devil.dict.dz").read_bytes()
    _, book = gzip.decompress(packed).decode().split("PREFACE", 1)
    paragraphs = (" ".join(paragraph.split()) for paragraph in book.split("\n\n"))
    path.write_text("\n\n".join(filter(None, paragraphs)))


def book() -> str:
    return cached(FOLDER / "devils-dictionary.txt", _write_text).read_text()


@functools.cache
def text_tokens(name: str) -> NDArray[np.int64]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODELS[name], "tokenizer.json"))
    return np.array(tokenizer.encode(book()).ids, np.int64)
