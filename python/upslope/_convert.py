"""Converts other frameworks' models to ONNX, with each framework's own converter.

The library runs this file in a separate process, which may be any Python, so it imports nothing
from Upslope. It writes model.onnx into the given folder, or on failure a file named `cause`.
"""

import argparse
import importlib
import os
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Shapes = Mapping[str, Sequence[int]]
OPSET = 18


class RefusalError(Exception):
    """An error whose message is written for the user, and is shown as it is."""


def require(extra: str, *names: str) -> list[Any]:
    """Imports the modules, or says which extra of the package installs them."""
    try:
        return [importlib.import_module(name) for name in names]
    except ModuleNotFoundError as error:
        raise RefusalError(
            f"converting it needs the package {error.name}; add it with: "
            f"{Path(sys.executable).name} -m pip install 'upslope[{extra}]'"
        ) from None


def cause_of(error: BaseException) -> str:
    """The root cause, in a line or two. Converters wrap it in pages of advice."""
    if isinstance(error, RefusalError):
        return str(error)
    while error.__cause__ is not None:
        error = error.__cause__
    lines = [line.strip()[:300] for line in re.sub(r"\x1b\[\d+m", "", str(error)).splitlines()]
    nonblank = [line for line in lines if re.search(r"\w", line)]
    return f"its converter failed: {type(error).__name__}: " + " ".join(nonblank[:2])


def rename(graph: Any, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for field in (node.input, node.output):
            field[:] = [names.get(name, name) for name in field]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, names)


def adopt_name(graph: Any, shapes: Shapes) -> None:
    """Renames a sole input after the one given shape, since frameworks make up that name."""
    if len(graph.input) == len(shapes) == 1:
        rename(graph, {graph.input[0].name: next(iter(shapes))})


def frozen_graph_edges(graph: Any, outputs: Sequence[str]) -> tuple[list[str], list[str]]:
    """The input and output tensors of a frozen graph. By default, each unread node is an output."""

    def node_of(name: str) -> str:
        return name.lstrip("^").split(":")[0]

    nodes = {node.name: node for node in graph.node}
    read = {node_of(name) for node in graph.node for name in node.input}
    never_outputs = ("Assert", "Const", "NoOp", "Placeholder")
    ends = list(outputs) or [
        n.name for n in graph.node if n.name not in read and n.op not in never_outputs
    ]
    if unknown := [name for name in ends if node_of(name) not in nodes]:
        raise RefusalError(f"the graph has no node '{unknown[0]}'")
    needed, waiting = set(), [*map(node_of, ends)]
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            waiting += map(node_of, nodes[name].input)
    if any(nodes[name].op in ("Variable", "VariableV2", "VarHandleOp") for name in needed):
        raise RefusalError(
            "the graph has variables with no values; freeze it, or give a SavedModel"
        )
    starts = [f"{n.name}:0" for n in graph.node if n.op == "Placeholder" and n.name in needed]
    return starts, [name if ":" in name else f"{name}:0" for name in ends]


def looks_scalar(placeholder: Any) -> bool:
    """Whether the placeholder declares a shape with no axes."""
    if "shape" not in placeholder.attr:  # reading a missing attribute would add it, as a scalar
        return False
    shape = placeholder.attr["shape"].shape
    return not shape.unknown_rank and not shape.dim


def has_unknown_rank(graph: Any, placeholder: Any) -> bool:
    if looks_scalar(placeholder):
        # Up to GraphDef version 21, an unknown shape was also written as an empty one.
        return bool(graph.versions.producer <= 21)
    return "shape" not in placeholder.attr or placeholder.attr["shape"].shape.unknown_rank


def convert_graph(
    graph: Any, starts: list[str], ends: list[str], shapes: Shapes, names: Mapping[str, str]
) -> Any:
    """Converts a GraphDef. `names` maps tensor names to those of a SavedModel's signature."""
    (convert,) = require("tensorflow", "tf2onnx.convert")
    placeholders = {f"{node.name}:0": node for node in graph.node if node.op == "Placeholder"}
    unranked = [s for s in starts if s in placeholders and has_unknown_rank(graph, placeholders[s])]
    known, missing = {}, []
    for start in unranked:
        name = names.get(start, start).removesuffix(":0")
        sizes = next(iter(shapes.values())) if len(starts) == len(shapes) == 1 else shapes.get(name)
        if sizes is None:
            missing.append(name)
        else:
            known[start] = [None if size < 0 else size for size in sizes]
    advice = f"the model has no shape for {missing}; give each with --shape or --input_shape"
    # The converter takes an input with no shape for a scalar. That is usually right beside other
    # inputs (keep_prob, for example), and may be right for an empty shape in an old graph.
    if (
        missing
        and len(missing) == len(starts)
        and not any(looks_scalar(placeholders[s]) for s in starts)
    ):
        raise RefusalError(advice)
    try:
        return convert.from_graph_def(
            graph, None, starts, ends, OPSET, shape_override=known, tensors_to_rename=names
        )[0]
    except Exception as error:
        if missing:
            raise RefusalError(f"{advice}. Taken for scalars, {cause_of(error)}") from error
        raise


def takes_unknown_rank(saved_model: Path) -> bool:
    (schema,) = require("tensorflow", "tensorflow.core.protobuf.saved_model_pb2")
    return any(
        tensor.tensor_shape.unknown_rank
        for graph in schema.SavedModel.FromString(saved_model.read_bytes()).meta_graphs
        for signature in graph.signature_def.values()
        for tensor in signature.inputs.values()
    )


def from_tensorflow(
    kind: str, source: Path, target: Path, shapes: Shapes, outputs: Sequence[str]
) -> None:
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
    tf, convert, onnx = require("tensorflow", "tensorflow", "tf2onnx.convert", "onnx")
    if kind != "saved_model":
        graph = tf.compat.v1.GraphDef.FromString(source.read_bytes())
        model = convert_graph(graph, *frozen_graph_edges(graph, outputs), shapes, {})
    elif takes_unknown_rank(source):
        graph, starts, ends, names = convert.tf_loader.from_saved_model(
            str(source.parent), None, None, return_tensors_to_rename=True
        )
        model = convert_graph(graph, starts, ends, shapes, names)
    else:
        options = ["--saved-model", str(source.parent), "--output", str(target), f"--opset={OPSET}"]
        sys.argv[1:] = options
        convert.main()
        model = onnx.load(target)
    edges = [value.name for value in (*model.graph.input, *model.graph.output)]
    rename(model.graph, {name: name.removesuffix(":0") for name in edges})
    adopt_name(model.graph, shapes)
    onnx.save(model, target)


def export_torch(program: Any, arguments: Any, target: Path, **options: Any) -> None:
    torch, _ = require("torch", "torch", "onnxscript")
    torch.onnx.export(program, arguments, target, dynamo=True, verbose=False, **options)


def from_torch(source: Path, target: Path, shapes: Shapes) -> None:
    torch, onnx = require("torch", "torch", "onnx")
    with source.open("rb") as file:
        export_torch(torch.export.load(file), (), target)
    model = onnx.load(target, load_external_data=False)
    adopt_name(model.graph, shapes)
    check_traced_shapes(model.graph, shapes)
    target.write_bytes(model.SerializeToString())


def check_traced_shapes(graph: Any, shapes: Shapes) -> None:
    """Refuses a shape that differs from the traced one, whose sizes are constants in the graph."""
    for value in graph.input:
        traced = [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
        if any(
            old not in (-1, new)
            for old, new in zip(traced, shapes.get(value.name, ()), strict=False)
        ):
            raise RefusalError(
                f"input '{value.name}' was exported as {traced}, so it cannot be "
                f"{list(shapes[value.name])}; export the model again with that shape"
            )


def from_mindspore(source: Path, target: Path, shapes: Shapes) -> None:
    mindspore, schema, onnx = require(
        "mindspore", "mindspore", "mindspore.train.mind_ir_pb2", "onnx"
    )
    names, examples = [], []
    for value in schema.ModelProto.FromString(source.read_bytes()).graph.input:
        names.append(value.name.rsplit(":")[-1])
        sizes = list(value.tensor[0].dims)
        if min(sizes, default=0) < 0:
            raise RefusalError(
                f"input '{names[-1]}' has open sizes, which MindSpore cannot convert; "
                "export it with fixed ones"
            )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.tensor[0].data_type)
        examples.append(mindspore.Tensor(importlib.import_module("numpy").zeros(sizes, dtype)))
    os.chdir(target.parent)  # MindSpore leaves files in the current folder when it fails
    if source.suffix != ".mindir":
        Path("model.mindir").symlink_to(source)
        source = Path("model.mindir")
    network = mindspore.nn.GraphCell(mindspore.load(str(source)))
    mindspore.onnx.export(network, *examples, file_name=str(target))
    model = onnx.load(target)
    rename(model.graph, dict(zip((value.name for value in model.graph.input), names, strict=True)))
    adopt_name(model.graph, shapes)
    check_traced_shapes(model.graph, shapes)
    target.unlink()  # MindSpore wrote it read-only
    onnx.save(model, target)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("kind")
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--output", action="append", default=[])
    given = parser.parse_args()
    pairs = (text.rsplit(":", 1) for text in given.shape)
    shapes = {name: [int(size) for size in sizes.split(",") if size] for name, sizes in pairs}
    target = given.folder / "model.onnx"
    try:
        if given.kind == "torch":
            from_torch(given.source, target, shapes)
        elif given.kind == "mindir":
            from_mindspore(given.source, target, shapes)
        else:
            from_tensorflow(given.kind, given.source, target, shapes, given.output)
    except Exception as error:
        traceback.print_exc()
        advice = "" if isinstance(error, RefusalError) else "\n--log=debug shows the whole log"
        (given.folder / "cause").write_text(cause_of(error) + advice)


if __name__ == "__main__":
    main()
