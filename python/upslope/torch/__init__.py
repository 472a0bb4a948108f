"""PyTorch's Python interface, running on Upslope."""

import importlib as _importlib

from upslope import *  # noqa: F403
from upslope.torch._foreach import *  # noqa: F403
from upslope.torch._math_aliases import *  # noqa: F403
from upslope.torch._shape_aliases import *  # noqa: F403
from upslope.torch._tensor import *  # noqa: F403

for _name in (
    "amp autograd distributions func linalg nn optim random special testing utils"
).split():
    globals()[_name] = _importlib.import_module(f"{__name__}.{_name}")
