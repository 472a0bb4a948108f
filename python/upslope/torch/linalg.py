"""`torch.linalg`."""

from upslope.linalg import *  # noqa: F403
