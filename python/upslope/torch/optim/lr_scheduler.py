"""`torch.optim.lr_scheduler`."""

from upslope.optim import lr_scheduler as _own
from upslope.optim.lr_scheduler import *  # noqa: F403

__all__ = list(_own.__all__)

_LRScheduler = _own.LRScheduler
