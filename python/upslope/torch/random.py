"""`torch.random`."""

from upslope._random import *  # noqa: F403
