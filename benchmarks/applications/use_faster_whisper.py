"""Finds the speech in a recording, as faster-whisper does before it transcribes."""

import sys

import numpy as np
from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model
from scipy.io import wavfile

audio = wavfile.read("speech/16000.wav")[1]
spans = get_speech_timestamps(audio, VadOptions(min_silence_duration_ms=500))
np.savez(
    sys.argv[1],
    spans=[(span["start"], span["end"]) for span in spans],
    scores=get_vad_model()(audio[: len(audio) // 512 * 512]),
)
