"""Pretrained models from Hugging Face, as ONNX files, each with inputs of several sizes."""

import shutil
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

FOLDER = Path(__file__).parents[1] / "build" / "pretrained"
Feed = dict[str, NDArray[Any]]
_random = np.random.default_rng(0)


def tokens(batch: int, length: int, with_types: bool = False) -> Feed:
    """Every row but the first is padded."""
    lengths = np.append(length, _random.integers(1, length + 1, batch - 1))
    feed = {
        "input_ids": _random.integers(1000, 20000, (batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
    }
    return feed | ({"token_type_ids": np.zeros((batch, length), np.int64)} if with_types else {})


def normal(*shape: int) -> NDArray[np.float32]:
    return _random.standard_normal(shape, np.float32)


def cached_tokens(batch: int, length: int, past: int) -> Feed:
    return {
        "input_ids": tokens(batch, length)["input_ids"],
        "attention_mask": np.ones((batch, past + length), np.int64),
        "past": normal(6, 2, batch, 12, past, 64),
    }


def phonemes(length: int) -> Feed:
    return {
        "input": _random.integers(10, 60, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),  # noise, length, noise of the durations
    }


def _download(repository: str, file: str) -> Callable[[Path, Feed], object]:
    return lambda path, _: shutil.copyfile(hf_hub_download(repository, file), path)


def _load(kind: str, name: str) -> Any:
    import timm
    import torch
    import transformers

    if kind != "timm":
        return getattr(transformers, kind).from_pretrained(name)
    if "." in name:  # it ends in the tag of its weights
        return timm.create_model(name, pretrained=True)
    torch.manual_seed(0)
    model = timm.create_model(name)
    # As initialised, many blocks are scaled to nothing, and other values shrink to subnormals.
    for key, parameter in model.named_parameters():
        if parameter.ndim == 1 and not key.endswith("bias"):
            torch.nn.init.uniform_(parameter, 0.2, 1)
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], model)
    return model


def _export(
    kind: str, repository: str, forward: Callable[..., Any], axes: dict[str, dict[int, str]]
) -> Callable[[Path, Feed], object]:
    def export(path: Path, feed: Feed) -> None:
        import torch

        model = _load(kind, repository).eval()
        wrapper = torch.nn.Module()
        wrapper.model = model
        wrapper.forward = lambda *inputs: forward(model, *inputs)
        dims = {name: torch.export.Dim.DYNAMIC for each in axes.values() for name in each.values()}
        shapes = tuple({axis: dims[name] for axis, name in axes[key].items()} for key in feed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                wrapper.eval(),
                tuple(map(torch.from_numpy, feed.values())),
                path,
                input_names=list(feed),
                dynamic_shapes=(shapes,),
                external_data=False,
                verbose=False,
            )

    return export


def _decode(model: Any, input_ids: Any, attention_mask: Any, past: Any) -> Any:
    import torch
    import transformers

    cache = transformers.DynamicCache()
    for index in range(len(past)):
        cache.update(past[index, 0], past[index, 1], index)
    logits = model(input_ids, attention_mask=attention_mask, past_key_values=cache).logits
    return logits, torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers])


@dataclass
class Pretrained:
    write: Callable[[Path, Feed], object]
    feeds: list[Feed]  # the first is the exporter's example
    tolerance: float = 1e-4


_TEXT = {0: "batch", 1: "length"}
MODELS = {
    "minilm": Pretrained(
        _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        [tokens(*size, with_types=True) for size in ((2, 17), (1, 1), (3, 300))],
    ),
    "distilbert": Pretrained(
        _export(
            "AutoModel",
            "distilbert/distilbert-base-uncased",
            lambda model, *inputs: model(*inputs)[0],
            {"input_ids": _TEXT, "attention_mask": _TEXT},
        ),
        [tokens(2, 17), tokens(1, 128), tokens(3, 50)],
    ),
    "distilgpt2": Pretrained(
        _export(
            "AutoModelForCausalLM",
            "distilbert/distilgpt2",
            _decode,
            {"input_ids": _TEXT, "attention_mask": _TEXT, "past": {2: "batch", 4: "past"}},
        ),
        [cached_tokens(2, 5, 7), cached_tokens(1, 1, 40), cached_tokens(1, 20, 0)],
    ),
    "vit": Pretrained(
        _export(
            "AutoModelForImageClassification",
            "google/vit-base-patch16-224",
            lambda model, pixels: model(pixels).logits,
            {"pixels": {0: "batch"}},
        ),
        [{"pixels": normal(batch, 3, 224, 224)} for batch in (2, 1, 3)],
    ),
    "detr": Pretrained(
        _export(
            "AutoModelForObjectDetection",
            "facebook/detr-resnet-50",
            lambda model, pixels: model(pixels)[:2],
            {"pixels": {0: "batch", 2: "height", 3: "width"}},
        ),
        [
            {"pixels": normal(n, 3, h, w)}
            for n, h, w in ((2, 256, 320), (1, 480, 640), (1, 333, 217))
        ],
    ),
    "whisper_encoder": Pretrained(
        _export(
            "AutoModel",
            "openai/whisper-tiny",
            lambda model, features: model.encoder(features)[0],
            {"features": {0: "batch"}},
        ),
        [{"features": normal(batch, 80, 3000)} for batch in (2, 1, 3)],
    ),
    "piper": Pretrained(
        _download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        [phonemes(length) for length in (20, 3, 61)],
        tolerance=1e-3,  # ONNX Runtime's own optimisations move this waveform by 3e-4
    ),
}


# timm's. One without a tag has seeded random weights.
CLASSIFIERS = {
    name: Pretrained(
        _export("timm", name, lambda model, pixels: model(pixels), {"pixels": {0: "batch"}}),
        [{"pixels": normal(2, 3, side, side)}],
    )
    for name, side in (
        ("resnet50.a1_in1k", 224),
        ("resnet18.a1_in1k", 224),
        ("mobilenetv2_100.ra_in1k", 224),
        ("efficientnet_b0.ra_in1k", 224),
        ("inception_v3.tv_in1k", 299),
        ("convnext_tiny.fb_in1k", 224),
        ("regnety_008", 224),
    )
}


def onnx_file(name: str) -> Path:
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            model = (MODELS | CLASSIFIERS)[name]
            model.write(Path(folder, path.name), model.feeds[0])
            Path(folder, path.name).rename(path)
    return path
