"""The models that are raced, each as the files that the engines take and its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

import upslope
from onnx_dense_networks import detector
from onnx_networks import NETWORKS, Network
from pretrained import Feed, normal, onnx_file
from real_inputs import passage_feeds, photo_feeds, sentence_feeds

Entrant = tuple[str, Path]  # an engine and its file


@dataclass
class Case:
    source: Callable[[], onnx.ModelProto]
    make_feeds: Callable[[], list[Feed]]
    # The model type, the heads and the width, for ONNX Runtime's transformer optimiser.
    transformer: tuple[str, int, int] | None = None

    @cached_property
    def feeds(self) -> list[Feed]:
        return self.make_feeds()

    def write(self, folder: Path) -> list[Entrant]:
        """Upslope comes first. Sizes are fixed where they can be, which is the peers' best case."""
        model, source = self.source(), folder / "model.onnx"
        if len({tuple(x.shape for x in feed.values()) for feed in self.feeds}) == 1:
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


def drawn(build: Callable[[Network], onnx.ModelProto], side: int = 224) -> Case:
    """With seeded random weights and inputs."""
    return Case(lambda: build(Network()), lambda: [{"input": normal(1, 3, side, side)}])


def _exported(
    name: str,
    feeds: Callable[[], list[Feed]] = photo_feeds,
    kind: tuple[str, int, int] | None = None,
) -> Case:
    return Case(lambda: onnx.load(onnx_file(name)), feeds, kind)


def _minilm(lengths: list[int]) -> Case:
    return _exported("minilm", partial(passage_feeds, lengths), _MINILM)


def _pooled_minilm() -> onnx.ModelProto:
    """It gives the mean of each text's own tokens, which is the model's sentence embedding."""
    model = onnx.load(onnx_file("minilm"))
    graph = model.graph
    graph.node.extend(
        [
            helper.make_node("Cast", ["attention_mask"], ["mask"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Unsqueeze", ["mask"], ["column"], axes=[2]),
            helper.make_node("Mul", [graph.output.pop().name, "column"], ["kept"]),
            helper.make_node("ReduceSum", ["kept"], ["total"], axes=[1], keepdims=0),
            helper.make_node("ReduceSum", ["column"], ["count"], axes=[1], keepdims=0),
            helper.make_node("Div", ["total", "count"], ["embedding"]),
        ]
    )
    graph.output.append(helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, None))
    return model


_random = np.random.default_rng(0)
_MINILM = "bert", 12, 384
TUNED = {
    "ResNet-50": _exported("resnet50.a1_in1k"),
    "ResNet-50, batch 8": _exported("resnet50.a1_in1k", partial(photo_feeds, 1, batch=8)),
    "ResNet-50, random weights": drawn(NETWORKS["resnet50"]),
    "ResNet-18": _exported("resnet18.a1_in1k"),
    "MobileNetV2": _exported("mobilenetv2_100.ra_in1k"),
    "YOLOv8n's shape, 640 x 640": drawn(detector, side=640),
    "ViT-B/16": _exported("vit", partial(photo_feeds, 1), ("vit", 12, 768)),
    "MiniLM, 16 tokens": _minilm([16]),
    "MiniLM, 128 tokens": _minilm([128]),
    # More lengths than Upslope keeps plans for, so that each call makes one.
    "MiniLM, 8 to 127 tokens": _minilm(_random.permutation(range(8, 128)).tolist()),
}
# These show how far the tuning carries, so no kernel may be tuned on their profiles.
HELD_OUT = {
    "EfficientNet-B0": _exported("efficientnet_b0.ra_in1k"),
    "Inception v3": _exported("inception_v3.tv_in1k", partial(photo_feeds, side=299)),
    "ConvNeXt-T": _exported("convnext_tiny.fb_in1k"),
    "RegNetY-800MF": _exported("regnety_008"),
    "DistilBERT, 128 tokens": _exported(
        "distilbert", partial(passage_feeds, [128], has_types=False), ("bert", 12, 768)
    ),
    "Whisper-tiny's encoder": _exported(
        "whisper_encoder", lambda: [{"features": normal(1, 80, 3000)}], ("bart", 6, 384)
    ),
}
SERVING = Case(
    _pooled_minilm, partial(sentence_feeds, _random.integers(1, 33, 100).tolist(), 48), _MINILM
)
