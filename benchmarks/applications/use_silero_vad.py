"""Finds the speech in a recording, with each ONNX file of the package."""

import sys
from importlib.resources import files
from typing import Any

import numpy as np
import silero_vad
import torch
from scipy.io import wavfile

results: dict[str, Any] = {}
for name in sorted(file.name for file in files("silero_vad.data").iterdir()):
    if not name.endswith(".onnx"):
        continue
    path = str(files("silero_vad.data") / name)
    for rate in [16000] if "16k" in name else [16000, 8000]:
        audio = wavfile.read(f"speech/{rate}.wav")[1]
        if "sequence" in name:
            scores = silero_vad.SileroVADSequence(path).audio_forward(audio, rate)
        else:
            model = silero_vad.utils_vad.OnnxWrapper(path, force_onnx_cpu=True)
            scores = model.audio_forward(torch.from_numpy(audio), rate)[0].numpy()
        spans = silero_vad.get_speech_timestamps_from_probs(scores, sampling_rate=rate)
        results[f"{name} at {rate} Hz: scores"] = scores
        results[f"{name} at {rate} Hz: spans"] = [(span["start"], span["end"]) for span in spans]
np.savez(sys.argv[1], **results)
