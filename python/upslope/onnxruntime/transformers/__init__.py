"""The part of ONNX Runtime's transformer tools that serves a model. The optimizer is refused."""

__all__: list[str] = []
