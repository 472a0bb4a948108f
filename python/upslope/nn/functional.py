"""The layers as functions, under the names of torch.nn.functional."""

import warnings as _warnings

from upslope import _core
from upslope import _operators as _ops
from upslope._core import DType, Error, Tensor
from upslope._operators import adaptive_avg_pool1d as adaptive_avg_pool1d
from upslope._operators import adaptive_avg_pool2d as adaptive_avg_pool2d
from upslope._operators import adaptive_avg_pool3d as adaptive_avg_pool3d
from upslope._operators import adaptive_max_pool1d as adaptive_max_pool1d
from upslope._operators import adaptive_max_pool2d as adaptive_max_pool2d
from upslope._operators import adaptive_max_pool3d as adaptive_max_pool3d
from upslope._operators import avg_pool1d as avg_pool1d
from upslope._operators import avg_pool2d as avg_pool2d
from upslope._operators import avg_pool3d as avg_pool3d
from upslope._operators import batch_norm as batch_norm
from upslope._operators import conv1d as conv1d
from upslope._operators import conv2d as conv2d
from upslope._operators import conv3d as conv3d
from upslope._operators import conv_transpose1d as conv_transpose1d
from upslope._operators import conv_transpose2d as conv_transpose2d
from upslope._operators import conv_transpose3d as conv_transpose3d
from upslope._operators import cross_entropy as cross_entropy
from upslope._operators import dropout as dropout
from upslope._operators import embedding as embedding
from upslope._operators import gelu as gelu
from upslope._operators import group_norm as group_norm
from upslope._operators import interpolate as interpolate
from upslope._operators import layer_norm as layer_norm
from upslope._operators import linear as linear
from upslope._operators import max_pool1d as max_pool1d
from upslope._operators import max_pool2d as max_pool2d
from upslope._operators import max_pool3d as max_pool3d
from upslope._operators import pad as pad
from upslope._operators import rms_norm as rms_norm
from upslope._operators import scaled_dot_product_attention as scaled_dot_product_attention
from upslope._operators import sigmoid as sigmoid
from upslope._operators import tanh as tanh
from upslope.nn._composite import composite as _composite
from upslope.nn._loss_functions import binary_cross_entropy as binary_cross_entropy
from upslope.nn._loss_functions import (
    binary_cross_entropy_with_logits as binary_cross_entropy_with_logits,
)
from upslope.nn._loss_functions import huber_loss as huber_loss
from upslope.nn._loss_functions import kl_div as kl_div
from upslope.nn._loss_functions import l1_loss as l1_loss
from upslope.nn._loss_functions import mse_loss as mse_loss
from upslope.nn._loss_functions import narrowed as _narrowed
from upslope.nn._loss_functions import nll_loss as nll_loss
from upslope.nn._loss_functions import smooth_l1_loss as smooth_l1_loss
from upslope.nn._loss_functions import widened as _widened


def _deliver(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return input.copy_(result) if inplace else result


def _source(input: Tensor, inplace: bool) -> Tensor:
    """Backward may need the values that a write in place replaces."""
    return input.clone() if inplace and input.requires_grad else input


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else _ops.relu(input)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    if min_val > max_val:
        raise Error(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    if not (input.requires_grad and _core.is_grad_enabled()):
        return input.clamp_(min_val, max_val) if inplace else input.clamp(min_val, max_val)
    clamped = input.detach().clamp(min_val, max_val)  # unlike clamp, no gradient at the bounds
    return _deliver(
        input, _ops.where((input > min_val) & (input < max_val), input, clamped), inplace
    )


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _deliver(input, _ops.leaky_relu(_source(input, inplace), negative_slope), inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _deliver(input, _ops.elu(_source(input, inplace), alpha), inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _deliver(input, _ops.silu(_source(input, inplace)), inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return _deliver(input, _ops.hardsigmoid(_source(input, inplace)), inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return _deliver(input, _ops.hardswish(_source(input, inplace)), inplace)


@_composite
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    x = _source(input, inplace)
    return _deliver(input, x * _ops.softplus(x).tanh(), inplace)


@_composite
def softplus(input: Tensor, beta: float = 1.0) -> Tensor:
    if beta == 1:
        return _ops.softplus(input)
    return (_ops.softplus(_widened(input) * beta) / beta).to(input.dtype)


@_composite
def logsigmoid(input: Tensor) -> Tensor:
    return -_ops.softplus(-input)


def _softmax_axis(input: Tensor, dim: int | None, axis: int | None) -> int:
    if dim is not None and axis is not None:
        raise TypeError("axis is another name for dim; give only one")
    if (given := axis if dim is None else dim) is not None:
        return given
    implied = 0 if input.ndim in (0, 1, 3) else 1
    if input.ndim > 2:
        _warnings.warn(
            f"with no dim, a softmax of {input.ndim} axes is along axis {implied}, as in PyTorch; "
            "pass dim=-1 for the last",
            stacklevel=3,
        )
    return implied


def softmax(
    input: Tensor, dim: int | None = None, dtype: DType | None = None, *, axis: int | None = None
) -> Tensor:
    """Exponentials that sum to 1 along `dim`: by default 0 for one or three axes, and else 1."""
    return _ops.softmax(input, _softmax_axis(input, dim, axis), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, dtype: DType | None = None, *, axis: int | None = None
) -> Tensor:
    """The logarithm of `softmax`, with the same default for `dim`."""
    return _ops.log_softmax(input, _softmax_axis(input, dim, axis), dtype)


@_composite
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    channels = input.shape[min(input.ndim - 1, 1)] if input.ndim else 1
    if isinstance(channels, int) and weight.numel() not in (1, channels):
        raise Error(f"prelu: there are {weight.numel()} slopes for {channels} channel(s)")
    slopes = weight.reshape([-1, *[1] * (input.ndim - 2)] if input.ndim else [])
    return _ops.where(input > 0, input, input * slopes)


@_composite
def glu(input: Tensor, dim: int = -1) -> Tensor:
    if isinstance(size := input.shape[dim], int) and size % 2 != 0:
        raise Error(f"glu: axis {dim} has {size} elements, and must have an even number")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Drops whole channels. The input is [batch, channels, ...], whatever its number of axes."""
    if not training or p == 0:
        return input
    if input.ndim < 2:
        raise Error(f"dropout2d: needs axes for the batch and the channels, not {[*input.shape]}")
    mask = dropout(input.new_ones(*input.shape[:2], *[1] * (input.ndim - 2)), p)
    return input.mul_(mask) if inplace else input * mask


@_composite
def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    wide = _widened(input)
    unit = wide / wide.norm(p, dim, keepdim=True).clamp_min(eps)
    return unit if wide is input else unit.to(input.dtype)


@_composite
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    if x1.shape != x2.shape or x1.dtype != x2.dtype:  # they must agree before the norms
        x1, x2 = x1 + _ops.zeros_like(x2), x2 + _ops.zeros_like(x1)
    first, second = (normalize(_widened(x), 2, dim, eps) for x in (x1, x2))
    return _narrowed((first * second).sum(dim), x1)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    count = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    zeros = _ops.zeros(*tensor.shape, count, dtype=tensor.long().dtype, device=tensor.device)
    if tensor.is_floating_point():
        raise Error(f"one_hot: needs integers, not {tensor.dtype.name}")
    classes = tensor.long()
    # An index below 0 would count from the end; this way it is out of range.
    return zeros.scatter(-1, _ops.where(classes < 0, classes - count, classes).unsqueeze(-1), 1)
