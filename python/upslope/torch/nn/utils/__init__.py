"""`torch.nn.utils`."""

import copy
import sys
from typing import Any

from upslope._core import Error, Tensor
from upslope.nn import Module, Parameter
from upslope.nn import utils as _utils
from upslope.nn.utils import *  # noqa: F403
from upslope.nn.utils._norm_hooks import SpectralNorm, WeightNorm

__all__ = [
    "SpectralNorm",
    "WeightNorm",
    "clip_grad_norm",
    "fuse_conv_bn_eval",
    "fuse_conv_bn_weights",
    "fuse_linear_bn_eval",
    "skip_init",
]
__all__ += _utils.__all__
clip_grad_norm = _utils.clip_grad_norm_

for _name in ("parametrizations", "parametrize", "rnn"):
    sys.modules[f"{__name__}.{_name}"] = getattr(_utils, _name)


def skip_init(module_cls: Any, *args: Any, device: str = "cpu", **kwargs: Any) -> Any:
    """Makes a module without drawing its weights. Its class must take `device`."""
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)


def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one layer that does the work of a layer and a batch norm after it."""
    scale = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
    bias = ((0 if conv_b is None else conv_b) - bn_rm) * scale + (0 if bn_b is None else bn_b)
    weight = conv_w * scale.view(-1, *[1] * (conv_w.ndim - 1 - transpose))
    is_trained = conv_w.requires_grad
    return Parameter(weight.to(conv_w), is_trained), Parameter(bias.to(conv_w), is_trained)


def fuse_conv_bn_eval(conv: Module, bn: Module, transpose: bool = False) -> Module:
    """A copy of a convolution or linear layer that also does the work of a batch norm after it."""
    if conv.training or bn.training or bn.running_mean is None:
        raise Error("only layers in eval mode can be fused, and the norm needs running statistics")
    fused, norm = copy.deepcopy(conv), (bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias)
    fused.weight, fused.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *norm, transpose)
    return fused


fuse_linear_bn_eval = fuse_conv_bn_eval
