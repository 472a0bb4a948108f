"""Writes the file that `SessionOptions.optimized_model_filepath` asks for.

Programs give that file to a later session, to the onnx package or to a quantizer. So it is the
model as it came, which all of those read; the compile cache is what makes a later start fast.
"""

import warnings
from pathlib import Path
from typing import Any

from upslope import _core
from upslope.onnxruntime import _errors
from upslope.onnxruntime._options import SessionOptions
from upslope.onnxruntime._refusals import refusal
from upslope.onnxruntime._source import Source

# How protobuf encodes the key that each tensor with external data has.
_EXTERNAL_DATA_KEY = b"\n\x08location"
# A model starts with its ir_version, which is field 1 and an integer.
_ONNX_START = b"\x08"
_MAX_PROTOBUF_BYTES = 2**31 - 1


def save_model(source: Source, options: SessionOptions) -> None:
    target = Path(options.optimized_model_filepath)
    if target.suffix == ".ort" or options._entries.get("session.save_model_format") == "ORT":
        advice = f"{target} is not written"
        warnings.warn(refusal("writer of .ort files", advice), stacklevel=3)
        return
    if isinstance(source.model, bytes):
        content, folder = source.model, Path(source.data_folder or ".")
    else:
        content, folder = source.model.read_bytes(), source.model.parent
    leaves_its_data = _EXTERNAL_DATA_KEY in content and folder.resolve() != target.parent.resolve()
    is_changed = source.sizes or source.denoted_sizes or source.weights
    if content.startswith(_ONNX_START) and (is_changed or leaves_its_data):
        content = _rewritten(content, source, folder if leaves_its_data else None)
    _core._replace_file(target, [content])


def _rewritten(content: bytes, source: Source, data_folder: Path | None) -> bytes:
    """The model with the source's sizes and weights, and with the data from `data_folder`."""
    try:
        import onnx
    except ImportError:
        raise _errors.NotImplemented(
            "optimized_model_filepath needs the onnx package for a model with overrides or "
            "external data; run `pip install onnx`"
        ) from None
    model: Any = onnx.load_model_from_string(content)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            size = source.sizes.get(dim.dim_param, source.denoted_sizes.get(dim.denotation))
            if size is not None:
                dim.dim_value = size
    for tensor in model.graph.initializer:
        if tensor.name in source.weights:
            tensor.CopyFrom(onnx.numpy_helper.from_array(source.weights[tensor.name], tensor.name))
    if data_folder:
        onnx.load_external_data_for_model(model, str(data_folder))
    if model.ByteSize() > _MAX_PROTOBUF_BYTES:
        raise _errors.NotImplemented(
            "the model is too large for one file; put optimized_model_filepath in the folder that "
            "has its external data"
        )
    return bytes(model.SerializeToString())
