"""`torch.nn.utils`."""

from upslope.nn.utils import *  # noqa: F403
