"""Layers that pad, unfold or rearrange images."""

__all__: list[str] = []
