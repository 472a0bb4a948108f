"""Reads a sentence aloud with Kokoro's quantised file."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from piper.phonemize_espeak import EspeakPhonemizer

vocabulary = json.loads(Path("kokoro/tokenizer.json").read_text())["model"]["vocab"]
sentence = Path("samples/sentences.txt").read_text().splitlines()[1]
(phonemes,) = EspeakPhonemizer().phonemize("en-us", sentence)
feed = {
    "input_ids": [[0, *(vocabulary[phoneme] for phoneme in phonemes), 0]],
    "style": np.zeros((1, 256), np.float32),  # in place of a voice file
    "speed": np.ones(1, np.float32),
}
(audio,) = onnxruntime.InferenceSession("kokoro/model_quantized.onnx").run(None, feed)
np.savez(sys.argv[1], audio=audio)
