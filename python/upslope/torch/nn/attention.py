"""`torch.nn.attention`. Upslope chooses its attention kernel itself."""

import enum

from upslope.torch._inert import ignored_block as sdpa_kernel

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """The names of PyTorch's attention kernels, which `sdpa_kernel` accepts."""

    MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION = range(4)
