"""Files from ONNX Runtime's quantizer, against their fp32 originals and against ONNX Runtime."""

import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import version_converter
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from bench_precision import Samples
from harness import alternate, print_table
from model_cases import TUNED, Case, drawn, fix_sizes, save_feeds
from onnx_networks import NETWORKS
from pretrained import Feed

Quantizer = Callable[[Path, Path, Feed], None]


def static(source: Path, target: Path, feed: Feed, **options: object) -> None:
    quantization.quantize_static(source, target, Samples([feed]), **options)


def dynamic(source: Path, target: Path, _: Feed, **options: object) -> None:
    quantization.quantize_dynamic(source, target, **options)


QUANTIZERS: dict[str, Quantizer] = {
    "QDQ, int8": static,
    "QDQ, uint8, by channel": partial(static, activation_type=QuantType.QUInt8, per_channel=True),
    "QDQ, uint8 weights": partial(
        static, activation_type=QuantType.QUInt8, weight_type=QuantType.QUInt8
    ),
    # The QLinear forms of the other operators are ONNX Runtime's own.
    "QLinearConv": partial(
        static,
        quant_format=QuantFormat.QOperator,
        activation_type=QuantType.QUInt8,
        op_types_to_quantize=["Conv"],
    ),
    "dynamic, int8": partial(dynamic, weight_type=QuantType.QInt8),
    "dynamic, uint8": partial(dynamic, weight_type=QuantType.QUInt8),
}
_STATIC = ("QDQ, int8", "QDQ, uint8, by channel")
_FOR_IMAGES = (*_STATIC, "QDQ, uint8 weights", "QLinearConv", "dynamic, uint8")
CASES = {
    "YOLOv8n's shape": (TUNED["YOLOv8n's shape, 640 x 640"], _FOR_IMAGES),
    "MobileNetV2": (TUNED["MobileNetV2"], _FOR_IMAGES),
    "MobileNetV3-Small": (drawn(NETWORKS["mobilenet_v3_small"]), _STATIC),
    "ResNet-50": (TUNED["ResNet-50"], _FOR_IMAGES),
    "MiniLM, 128 tokens": (
        TUNED["MiniLM, 128 tokens"],
        (*_STATIC, "dynamic, int8", "dynamic, uint8"),
    ),
}


def write_original(case: Case, folder: Path) -> Path:
    """With its batch norms folded, as the quantizer wants."""
    model = case.source()
    if model.opset_import[0].version < 13:  # which brought scales by channel
        model = version_converter.convert_version(model, 13)
    fix_sizes(model, case.feeds[0])
    onnx.save(model, folder / "source.onnx")
    save_feeds(case.feeds, folder)
    original = folder / "fp32.onnx"
    quantization.quant_pre_process(folder / "source.onnx", original, skip_symbolic_shape=True)
    return original


def race(original: Path, file: Path, thread_counts: list[int]) -> list[str]:
    entrants = ("upslope", file), ("upslope", original), ("onnxruntime", file)
    inputs = file.with_name("inputs.npz")
    outputs = [file.with_name(f"output{i}.npy") for i in range(len(entrants))]
    times = []
    for threads in thread_counts:
        pairs = zip(entrants, outputs, strict=True)
        commands = [[*entrant, inputs, threads, output] for entrant, output in pairs]
        figures = alternate("model_worker.py", commands, turns=7)
        times.append(" / ".join(f"{each['run']:.2f}" for each in figures))
    ours, exact, theirs = map(np.load, outputs)
    errors = (np.linalg.norm(result - exact) / np.linalg.norm(exact) for result in (ours, theirs))
    return [" / ".join(f"{error:.1%}" for error in errors), *times]


def quantized(thread_counts: list[int]) -> None:
    logging.disable(logging.WARNING)
    rows = []
    for title, (case, forms) in CASES.items():
        with tempfile.TemporaryDirectory() as name:
            original, file = write_original(case, Path(name)), Path(name, "quantized.onnx")
            for form in forms:
                QUANTIZERS[form](original, file, case.feeds[0])
                rows.append([title, form, *race(original, file, thread_counts)])
    print("Errors: Upslope / ONNX Runtime. Times: Upslope / Upslope on fp32 / ONNX Runtime.")
    print_table(
        ["Model", "Form", "RMS error", *(f"{n} thread(s), ms" for n in thread_counts)], rows
    )
