"""`torch.autograd`."""

from upslope.autograd import *  # noqa: F403
