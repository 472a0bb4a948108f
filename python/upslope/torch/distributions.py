"""`torch.distributions`."""

from upslope.distributions import *  # noqa: F403
