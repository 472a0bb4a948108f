"""Reads sentences aloud. The noise is off, so that two runs can be compared."""

import sys
from pathlib import Path

import numpy as np
from piper import PiperVoice, SynthesisConfig

voice = PiperVoice.load("voice/en_US-ljspeech-medium.onnx")
text = Path("samples/sentences.txt").read_text()
chunks = voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
sentences = [chunk.audio_float_array for chunk in chunks]
np.savez(sys.argv[1], lengths=list(map(len, sentences)), audio=np.concatenate(sentences))
