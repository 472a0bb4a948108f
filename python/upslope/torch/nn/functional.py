"""`torch.nn.functional`."""

from upslope.nn.functional import *  # noqa: F403
