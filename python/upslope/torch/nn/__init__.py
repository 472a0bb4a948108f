"""`torch.nn`."""

import importlib as _importlib

from upslope.nn import *  # noqa: F403
from upslope.torch.nn._adaptive import *  # noqa: F403
from upslope.torch.nn._internals import *  # noqa: F403
from upslope.torch.nn._layers import *  # noqa: F403
from upslope.torch.nn._lazy import *  # noqa: F403
from upslope.torch.nn._loss_layers import *  # noqa: F403
from upslope.torch.nn._module import *  # noqa: F403
from upslope.torch.nn.parallel import DataParallel as DataParallel
from upslope.torch.nn.parameter import UninitializedBuffer as UninitializedBuffer
from upslope.torch.nn.parameter import UninitializedParameter as UninitializedParameter

for _name in ("functional", "init", "utils"):
    globals()[_name] = _importlib.import_module(f"{__name__}.{_name}")
