"""Automatic differentiation: backward and forward mode, custom Functions, and their checks."""

import sys

from upslope import _function as function
from upslope._core import backward, grad, is_anomaly_enabled, to_dot
from upslope._derivatives import hessian, jacobian, jvp, vjp
from upslope._function import Function
from upslope._gradcheck import gradcheck, gradgradcheck
from upslope._modes import (
    detect_anomaly,
    enable_grad,
    no_grad,
    set_detect_anomaly,
    set_grad_enabled,
)

# Functions that are ported from PyTorch import once_differentiable from autograd.function.
sys.modules[f"{__name__}.function"] = function

__all__ = [
    "Function",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "function",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "hessian",
    "is_anomaly_enabled",
    "jacobian",
    "jvp",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
    "to_dot",
    "vjp",
]
