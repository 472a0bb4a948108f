"""SmolLM2 in 4 bits against ONNX Runtime and llama.cpp: a prompt, each later token, and memory.

MODELS="smollm2-135m" in the environment picks the models whose names begin with those words.
"""

import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

from bandwidth import read_bandwidth
from harness import Figures, alternate, print_table
from language_engines import Logits, OnnxRuntime, log_softmax
from language_models import (
    FOLDER,
    MODELS,
    builder_file,
    cached,
    compiled,
    config_of,
    gguf_file,
    text_tokens,
)
from language_worker import FOLLOWING_TOKENS, TURNS_A_ROUND, WARM_UP_PROMPT

ROUNDS_BY_PROMPT = {128: 5, 2048: 2}
# Flash attention speeds up llama.cpp's prompts, but slows its tokens at a long context.
PEERS = "ONNX Runtime", "llama.cpp", "llama.cpp, no flash attention"
HALF = "upslope-float16-cache"  # as llama.cpp's is
# Sound 4-bit files are 0.1 to 0.5 nats from fp32. One with misordered rotary channels is at 1.7.
MAX_DIVERGENCE = 1.0

Entrants = dict[str, tuple[str, Path]]


def chosen_models() -> list[str]:
    prefixes = tuple(os.environ.get("MODELS", "").split() or [""])
    if not (names := [name for name in MODELS if name.startswith(prefixes)]):
        sys.exit(f"the language models are: {', '.join(MODELS)}")
    return names


def print_peers() -> None:
    import llama_cpp

    packages = "onnxruntime", "onnxruntime-genai", "llama-cpp-python"
    print(", ".join(f"{package} {version(package)}" for package in packages))
    print(f"llama.cpp's build: {llama_cpp.llama_print_system_info().decode().strip(' |')}\n")


def reference_logits(name: str, prompt: int) -> Logits:
    """The fp32 model's, at the end of the prompt and at each following token."""

    def write(path: Path) -> None:
        tokens = text_tokens(name)[: prompt + FOLLOWING_TOKENS]
        decoder = OnnxRuntime(builder_file(name, "fp32"), 0, len(tokens), last_position=False)
        np.save(path, decoder.run(tokens)[prompt - 1 :])

    logits: Logits = np.load(cached(FOLDER / name / f"{prompt}+{FOLLOWING_TOKENS}.npy", write))
    return logits


def divergence(logits: Logits, reference: Logits) -> float:
    """The mean Kullback-Leibler divergence of the next token's distribution, in nats."""
    expected = log_softmax(reference)
    return float(np.mean(np.sum(np.exp(expected) * (expected - log_softmax(logits)), axis=-1)))


def measure(
    name: str, entrants: Entrants, prompt: int, threads: int, scratch: Path
) -> dict[str, Figures]:
    token_file = scratch / "tokens.npy"
    np.save(token_file, text_tokens(name)[: prompt + FOLLOWING_TOKENS])
    outputs = {label: scratch / f"{index}.logits" for index, label in enumerate(entrants)}

    def compare_logits(length: int) -> None:
        reference = reference_logits(name, length)
        for label, path in outputs.items():
            latest = np.fromfile(path, np.float32).reshape(-1, *reference.shape)[-1]
            if not (nats := divergence(latest, reference)) <= MAX_DIVERGENCE:
                sys.exit(f"{name}, {label}: {nats:.2f} nats from fp32 after {length} tokens")

    commands = [
        [engine, path, token_file, prompt, threads, outputs[label]]
        for label, (engine, path) in entrants.items()
    ]
    turns = ROUNDS_BY_PROMPT[prompt] * TURNS_A_ROUND
    # NumPy's BLAS would start a pool of threads that no engine uses.
    launcher = "env", "OPENBLAS_NUM_THREADS=1"
    figures = alternate(
        "language_worker.py", commands, lambda: compare_logits(WARM_UP_PROMPT), launcher, turns
    )
    compare_logits(prompt)
    return dict(zip(entrants, figures, strict=True))


def bytes_a_token(name: str, engine: str, model: Path, prompt: int) -> int:
    """The file but for its rotary tables, and the cache at its mean length."""
    config = config_of(name)
    head_bytes = 4 * config["hidden_size"] // config["num_attention_heads"]
    tables = config["max_position_embeddings"] * head_bytes
    position = 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * head_bytes
    position //= 2 if engine == HALF else 1
    return int(model.stat().st_size - tables + position * (prompt + FOLLOWING_TOKENS // 2))


def cells_of(figures: dict[str, Figures], label: str) -> list[str]:
    """Each figure and, for Upslope, the best peer's over it."""
    cells = []
    for key, digits in ("prompt", 0), ("token", 2), ("peak", 0):
        own, best = figures[label][key], min(figures[peer][key] for peer in PEERS)
        cells.append(f"{own:.{digits}f}" + ("" if label in PEERS else f" ({best / own:.2f}x)"))
    return cells


def rows_of(name: str, bandwidths: dict[int, float], scratch: Path) -> list[list[object]]:
    builders = compiled(builder_file(name, "int4"), scratch)
    own = compiled(builder_file(name, "fp32"), scratch, "int4")
    entrants = {
        "Upslope, builder's int4": (HALF, builders),
        "Upslope, int4": (HALF, own),
        "Upslope, int4, float32 cache": ("upslope", own),
        "ONNX Runtime": ("onnxruntime", builder_file(name, "int4", last_position=True)),
        "llama.cpp": ("llama.cpp", gguf_file(name)),
        "llama.cpp, no flash attention": ("llama.cpp-no-flash", gguf_file(name)),
    }
    rows: list[list[object]] = []
    for prompt in ROUNDS_BY_PROMPT:
        for threads, bandwidth in bandwidths.items():
            figures = measure(name, entrants, prompt, threads, scratch)
            for label, (engine, path) in entrants.items():
                rate = 1e3 * bytes_a_token(name, engine, path, prompt) / figures[label]["token"]
                share = "" if label in PEERS else f"{rate / bandwidth:.0%}"
                rows.append([name, prompt, threads, label, *cells_of(figures, label), share])
    return rows


def language(thread_counts: list[int]) -> None:
    names = chosen_models()
    print_peers()
    bandwidths = {threads: read_bandwidth(threads) for threads in thread_counts[:2]}
    for threads, bandwidth in bandwidths.items():
        print(f"Memory reads at {threads} thread(s): {bandwidth / 1e9:.1f} GB/s")
    print("In brackets, the best peer's figure over Upslope's.")
    header = ["Model", "Prompt", "Threads", "Engine", "Prompt, ms", "Token, ms", "Peak, MiB"]
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            rows = rows_of(name, bandwidths, Path(scratch))
        print()
        print_table([*header, "Share of bandwidth"], rows)
