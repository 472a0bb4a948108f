"""`torch.utils.data`."""

from upslope.utils.data import *  # noqa: F403
