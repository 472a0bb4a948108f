"""Runs each application on ONNX Runtime and on Upslope, and compares: python driver.py [NAME...]

`make applications` sets up the environment that they run in, which has no ONNX Runtime.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
FOLDER = BUILD / "applications"
FILES, RECORDINGS, RESULTS = FOLDER / "files", FOLDER / "recordings", FOLDER / "results"
PYTHON = FOLDER / "venv" / "bin" / "python"
REAL = {"PYTHONPATH": str(FOLDER / "reference")}
# No telemetry, and ultralytics must not install ONNX Runtime by itself.
SETTINGS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": str(FOLDER),
    "YOLO_OFFLINE": "true",
}
Arrays = Mapping[str, NDArray[Any]]


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """Relative to the largest value. Texts, labels, integers and shapes must be equal."""
    if np.array_equal(actual, expected):
        return 0
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return np.inf
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def spectrum_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """How far the mean levels of 32 bands differ, in decibels. Lengths may differ by a tenth."""

    def levels(audio: NDArray[Any]) -> Any:
        frames = np.lib.stride_tricks.sliding_window_view(audio.ravel(), 1024)[::256]
        power = np.abs(np.fft.rfft(frames * np.hanning(1024))[:, :512]) ** 2
        return 10 * np.log10(power.reshape(-1, 32, 16).mean(axis=2) + 1e-6).mean(axis=0)

    if expected.dtype.kind != "f":  # a list of sizes
        return 0 if np.allclose(actual, expected, rtol=0.1) else np.inf
    if not np.isclose(actual.size, expected.size, rtol=0.1):
        return np.inf
    return float(np.abs(levels(actual) - levels(expected)).mean())


@dataclass
class Application:
    program: str
    files: Sequence[str]  # prepare.py's, in order
    arguments: Sequence[str] = ()
    tolerance: float = 1e-4
    error: Callable[[NDArray[Any], NDArray[Any]], float] = relative_error

    def check(self, actual: Arrays, expected: Arrays) -> float:
        """The largest error. Raises ValueError if it is over the tolerance."""
        errors = {key: self.error(actual[key], expected[key]) for key in expected}
        for key, error in errors.items():
            if not error <= self.tolerance:
                raise ValueError(f"{key}: the error is {error:.1e}, over {self.tolerance:g}")
        return max(errors.values())


SPEECH = "samples", "voice", "speech"
APPLICATIONS = {
    # ONNX Runtime's scores are 1.8e-4 from those computed in float64.
    "magika": Application("use_magika.py", ["samples"], tolerance=5e-4),
    "fastembed": Application("use_fastembed.py", ["samples", "minilm"]),
    "rapidocr": Application("use_rapidocr.py", ["samples"]),
    "silero-vad": Application("use_silero_vad.py", SPEECH),
    # ONNX Runtime's own optimisations move this waveform by 4e-4.
    "piper": Application("use_piper.py", ["samples", "voice"], tolerance=1e-3),
    "faster-whisper": Application("use_faster_whisper.py", SPEECH),
    "ultralytics": Application("use_ultralytics.py", ["samples", "yolo"]),
    "t5": Application("use_optimum_t5.py", ["samples", "t5"]),
    "t5-io-binding": Application("use_optimum_t5.py", ["samples", "t5"], ["--io-binding"]),
    "whisper": Application("use_optimum_whisper.py", [*SPEECH, "whisper"]),
    "whisper-io-binding": Application(
        "use_optimum_whisper.py", [*SPEECH, "whisper"], ["--io-binding"]
    ),
    # Dynamic quantisation amplifies rounding errors. With one layer norm's weights moved by an ulp,
    # ONNX Runtime gives another waveform, up to 3% longer, whose spectrum differs by up to 0.6 dB.
    "kokoro": Application(
        "use_kokoro.py", ["samples", "kokoro"], tolerance=1, error=spectrum_error
    ),
}


def python(arguments: Sequence[object], environment: Mapping[str, str]) -> None:
    """Runs the applications' Python. They are talkative, so their output shows only on failure."""
    finished = subprocess.run(
        [PYTHON, *map(str, arguments)],
        cwd=FILES,
        env={**os.environ, **SETTINGS, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if finished.returncode:
        print(finished.stdout, file=sys.stderr)
        raise ChildProcessError(f"Python exited with status {finished.returncode}")


def prepare(name: str) -> None:
    if not (FILES / name).exists():
        partial = FILES / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        python([HERE / "prepare.py", name, partial], REAL)
        partial.rename(FILES / name)


def run_reference(name: str) -> Path:
    """ONNX Runtime's results, kept until the program or the packages change. Records the feeds."""
    application, results = APPLICATIONS[name], RESULTS / f"{name}.onnxruntime.npz"
    program = HERE / application.program
    for files in application.files:
        prepare(files)
    changed = max(path.stat().st_mtime for path in (program, FOLDER / "installed"))
    if not results.exists() or results.stat().st_mtime < changed:
        RESULTS.mkdir(exist_ok=True)
        for stale in RECORDINGS.glob(f"{name}-*"):
            shutil.rmtree(stale)
        recorder = [HERE / "record.py", RECORDINGS / name]
        python([*recorder, program, results, *application.arguments], REAL)
    return results


def run_upslope(name: str) -> Path:
    application, results = APPLICATIONS[name], RESULTS / f"{name}.upslope.npz"
    command = [HERE / application.program, results, *application.arguments]
    results.unlink(missing_ok=True)
    # An empty compile cache, or the models might be an earlier build's.
    with tempfile.TemporaryDirectory() as cache:
        environment = {"PYTHONPATH": str(BUILD / "package"), "XDG_CACHE_HOME": cache}
        python(["-m", "upslope.onnxruntime", *command], environment)
    return results


def main(names: list[str]) -> None:
    if unknown := set(names) - set(APPLICATIONS):
        sys.exit(
            f"no application is named {', '.join(unknown)}; there are: {', '.join(APPLICATIONS)}"
        )
    if any((FOLDER / "venv").glob("lib/*/site-packages/onnxruntime")):
        sys.exit(f"ONNX Runtime is installed in {FOLDER / 'venv'}; remove it")
    failed = []
    for name in names or APPLICATIONS:
        try:
            expected = np.load(run_reference(name))
            error = APPLICATIONS[name].check(np.load(run_upslope(name)), expected)
            print(f"{name:20}ok: the largest error is {error:.1e}", flush=True)
        except (ChildProcessError, ValueError) as failure:
            print(f"{name:20}FAILED: {failure}", flush=True)
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}; the results are in {RESULTS}")


if __name__ == "__main__":
    main(sys.argv[1:])
