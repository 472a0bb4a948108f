"""`torch.nn`."""

import importlib as _importlib

from upslope.nn import *  # noqa: F403
from upslope.torch.nn._layers import *  # noqa: F403

for _name in ("functional", "init", "utils"):
    globals()[_name] = _importlib.import_module(f"{__name__}.{_name}")
