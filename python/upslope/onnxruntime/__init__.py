"""ONNX Runtime's Python interface, running on Upslope.

```python
import upslope.onnxruntime as ort

session = ort.InferenceSession("model.onnx")
outputs = session.run(None, {"input": array})
```

`python -m upslope.onnxruntime script.py` runs a program whose own `import onnxruntime` gets this
package, and `install` does the same from inside one. `__version__` is that of the ONNX Runtime
whose interface this follows. Calls that only tune ONNX Runtime, such as
`disable_telemetry_events`, are accepted and not listed here.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from upslope.onnxruntime import _refusals, _switch, _version
from upslope.onnxruntime._binding import IOBinding
from upslope.onnxruntime._environment import OrtAllocatorType as OrtAllocatorType
from upslope.onnxruntime._environment import OrtArenaCfg as OrtArenaCfg
from upslope.onnxruntime._environment import OrtMemoryInfo as OrtMemoryInfo
from upslope.onnxruntime._environment import OrtMemType as OrtMemType
from upslope.onnxruntime._environment import (
    create_and_register_allocator as create_and_register_allocator,
)
from upslope.onnxruntime._environment import (
    create_and_register_allocator_v2 as create_and_register_allocator_v2,
)
from upslope.onnxruntime._environment import disable_telemetry_events as disable_telemetry_events
from upslope.onnxruntime._environment import enable_telemetry_events as enable_telemetry_events
from upslope.onnxruntime._environment import get_build_info as get_build_info
from upslope.onnxruntime._environment import get_version_string as get_version_string
from upslope.onnxruntime._environment import has_collective_ops as has_collective_ops
from upslope.onnxruntime._environment import preload_dlls as preload_dlls
from upslope.onnxruntime._environment import print_debug_info as print_debug_info
from upslope.onnxruntime._environment import set_default_logger_severity
from upslope.onnxruntime._environment import (
    set_default_logger_verbosity as set_default_logger_verbosity,
)
from upslope.onnxruntime._environment import (
    set_global_thread_pool_sizes as set_global_thread_pool_sizes,
)
from upslope.onnxruntime._environment import set_seed as set_seed
from upslope.onnxruntime._interface import ModelMetadata, NodeArg
from upslope.onnxruntime._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from upslope.onnxruntime._options import ExecutionOrder as ExecutionOrder
from upslope.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from upslope.onnxruntime._session import InferenceSession
from upslope.onnxruntime._switch import install
from upslope.onnxruntime._value import OrtValue

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
]
__version__ = _version.VERSION

SessionIOBinding = IOBinding

if not _TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name == "capi":  # programs use it without importing it
            return _importlib.import_module(f"{__name__}.capi")
        return _refusals.missing_from_package(name)


# It also serves a program that only puts this package into sys.modules as "onnxruntime".
_switch.FINDER.put_first()
