"""A model's inputs, outputs and metadata, as its file declares them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from upslope import _core
from upslope.onnxruntime._sequences import is_sequence
from upslope.onnxruntime._types import type_of


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a session.

    `type` reads like "tensor(float)" or "seq(tensor(int64))". In `shape`, a size that is not fixed
    is the name that the model gives it, or else None.
    """

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says of its origin. `custom_metadata_map` has its key-value pairs."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class Interface(NamedTuple):
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    initializers: list[NodeArg]  # those that a feed may replace


def _declared_arg(name: str, kind: str, shape: list[int | str | None] | None) -> NodeArg:
    """ONNX Runtime gives no sizes for a sequence, nor for a tensor with no rank."""
    return NodeArg(name, kind, [] if shape is None or is_sequence(kind) else shape)


def interface_of(model: _core.Model) -> Interface:
    origin = _core._origin_of(model)
    if "interface" in origin:
        declared = json.loads(origin["interface"])
        return Interface._make(
            [_declared_arg(*each) for each in declared.get(part, ())] for part in Interface._fields
        )
    # An output's axis that the file leaves unnamed may have the size of an input's named one.
    names = {
        size: origin.get(f"{info.name}:{axis}")
        for info in model.inputs
        for axis, size in enumerate(info.shape)
    }

    def describe(info: _core.TensorInfo) -> NodeArg:
        shape = [
            size if isinstance(size, int) else origin.get(f"{info.name}:{axis}", names.get(size))
            for axis, size in enumerate(info.shape)
        ]
        return NodeArg(info.name, type_of(info.dtype), shape)

    return Interface(list(map(describe, model.inputs)), list(map(describe, model.outputs)), [])


def copies_of(args: Iterable[NodeArg]) -> list[NodeArg]:
    """Programs write sizes into the shapes that they are given."""
    return [NodeArg(arg.name, arg.type, arg.shape.copy()) for arg in args]


def metadata_of(model: _core.Model) -> ModelMetadata:
    origin = _core._origin_of(model)
    keys = "producer_name", "graph_name", "graph_description", "domain", "description"
    return ModelMetadata(
        **{key: origin.get(key, "") for key in keys},
        version=int(origin.get("version", 0)),
        custom_metadata_map=model.metadata,
    )
