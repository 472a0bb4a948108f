"""The models that are raced, each as the files that the engines take and its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import upslope
from onnx_dense_networks import detector
from onnx_networks import NETWORKS, Network
from pretrained import Feed, normal, onnx_file, tokens

Entrant = tuple[str, Path]  # an engine and its file


@dataclass
class Case:
    source: Callable[[], onnx.ModelProto]
    feeds: list[Feed]
    # The model type, the heads and the width, for ONNX Runtime's transformer optimiser.
    transformer: tuple[str, int, int] | None = None

    def write(self, folder: Path) -> list[Entrant]:
        """Upslope comes first. Sizes are fixed where they can be, which is the peers' best case."""
        model, source = self.source(), folder / "model.onnx"
        if len(self.feeds) == 1:
            fix_sizes(model, self.feeds[0])
        onnx.save(model, source)
        upslope.compile(source, folder / "model.om")
        save_feeds(self.feeds, folder)
        entrants = [("upslope", folder / "model.om"), ("openvino", source), ("onnxruntime", source)]
        if self.transformer:
            _fuse_transformer(source, self.transformer, folder / "fused.onnx")
            entrants.append(("onnxruntime", folder / "fused.onnx"))
        return entrants


def fix_sizes(model: onnx.ModelProto, feed: Feed) -> None:
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True):
            dim.dim_value = size


def _fuse_transformer(source: Path, kind: tuple[str, int, int], target: Path) -> None:
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(source), *kind).save_model_to_file(str(target))
    try:
        onnxruntime.InferenceSession(target)
    except Fail:  # it cannot always load its own work; a session does the passes left out here
        optimizer.optimize_model(str(source), *kind, opt_level=0).save_model_to_file(str(target))


def save_feeds(feeds: Sequence[Mapping[str, Any]], folder: Path) -> None:
    arrays = {f"{i}/{name}": x for i, feed in enumerate(feeds) for name, x in feed.items()}
    np.savez(folder / "inputs.npz", **arrays)


def _drawn(build: Callable[[Network], onnx.ModelProto], batch: int = 1, side: int = 224) -> Case:
    return Case(lambda: build(Network()), [{"input": normal(batch, 3, side, side)}])


def _exported(name: str, feeds: list[Feed], kind: tuple[str, int, int] | None = None) -> Case:
    return Case(lambda: onnx.load(onnx_file(name)), feeds, kind)


def _pixels(side: int = 224) -> list[Feed]:
    return [{"pixels": normal(1, 3, side, side)}]


def _minilm(sizes: Sequence[Sequence[int]]) -> Case:
    feeds = [tokens(batch, length, with_types=True) for batch, length in sizes]
    return _exported("minilm", feeds, ("bert", 12, 384))


_random = np.random.default_rng(0)
TUNED = {
    "ResNet-50": _drawn(NETWORKS["resnet50"]),
    "ResNet-50, batch 8": _drawn(NETWORKS["resnet50"], batch=8),
    "ResNet-18": _drawn(NETWORKS["resnet18"]),
    "MobileNetV2": _drawn(NETWORKS["mobilenet_v2"]),
    "YOLOv8n's shape, 640 x 640": _drawn(detector, side=640),
    "ViT-B/16": _exported("vit", _pixels(), ("vit", 12, 768)),
    "MiniLM, 16 tokens": _minilm([(1, 16)]),
    "MiniLM, 128 tokens": _minilm([(1, 128)]),
    # More lengths than Upslope keeps plans for, so that each call makes one.
    "MiniLM, 8 to 127 tokens": _minilm([(1, n) for n in _random.permutation(range(8, 128))]),
}
# These show how far the tuning carries, so no kernel may be tuned on their profiles.
HELD_OUT = {
    "EfficientNet-B0": _exported("efficientnet_b0", _pixels()),
    "Inception v3": _exported("inception_v3", _pixels(299)),
    "ConvNeXt-T": _exported("convnext_tiny", _pixels()),
    "RegNetY-800MF": _exported("regnety_008", _pixels()),
    "DistilBERT, 128 tokens": _exported("distilbert", [tokens(1, 128)], ("bert", 12, 768)),
    "Whisper-tiny's encoder": _exported(
        "whisper_encoder", [{"features": normal(1, 80, 3000)}], ("bart", 6, 384)
    ),
}
SERVING = _minilm(_random.integers((1, 4), (33, 49), (100, 2)).tolist())
