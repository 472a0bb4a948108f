"""`torch.optim`."""

from upslope.optim import *  # noqa: F403
