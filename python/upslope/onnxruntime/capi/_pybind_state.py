"""Another name for the contents of `onnxruntime_pybind11_state`."""

from upslope.onnxruntime.capi._forward import forward
from upslope.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403

__getattr__ = forward
