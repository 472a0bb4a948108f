"""`torch.optim.lr_scheduler`."""

from upslope.optim.lr_scheduler import *  # noqa: F403
