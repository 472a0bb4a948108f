"""`torch.distributions`."""

# ruff: noqa: F403
import importlib as _importlib

from upslope.distributions import *
from upslope.torch.distributions._rarer import *
from upslope.torch.distributions.constraint_registry import *
from upslope.torch.distributions.transforms import *

# These have more names than Upslope's own, which the first import has brought.
for _name in ("constraints", "transforms", "utils"):
    globals()[_name] = _importlib.import_module(f"{__name__}.{_name}")
