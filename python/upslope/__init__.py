"""Compile neural networks ahead of time, and run them fast on ordinary CPUs."""

from upslope._core import Error, Model, TensorInfo, __version__, compile

__all__ = ["Error", "Model", "TensorInfo", "__version__", "compile"]
