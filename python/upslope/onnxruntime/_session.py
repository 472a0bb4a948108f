"""A part of ONNX Runtime's Python interface, running on Upslope's CPU kernels.

```python
import upslope.onnxruntime as ort

session = ort.InferenceSession("model.onnx")
outputs = session.run(None, {"input": array})
```
"""

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from upslope import _core
from upslope._core import Error, Model, TensorInfo

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
__version__ = _core.__version__

_PROVIDER = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}


class GraphOptimizationLevel(enum.IntEnum):
    """The values of `SessionOptions.graph_optimization_level`. Upslope optimises under each."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """The values of `SessionOptions.execution_mode`. Operators run one at a time under each."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class RunOptions:
    """Options for `InferenceSession.run`. `terminate` stops runs; the rest have no effect."""

    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""

    def __post_init__(self) -> None:
        self._stop_flag = bytearray(1)  # a run reads it without the GIL

    @property
    def terminate(self) -> bool:
        """While True, runs with these options raise `Error`, even those that are under way."""
        return bool(self._stop_flag[0])

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop_flag[0] = bool(value)


class SessionOptions:
    """Options for an `InferenceSession`, set as attributes.

    `intra_op_num_threads` caps the threads of each run; 0 sets no cap. The other attributes tune
    ONNX Runtime, and have no effect here. Asking for a profile or an optimised file gives a
    warning.
    """

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.enable_profiling = False
        self.log_severity_level = 2
        self.log_verbosity_level = 0
        self.logid = ""
        self.optimized_model_filepath = ""
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Stores a setting for `get_session_config_entry`. No setting affects Upslope."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Returns a stored setting, or raises `KeyError`."""
        return self._entries[key]


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a session.

    `type` reads like "tensor(float)". In `shape`, a size that is not fixed is the name that the
    model gives it, or else None.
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


def _as_array(rows: list[Any], dtype: Any) -> Any:
    """Keeps the masks of masked rows, so that the run can refuse them."""
    return (np.ma.array if any(map(np.ma.isMaskedArray, rows)) else np.array)(rows, dtype)


class InferenceSession:
    """A model that is ready to run, from an ONNX or .om file given by its path or as bytes.

    It always runs on the CPU, and warns if `providers` leaves out "CPUExecutionProvider".
    `provider_options` has no effect.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Sequence[Any] | None = None,
    ) -> None:
        self._options = sess_options or SessionOptions()
        names = [each if isinstance(each, str) else each[0] for each in providers or [_PROVIDER]]
        if _PROVIDER not in names:
            warnings.warn(f"Upslope has no {names[0]}, and runs on the CPU", stacklevel=2)
        if self._options.optimized_model_filepath or self._options.enable_profiling:
            warnings.warn(
                "no optimised model or profile is written; see `upslope compile` and `bench`",
                stacklevel=2,
            )
        threads = self._options.intra_op_num_threads
        if isinstance(path_or_bytes, bytes | bytearray):
            self._model = _core._open_bytes(bytes(path_or_bytes), max(threads, 0))
        else:
            self._model = Model(path_or_bytes, threads=threads if threads > 0 else None)
        self._origin = _core._origin_of(self._model)
        self._input_types = {info.name: info.dtype for info in self._model.inputs}
        self._output_numbers = {info.name: i for i, info in enumerate(self._model.outputs)}

    def get_inputs(self) -> list[NodeArg]:
        """The name, type and shape of each input that `run` needs."""
        return [self._describe(info) for info in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The name, type and shape of each output, in the order in which `run` returns them."""
        return [self._describe(info) for info in self._model.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, names, descriptions, version and custom metadata."""
        keys = "producer_name", "graph_name", "graph_description", "domain", "description"
        return ModelMetadata(
            **{key: self._origin.get(key, "") for key in keys},
            version=int(self._origin.get("version", 0)),
            custom_metadata_map=self._model.metadata,
        )

    def get_providers(self) -> list[str]:
        """Always `["CPUExecutionProvider"]`."""
        return [_PROVIDER]

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with. Changing them now has no effect."""
        return self._options

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Runs the model, and returns the named outputs; with None or an empty list, all of them.

        A nested list in `input_feed` is converted to its input's type. An array is never converted:
        a wrong name, shape or type raises `upslope.Error`.
        """
        for name in output_names or ():
            if name not in self._output_numbers:
                known = ", ".join(map(repr, self._output_numbers))
                raise Error(f"the model has no output {name!r}; its outputs are: {known}")
        feed = {
            name: _as_array(value, self._input_types.get(name))
            if isinstance(value, list)
            else value
            for name, value in input_feed.items()
        }
        if getattr(run_options, "terminate", False):
            raise Error("the run was stopped, because RunOptions.terminate is set")
        if isinstance(run_options, RunOptions):
            outputs = _core._run_until_stopped(self._model, feed, run_options._stop_flag)
        else:
            outputs = self._model.run(feed)
        return [outputs[self._output_numbers[name]] for name in output_names or ()] or outputs

    def _describe(self, info: TensorInfo) -> NodeArg:
        """A size that is not fixed gets the name that the file gave it, or else None."""

        kind = _TYPE_NAMES.get(str(info.dtype), str(info.dtype))
        shape = [
            size if isinstance(size, int) else self._origin.get(f"{info.name}:{axis}")
            for axis, size in enumerate(info.shape)
        ]
        return NodeArg(info.name, f"tensor({kind})", shape)


def get_available_providers() -> list[str]:
    """Always `["CPUExecutionProvider"]`. For a GPU, use `upslope.Model` with a `device`."""
    return [_PROVIDER]


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect, since sessions log nothing."""
