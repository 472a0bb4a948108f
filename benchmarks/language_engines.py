"""A decoder with a cache on each engine. Each imports its engine only when it is made."""

import functools
import json
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int64]
Logits = NDArray[np.float32]


class Decoder(Protocol):
    def reset(self) -> None:
        """Empties the cache."""

    def run(self, tokens: Tokens) -> Logits:
        """Appends the tokens. The logits, [positions, vocabulary], last until the next call."""


def chunks_of(tokens: Tokens, last_position: bool) -> list[Tokens]:
    """A long prompt that is fed in pieces is no slower, and needs less memory."""
    step = 256 if last_position else len(tokens)
    return [tokens[None, start : start + step] for start in range(0, len(tokens), step)]


class Upslope:
    def __init__(
        self, path: Path, threads: int, capacity: int, last_position: bool, half: bool = False
    ) -> None:
        import upslope

        model = upslope.Model(path, threads=threads)
        self.session = model.session(last_position=last_position, float16_cache=half)
        self.last_position = last_position
        self.mask = np.ones((1, capacity), np.int64)
        self.length = 0

    def reset(self) -> None:
        self.session.reset()
        self.length = 0

    def run(self, tokens: Tokens) -> Logits:
        for chunk in chunks_of(tokens, self.last_position):
            self.length += chunk.size
            feed = {"input_ids": chunk, "attention_mask": self.mask[:, : self.length]}
            logits: Logits = self.session.run(feed)[0][0]
        return logits


class OnnxRuntime:
    """Each cache is one buffer, bound as both past and present, so that it grows in place.

    With `last_position`, the file must be one whose head the builder has pruned.
    """

    def __init__(self, path: Path, threads: int, capacity: int, last_position: bool) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        decoder = json.loads(path.with_name("genai_config.json").read_text())["model"]["decoder"]
        shape = 1, decoder["num_key_value_heads"], capacity, decoder["head_size"]
        logits, *presents = self.session.get_outputs()
        as_value = onnxruntime.OrtValue.ortvalue_from_numpy
        self.caches = {output.name: as_value(np.zeros(shape, np.float32)) for output in presents}
        for name, cache in self.caches.items():
            self.binding.bind_ortvalue_input(name.replace("present", "past_key_values"), cache)
            self.binding.bind_ortvalue_output(name, cache)
        self.last_position = last_position
        self.logits = np.empty((0, logits.shape[-1]), np.float32)
        self.mask = np.ones((1, capacity), np.int64)
        self.length = 0

    def reset(self) -> None:
        self.length = 0

    def run(self, tokens: Tokens) -> Logits:
        positions = 1 if self.last_position else len(tokens)
        if positions != len(self.logits):
            self.logits = np.empty((positions, self.logits.shape[1]), np.float32)
            shape, address = (1, *self.logits.shape), self.logits.ctypes.data
            self.binding.bind_output("logits", "cpu", 0, np.float32, shape, address)
        for chunk in chunks_of(tokens, self.last_position):
            self.length += chunk.size
            self.binding.bind_cpu_input("input_ids", chunk)
            self.binding.bind_cpu_input("attention_mask", self.mask[:, : self.length])
            self.session.run_with_iobinding(self.binding)
        return self.logits


class LlamaCpp:
    """On the C API, since the `Llama` class copies logits and keeps a history of its own."""

    def __init__(
        self, path: Path, threads: int, capacity: int, last_position: bool, flash: bool = True
    ) -> None:
        import llama_cpp

        self.api = llama_cpp
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama_cpp.llama_backend_init()
        loading = llama_cpp.llama_model_default_params()
        # With a mapped file, the weights that it repacks would be resident twice.
        loading.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
        model = llama_cpp.llama_model_load_from_file(bytes(path), loading)
        if not model:
            raise OSError(f"llama.cpp cannot load {path}")
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = capacity
        options.n_threads = options.n_threads_batch = threads
        options.n_outputs_max = options.n_outputs_max_per_seq = 1 if last_position else capacity
        options.n_ubatch = 128  # faster and smaller than the default of 512
        options.flash_attn_type = (
            llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
            if flash
            else llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self.context = llama_cpp.llama_init_from_model(model, options)
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self.tokens = np.empty(capacity, np.int32)
        self.batch = llama_cpp.llama_batch_get_one(np.ctypeslib.as_ctypes(self.tokens), 0)
        self.last_position = last_position
        if not last_position:
            self.wanted = np.ones(capacity, np.int8)
            self.batch.logits = np.ctypeslib.as_ctypes(self.wanted)

    def reset(self) -> None:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)

    def run(self, tokens: Tokens) -> Logits:
        self.tokens[: len(tokens)] = tokens
        self.batch.n_tokens = len(tokens)
        if status := self.api.llama_decode(self.context, self.batch):
            raise RuntimeError(f"llama_decode returned {status}")
        shape = 1 if self.last_position else len(tokens), self.vocabulary
        return np.ctypeslib.as_array(self.api.llama_get_logits(self.context), shape)


# Each takes a file, the threads, the most tokens it will hold, and whether only the last
# position's logits are wanted.
ENGINES: dict[str, Callable[[Path, int, int, bool], Decoder]] = {
    "upslope": Upslope,
    "upslope-float16-cache": functools.partial(Upslope, half=True),
    "onnxruntime": OnnxRuntime,
    "llama.cpp": LlamaCpp,
    "llama.cpp-no-flash": functools.partial(LlamaCpp, flash=False),
}


def log_softmax(logits: Logits) -> Logits:
    shifted: Logits = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted
