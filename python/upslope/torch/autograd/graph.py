"""`torch.autograd.graph`."""

from upslope._core import Node
from upslope.torch._inert import ignored_block

__all__ = ["Node", "save_on_cpu"]

save_on_cpu = ignored_block  # saved tensors stay on their devices, which changes no result
