"""`torch.utils.hooks`."""

from upslope.nn._hooks import RemovableHandle

__all__ = ["RemovableHandle"]
