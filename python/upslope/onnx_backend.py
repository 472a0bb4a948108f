"""Upslope as a backend for `onnx.backend.test.BackendTest`. It needs the onnx package."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep

from upslope import _core
from upslope.onnxruntime._interface import interface_of
from upslope.onnxruntime._sequences import flatten_inputs, gather_outputs
from upslope.onnxruntime._types import NARROW_TYPES, dtype_of, tensor_type_in

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


def _as_declared(value: Any, kind: str) -> Any:
    """A model returns the types that NumPy lacks, such as float8 and int4, in wider ones."""
    if isinstance(value, list):
        return [_as_declared(item, kind) for item in value]
    element = tensor_type_in(kind)
    is_widened = value is not None and element in NARROW_TYPES
    return value.astype(dtype_of(element)) if is_widened else value


class _Prepared(BackendRep):
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = _core._open_bytes(model.SerializeToString(), 0)
        interface = interface_of(self._model)
        self._inputs = {each.name: each.type for each in interface.inputs}
        self._outputs = {each.name: each.type for each in interface.outputs}
        self._output_names = [each.name for each in interface.outputs]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the inputs' order, or the only input."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._inputs):
                count = len(self._inputs)
                raise _core.Error(f"the model takes {count} input(s), but got {len(values)}")
            inputs = dict(zip(self._inputs, values, strict=True))
        tensors = _core._run(self._model, flatten_inputs(inputs, self._inputs), None, None, None)
        outputs = gather_outputs(tensors, self._outputs)
        return tuple(_as_declared(outputs[n], self._outputs[n]) for n in self._output_names)


def supports_device(device: str) -> bool:
    """Whether `device` is "CPU" or "CPU:0", the only device that this backend offers."""
    return device.upper() in ("CPU", "CPU:0")


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
    """Compiles the model in memory, and returns an object whose `run(inputs)` gives its outputs.

    The inputs are a dict, a list in the model's order, or the only input. Further keywords have no
    effect.
    """
    if not supports_device(device):
        raise _core.Error(f"there is no device {device!r}; the devices are: CPU")
    return _Prepared(model)


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> Any:
    """Prepares the model, runs it once, and returns a tuple of its outputs."""
    return prepare(model, device).run(inputs)


def run_node(node: onnx.NodeProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> Any:
    """Runs one node on a list of arrays, in the newest opset or in `opset_version=`."""
    feed = dict(zip(filter(None, node.input), map(np.asanyarray, inputs), strict=True))
    sources = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
    model = helper.make_model(
        helper.make_graph([node], "node", sources, results), opset_imports=[opset]
    )
    return run_model(model, feed, device)
