"""The options of sessions and of runs."""

import enum
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from upslope.onnxruntime import _errors
from upslope.onnxruntime._refusals import FEED_ADAPTERS, NAME_PROVIDERS, RefusesByName
from upslope.onnxruntime._value import OrtValue, checked_value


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


class ExecutionOrder(enum.IntEnum):
    """The values of `SessionOptions.execution_order`. Upslope orders operators by itself."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise _errors.MissingEntry(f"no config entry has the key {key!r}")
    return entries[key]


def _checked_size(name: str, size: int) -> int:
    if operator.index(size) < 0:
        raise _errors.InvalidValue(f"the size of {name!r} cannot be {size}; it must be 0 or more")
    return operator.index(size)


@dataclass
class RunOptions(RefusesByName):
    """Options for `InferenceSession.run`. `terminate` stops runs; the rest have no effect."""

    _refused: ClassVar = {"add_active_adapter": FEED_ADAPTERS}

    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""

    def __post_init__(self) -> None:
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._stop_flag = bytearray(1)  # a run reads it without the GIL

    @property
    def terminate(self) -> bool:
        """While True, runs with these options raise `Fail`, even those that are under way."""
        return bool(self._stop_flag[0])

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop_flag[0] = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Stores a setting for `get_run_config_entry`. No setting affects Upslope."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """Returns a stored setting, or raises an `upslope.Error` that is also a `KeyError`."""
        return _entry(self._entries, key)


class SessionOptions(RefusesByName):
    """Options for an `InferenceSession`, set as attributes.

    - `intra_op_num_threads` caps the threads of each run; 0 sets no cap.
    - `enable_profiling` times each layer, for a trace whose path starts with `profile_file_prefix`.
    - `optimized_model_filepath` gets a copy of the model, with these options' sizes and
      initializers in it. Upslope keeps what it compiles in its own cache.

    The other attributes tune ONNX Runtime, and have no effect here.
    """

    _refused: ClassVar = {
        "add_external_initializers_from_files_in_memory": "call add_external_initializers",
        "add_provider_for_devices": NAME_PROVIDERS,
        "register_custom_ops_library": "compile the model with an op_file, and open the .om file",
        "set_load_cancellation_flag": "let the load finish",
        "set_provider_selection_policy": NAME_PROVIDERS,
        "set_provider_selection_policy_delegate": NAME_PROVIDERS,
    }

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.enable_profiling = False
        self.profile_file_prefix = "onnxruntime_profile_"
        self.log_severity_level = 2
        self.log_verbosity_level = 0
        self.logid = ""
        self.optimized_model_filepath = ""
        self.use_deterministic_compute = False
        self.use_per_session_threads = True
        self._entries: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._denoted_sizes: dict[str, int] = {}
        self._weights: dict[str, NDArray[Any]] = {}
        self._providers: list[tuple[str, Mapping[str, str]]] = []

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Stores a setting. Most tune ONNX Runtime, and have no effect here.

        "session.model_external_initializers_file_folder_path" says where a model that is given as
        bytes has its external data. "session.disable_cpu_ep_fallback", set to "1", keeps a session
        from leaving the GPU for the CPU.
        """
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Returns a stored setting, or raises an `upslope.Error` that is also a `KeyError`."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Fixes the size of each input axis that the model gives this name."""
        self._sizes[dim_name] = _checked_size(dim_name, dim_value)

    def add_free_dimension_override_by_denotation(self, denotation: str, dim_value: int) -> None:
        """Fixes the size of each input axis that has this denotation, such as "DATA_BATCH"."""
        self._denoted_sizes[denotation] = _checked_size(denotation, dim_value)

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        """Replaces the model's initializer of this name, in the sessions that are made later."""
        self._weights[name] = checked_value(ort_value, name).numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Calls `add_initializer` for each pair, so that the model needs no file for their data."""
        if len(names) != len(values):
            raise _errors.InvalidValue(f"there are {len(names)} names, but {len(values)} values")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_provider(self, provider_name: str, provider_options: Mapping[str, str]) -> None:
        """Adds a provider, for sessions that are given no `providers`."""
        self._providers.append((provider_name, dict(provider_options)))

    def has_providers(self) -> bool:
        """Whether `add_provider` has been called."""
        return bool(self._providers)
