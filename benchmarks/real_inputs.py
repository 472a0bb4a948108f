"""Photos and texts to time models on, since Upslope's time depends on the data."""

import re
from typing import Any

import numpy as np
from PIL import Image
from skimage import data
from tokenizers import Tokenizer

from language_models import book
from pretrained import Feed

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def crops(photos: list[Any], each: int, name: str = "input", side: int = 224) -> list[Feed]:
    """Seeded squares of each photo, as ImageNet models take them."""
    rng, feeds = np.random.default_rng(0), []
    for photo in photos:
        for _ in range(each):
            taken = int(min(photo.shape[:2]) * rng.uniform(0.6, 1))
            top, left = (rng.integers(size - taken + 1) for size in photo.shape[:2])
            square = Image.fromarray(photo[top : top + taken, left : left + taken]).convert("RGB")
            pixels = (np.asarray(square.resize((side, side))) / 255 - _MEAN) / _DEVIATION
            feeds.append({name: np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)})
    return feeds


def photo_feeds(count: int = 4, side: int = 224, batch: int = 1) -> list[Feed]:
    """From scikit-image's photos of a cup, a cat, a person and a rocket."""
    source: Any = data
    photos = [source.coffee(), source.chelsea(), source.astronaut(), source.rocket()]
    images = [feed["pixels"] for feed in crops(photos * batch, 1, "pixels", side)]
    return [{"pixels": np.concatenate(images[i * batch : (i + 1) * batch])} for i in range(count)]


def _encode(batches: list[list[str]], lengths: list[int], has_types: bool) -> list[Feed]:
    """With BERT's uncased vocabulary. A batch is cut to its length, and padded to its longest."""
    tokenizer, feeds = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), []
    tokenizer.enable_padding()
    for texts, length in zip(batches, lengths, strict=True):
        tokenizer.enable_truncation(length)
        encoded = tokenizer.encode_batch(texts)
        ids = np.array([text.ids for text in encoded], np.int64)
        mask = np.array([text.attention_mask for text in encoded], np.int64)
        types = {"token_type_ids": np.zeros_like(ids)} if has_types else {}
        feeds.append({"input_ids": ids, "attention_mask": mask} | types)
    return feeds


def passage_feeds(lengths: list[int], has_types: bool = True) -> list[Feed]:
    """One text of each length, with no padding."""
    words = book().split()
    passages = [[" ".join(words[200 * i :][:length])] for i, length in enumerate(lengths)]
    return _encode(passages, lengths, has_types)


def sentence_feeds(batch_sizes: list[int], max_length: int) -> list[Feed]:
    """Batches of the book's sentences, in their order."""
    sentences = (s for s in re.split(r"(?<=[a-z]{3}[.?!])\s+", book()) if s.strip())
    batches = [[next(sentences) for _ in range(size)] for size in batch_sizes]
    return _encode(batches, [max_length] * len(batches), has_types=True)
