"""`torch.nn.init`."""

from upslope.nn.init import *  # noqa: F403
