"""Searches the paragraphs of a licence."""

import sys
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

NAME = "Xenova/all-MiniLM-L6-v2"
QUESTIONS = ["Is there a warranty?", "May I use the trademarks?", "What if I sue over a patent?"]

TextEmbedding.add_custom_model(
    NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384, model_file="model.onnx"
)
model = TextEmbedding(NAME, specific_model_path="minilm")
paragraphs = [" ".join(text.split()) for text in Path("samples/LICENSE").read_text().split("\n\n")]
passages = np.stack(list(model.embed(paragraphs)))
queries = np.stack([next(iter(model.query_embed(question))) for question in QUESTIONS])
answers = [paragraphs[index] for index in (queries @ passages.T).argmax(axis=1)]
np.savez(sys.argv[1], passages=passages, queries=queries, answers=answers)
