"""Lower precisions against ONNX Runtime's and OpenVINO's: size, error and speed."""

import contextlib
import io
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from skimage import data

import upslope
from harness import alternate, print_table
from model_cases import fix_sizes, save_feeds
from pretrained import Feed, onnx_file
from real_inputs import crops

ROOT = Path(__file__).parents[1]
Entrants = dict[str, tuple[str, Path]]
SENTENCES = (
    "A compiler turns a trained network into a file that loads at once and runs on any processor. "
    "Rain fell all night, and by morning the river had covered the lower fields and the road. "
    "Add the flour slowly, stir until the dough is smooth, and leave it somewhere warm to rise. "
)


class Samples:
    """As ONNX Runtime's calibration reads them."""

    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def compiled(
    source: Path, folder: Path, precision: str, samples: list[Feed] | None = None
) -> tuple[str, Path]:
    with contextlib.redirect_stderr(io.StringIO()):
        upslope.compile(
            source, folder / f"{precision}.om", precision=precision, calibration=samples
        )
    return "upslope", folder / f"{precision}.om"


def quantized_by_onnxruntime(source: Path, folder: Path, samples: list[Feed]) -> Entrants:
    entrants = {}
    prepared = folder / "prepared.onnx"
    quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    for form in (quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator):
        target, unsigned = folder / f"{form}.onnx", quantization.QuantType.QUInt8
        quantization.quantize_static(
            prepared, target, Samples(samples), form, per_channel=True, activation_type=unsigned
        )
        entrants[f"ONNX Runtime int8, {form}"] = "onnxruntime", target
    return entrants


def fixed_resnet(folder: Path) -> tuple[Path, list[Feed], list[Feed]]:
    """The hub's ResNet-50 for one image, with samples to calibrate on and others to test on."""
    subprocess.check_call(
        [sys.executable, ROOT / "examples/resnet50.py", folder], stderr=subprocess.DEVNULL
    )
    source, model = folder / "fixed.onnx", onnx.load(folder / "resnet50.onnx")
    photos: Any = data
    samples = crops(
        [photos.astronaut(), photos.rocket(), photos.stereo_motorcycle()[0], photos.camera()], 8
    )
    tests = crops(
        [photos.coffee(), photos.chelsea(), photos.coins(), photos.immunohistochemistry()], 6
    )
    fix_sizes(model, tests[0])
    onnx.save(model, source)
    return source, samples, tests


def resnet(folder: Path) -> tuple[Entrants, list[Feed]]:
    source, samples, tests = fixed_resnet(folder)
    entrants = {"Upslope fp32": compiled(source, folder, "fp32")}
    entrants |= {f"Upslope {p}": compiled(source, folder, p) for p in ("fp16", "bf16")}
    entrants["Upslope int8"] = compiled(source, folder, "int8", samples)
    entrants |= quantized_by_onnxruntime(source, folder, samples)
    entrants["OpenVINO on that QDQ file"] = "openvino", folder / "QDQ.onnx"
    entrants["Upslope on that QDQ file"] = "upslope", folder / "QDQ.onnx"
    entrants["OpenVINO, its default precision"] = "openvino-default", source
    return entrants, tests


def minilm(folder: Path) -> tuple[Entrants, list[Feed]]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = [(SENTENCES * 4)[start:] for start in range(0, 240, 30)]
    tests = [
        dict(tokenizer(t, max_length=128, truncation=True, return_tensors="np")) for t in texts
    ]
    source, fused = onnx_file("minilm"), folder / "fused.onnx"
    entrants = {
        f"Upslope {p}": compiled(source, folder, p) for p in ("fp32", "bf16", "int8-dynamic")
    }
    optimizer.optimize_model(str(source), "bert", 12, 384).save_model_to_file(str(fused))
    for name, file in (("fused", fused), ("plain", source)):
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(
            file, folder / f"{name}8.onnx", per_channel=True, extra_options=options
        )
        entrants[f"ONNX Runtime dynamic int8, {name}"] = "onnxruntime", folder / f"{name}8.onnx"
    entrants["Upslope on that plain file"] = "upslope", folder / "plain8.onnx"
    entrants["OpenVINO, its default precision"] = "openvino-default", source
    return entrants, tests


def rows_of(entrants: Entrants, folder: Path, thread_counts: list[int]) -> list[list[str]]:
    """The first entrant is fp32."""
    outputs = [folder / f"output{i}.npy" for i in range(len(entrants))]
    times = []
    for threads in thread_counts:
        pairs = zip(entrants.values(), outputs, strict=True)
        commands = [[*entrant, folder / "inputs.npz", threads, out] for entrant, out in pairs]
        times.append([f"{f['run']:.2f}" for f in alternate("model_worker.py", commands, turns=7)])
    exact, rows = np.load(outputs[0]), []
    for index, (name, (_, file)) in enumerate(entrants.items()):
        result = np.load(outputs[index])
        error = np.linalg.norm(result - exact) / np.linalg.norm(exact)
        cosines = (
            (result * exact).sum(-1)
            / np.linalg.norm(result, axis=-1)
            / np.linalg.norm(exact, axis=-1)
        )
        figures = f"{file.stat().st_size / 2**20:.1f}", f"{error:.2%}", f"{cosines.mean():.5f}"
        rows.append([name, *figures, *(column[index] for column in times)])
    return rows


def precision(thread_counts: list[int]) -> None:
    logging.disable(logging.WARNING)
    for title, prepare in (("ResNet-50", resnet), ("MiniLM, 128 tokens", minilm)):
        with tempfile.TemporaryDirectory() as name:
            entrants, tests = prepare(Path(name))
            save_feeds(tests, Path(name))
            rows = rows_of(entrants, Path(name), thread_counts)
        print_table(
            [title, "MiB", "RMS error", "Cosine", *(f"{n} thread(s), ms" for n in thread_counts)],
            rows,
        )
        print()
