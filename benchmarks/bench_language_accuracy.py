"""SmolLM2's logits against ONNX Runtime's, and the perplexity and size of each quantized file.

MODELS in the environment picks the models, as for the speed benchmark.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from bench_language import chosen_models, print_peers
from harness import print_table
from language_engines import ENGINES, Decoder, Logits, Tokens, log_softmax
from language_models import builder_file, compiled, file_bytes, gguf_file, text_tokens

PROMPT, DECODED = 16, 64
FP32_TOLERANCE = 1e-3
WINDOWS, WINDOW = 8, 512


def open_decoder(engine: str, path: Path, threads: int) -> Decoder:
    return ENGINES[engine](path, threads, WINDOW, False)


def logits_both_ways(decoder: Decoder, windows: list[Tokens]) -> dict[str, Logits]:
    def fed_in(pieces: list[Tokens]) -> Logits:
        decoder.reset()
        return np.concatenate([decoder.run(piece).copy() for piece in pieces])

    return {
        "token by token": np.stack([fed_in(np.split(w, range(PROMPT, len(w)))) for w in windows]),
        "as one prompt": np.stack([fed_in([window]) for window in windows]),
    }


def compare_logits(name: str, threads: int, scratch: Path) -> float:
    """Prints each error against ONNX Runtime's fp32, and returns the largest of Upslope's fp32."""
    tokens = [window[: PROMPT + DECODED] for window in windows_of(text_tokens(name))]
    fp32, int4 = builder_file(name, "fp32"), builder_file(name, "int4")
    entrants = {
        ("fp32", "Upslope"): ("upslope", compiled(fp32, scratch)),
        ("int4", "Upslope"): ("upslope", compiled(int4, scratch)),
        ("int4", "ONNX Runtime"): ("onnxruntime", int4),
    }
    reference = logits_both_ways(open_decoder("onnxruntime", fp32, threads), tokens)
    rows, fp32_errors = [], []
    for (precision, label), (engine, path) in entrants.items():
        for way, logits in logits_both_ways(open_decoder(engine, path, threads), tokens).items():
            error = np.abs(logits - reference[way])
            rms = np.sqrt(np.mean(error**2, dtype=np.float64))
            rows.append([name, precision, label, way, f"{rms:.5g}", f"{error.max():.5g}"])
            if precision == "fp32":
                fp32_errors.append(error.max())
    print_table(["Model", "Builder's file", "Engine", "Fed", "RMS error", "Largest error"], rows)
    return float(np.max(fp32_errors))


def windows_of(tokens: Tokens) -> list[Tokens]:
    """Evenly spread over the text."""
    return [part[:WINDOW] for part in np.array_split(tokens, WINDOWS)]


def perplexity(decoder: Decoder, windows: list[Tokens]) -> float:
    """Over every token of each window but the first."""
    losses = []
    for window in windows:
        decoder.reset()
        predicted = log_softmax(decoder.run(window)[:-1])
        losses.append(-predicted[np.arange(len(predicted)), window[1:]])
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def perplexity_rows(name: str, threads: int, scratch: Path) -> list[list[str]]:
    fp32, int4 = builder_file(name, "fp32"), builder_file(name, "int4")
    entrants = {
        "fp32, on ONNX Runtime": ("onnxruntime", fp32),
        "Upslope's int8-weights": ("upslope", compiled(fp32, scratch, "int8-weights")),
        "Upslope's int4": ("upslope", compiled(fp32, scratch, "int4")),
        "Builder's int4, on ONNX Runtime": ("onnxruntime", int4),
        "llama.cpp's Q4_0": ("llama.cpp", gguf_file(name)),
    }
    windows, rows = windows_of(text_tokens(name)), []
    for label, (engine, path) in entrants.items():
        score, size = perplexity(open_decoder(engine, path, threads), windows), file_bytes(path)
        relative = f"{size / file_bytes(int4):.3f}x"
        rows.append([name, label, f"{score:.3f}", f"{size / 1e6:.1f}", relative])
    return rows


def language_accuracy(thread_counts: list[int]) -> None:
    names, threads = chosen_models(), thread_counts[-1]
    print_peers()
    print(f"Logits against ONNX Runtime's fp32, over {WINDOWS} times {PROMPT} + {DECODED} tokens\n")
    with tempfile.TemporaryDirectory() as scratch:
        fp32_error = compare_logits(names[0], threads, Path(scratch))
    print(f"\nPerplexity on {WINDOWS} windows of {WINDOW} tokens of The Devil's Dictionary")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            rows = perplexity_rows(name, threads, Path(scratch))
        print()
        print_table(["Model", "Weights", "Perplexity", "File, MB", "Over the builder's int4"], rows)
    if not fp32_error <= FP32_TOLERANCE:
        sys.exit(f"the fp32 logits differ from ONNX Runtime's by {fp32_error:.2g}")
