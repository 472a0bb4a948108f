"""The modules from which programs import ONNX Runtime's classes by their full paths."""

from upslope.onnxruntime.capi import _pybind_state as _pybind_state
from upslope.onnxruntime.capi import (
    onnxruntime_inference_collection as onnxruntime_inference_collection,
)
from upslope.onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state

__all__: list[str] = []
