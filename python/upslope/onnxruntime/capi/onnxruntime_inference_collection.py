"""Offers the names in `upslope.onnxruntime`, and `Session` as another for `InferenceSession`."""

from upslope.onnxruntime._session import InferenceSession
from upslope.onnxruntime.capi._forward import forward

__all__: list[str] = []
__getattr__ = forward

Session = InferenceSession
