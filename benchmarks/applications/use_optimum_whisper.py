"""Transcribes a recording with Whisper's merged decoder."""

import sys

import numpy as np
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
from scipy.io import wavfile
from transformers import AutoProcessor

processor = AutoProcessor.from_pretrained("whisper")
model = ORTModelForSpeechSeq2Seq.from_pretrained(
    "whisper", use_merged=True, use_io_binding="--io-binding" in sys.argv
)
rate, audio = wavfile.read("speech/16000.wav")
generated = model.generate(
    **processor(audio, sampling_rate=rate, return_tensors="pt"),
    language="en",
    output_logits=True,
    return_dict_in_generate=True,
)
texts = processor.batch_decode(generated.sequences, skip_special_tokens=True)
np.savez(sys.argv[1], texts=texts, logits=np.concatenate(generated.logits))
