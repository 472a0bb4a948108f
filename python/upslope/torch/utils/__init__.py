"""`torch.utils`."""

from upslope.torch.utils import data as data
