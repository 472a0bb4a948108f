"""`torch.nn.init`."""

from upslope.nn import init as _init
from upslope.nn.init import *  # noqa: F403
from upslope.nn.init import _calculate_correct_fan, _calculate_fan_in_and_fan_out  # noqa: F401

__all__ = list(_init.__all__)

# The initialisers' first names had no underscore.
for _name in [name for name in __all__ if name.endswith("_")]:
    globals()[_name[:-1]] = globals()[f"_no_grad_{_name}"] = getattr(_init, _name)
