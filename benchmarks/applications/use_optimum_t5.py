"""Translates sentences with T5's merged decoder: one alone, then a padded batch with beams."""

import sys
from pathlib import Path

import numpy as np
from optimum.onnxruntime import ORTModelForSeq2SeqLM
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("t5")
model = ORTModelForSeq2SeqLM.from_pretrained(
    "t5", use_merged=True, use_io_binding="--io-binding" in sys.argv
)
sentences = Path("samples/sentences.txt").read_text().splitlines()
texts, logits = [], []
for batch, beams in ((sentences[:1], 1), (sentences[1:], 2)):
    prompts = [f"translate English to German: {sentence}" for sentence in batch]
    generated = model.generate(
        **tokenizer(prompts, padding=True, return_tensors="pt"),
        num_beams=beams,
        max_new_tokens=64,
        output_logits=True,
        return_dict_in_generate=True,
    )
    texts += tokenizer.batch_decode(generated.sequences, skip_special_tokens=True)
    logits += generated.logits
np.savez(sys.argv[1], texts=texts, logits=np.concatenate(logits))
