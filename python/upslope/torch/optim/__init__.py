"""`torch.optim`."""

import functools
import inspect
from typing import Any

from upslope._core import Error
from upslope.optim import LBFGS, SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, NAdam, RAdam, RMSprop
from upslope.torch.optim import lr_scheduler
from upslope.torch.optim._rarer import ASGD, Rprop
from upslope.torch.optim.optimizer import Optimizer, ParamsT, required

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "ParamsT",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
    "required",
]

# All but the last only choose among PyTorch's implementations of a step.
_KEYWORDS = {"foreach": None, "fused": None, "capturable": False, "differentiable": False}


def _accept_keywords(kind: Any) -> None:
    """Adds them to the constructor, and to its signature, in which programs look for "fused"."""
    construct, signature = kind.__init__, inspect.signature(kind.__init__)

    @functools.wraps(construct)
    def __init__(self: Optimizer, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("differentiable"):
            raise Error("a step is never recorded, so it cannot be differentiable")
        construct(self, *args, **{key: kwargs[key] for key in kwargs if key not in _KEYWORDS})

    added = {
        name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in _KEYWORDS.items()
    }
    parameters = list({**signature.parameters, **added}.values())
    vars(__init__)["__signature__"] = signature.replace(parameters=parameters)
    kind.__init__ = __init__


for _kind in (ASGD, SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, NAdam, RAdam, RMSprop, Rprop):
    _accept_keywords(_kind)
