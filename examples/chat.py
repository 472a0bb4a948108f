"""Chats with a language model from Hugging Face, in 4 bits. Ctrl-D or Ctrl-C ends the chat."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import upslope as up

FOLDER = Path(__file__).parents[1] / "build" / "chat"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"  # these enclose a message in the ChatML format


def prepare(repository: str, folder: Path) -> None:
    """Exports the model with onnxruntime-genai's builder, and compiles it."""
    from huggingface_hub.constants import HF_HUB_CACHE

    print(f"Exporting and compiling {repository}, which is done only once.", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", repository]
        command += ["-c", HF_HUB_CACHE, "-o", scratch, "-p", "fp32", "-e", "cpu"]
        command += ["--extra_options", "hf_token=false"]
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        export = subprocess.run(command, env=environment, capture_output=True, text=True)
        if export.returncode:
            sys.exit(f"{export.stderr}cannot export {repository}")
        for name in "tokenizer.json", "genai_config.json":
            shutil.copy(Path(scratch, name), folder)
        up.compile(Path(scratch, "model.onnx"), folder / "model.om", precision="int4")


class Chat:
    """The session holds the keys and values of all that was said, so each token is fed once."""

    def __init__(self, folder: Path, temperature: float, seed: int) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.end = self.tokenizer.token_to_id(END)
        if self.end is None:
            sys.exit("this example needs a model that uses the ChatML format")
        config = json.loads((folder / "genai_config.json").read_text())
        self.max_length = config["model"]["context_length"]
        model = up.Model(folder / "model.om")
        self.session = model.session(last_position=True, float16_cache=True)
        self.takes_positions = any(info.name == "position_ids" for info in model.inputs)
        self.temperature, self.random = temperature, np.random.default_rng(seed)
        self.length = 0
        self.unfed = f"{START}system\n{SYSTEM}{END}\n"

    def next_token(self, tokens: list[int]) -> int:
        start, self.length = self.length, self.length + len(tokens)
        if self.length > self.max_length:
            sys.exit(f"\nThe conversation is longer than the model's {self.max_length} tokens.")
        feed = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self.length), np.int64),
        }
        if self.takes_positions:
            feed["position_ids"] = np.arange(start, self.length)[None]
        logits = self.session.run(feed)[0][0, -1]
        # With Gumbel noise, the argmax is a sample from softmax(logits / temperature).
        noise = self.temperature * self.random.gumbel(size=logits.shape) if self.temperature else 0
        return int(np.argmax(logits + noise))

    def reply(self, message: str, max_tokens: int) -> Iterator[str]:
        prompt = f"{self.unfed}{START}user\n{message}{END}\n{START}assistant\n"
        self.unfed = f"{END}\n"
        stream = DecodeStream(skip_special_tokens=True)
        token = self.next_token(self.tokenizer.encode(prompt, add_special_tokens=False).ids)
        for _ in range(max_tokens):
            if token == self.end:
                return
            yield stream.step(self.tokenizer, token) or ""  # None until a character is whole
            token = self.next_token([token])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="one that uses ChatML, such as HuggingFaceTB/SmolLM2-360M-Instruct",
    )
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-tokens", type=int, default=512, help="in one reply")
    options = parser.parse_args()

    folder = FOLDER / options.model.replace("/", "--")
    if not (folder / "model.om").exists():
        prepare(options.model, folder)
    chat = Chat(folder, options.temperature, options.seed)
    while True:
        if message := input("> " if sys.stdin.isatty() else "").strip():
            for text in chat.reply(message, options.max_tokens):
                print(text, end="", flush=True)
            print(flush=True)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        main()
    if sys.stdin.isatty():
        print()
