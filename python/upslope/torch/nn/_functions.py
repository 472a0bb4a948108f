"""The rarer functions of `torch.nn.functional`, each a few lines over Upslope's operators."""

import math

from upslope import _operators as ops
from upslope._core import DType, Error, Tensor
from upslope.nn import functional as F
from upslope.nn._layers import Sizes, as_tuple
from upslope.nn._widening import narrowed, widened
from upslope.nn.functional import _in_place

__all__ = [
    "alpha_dropout",
    "bilinear",
    "celu",
    "celu_",
    "channel_shuffle",
    "dropout1d",
    "dropout3d",
    "elu_",
    "feature_alpha_dropout",
    "gumbel_softmax",
    "hardshrink",
    "hardtanh_",
    "leaky_relu_",
    "local_response_norm",
    "log_softmax",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "pairwise_distance",
    "pdist",
    "relu_",
    "rrelu",
    "selu",
    "selu_",
    "softmax",
    "softmin",
    "softshrink",
    "softsign",
    "tanhshrink",
    "threshold",
    "threshold_",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

# With these, selu keeps the mean and the variance of standard normal inputs.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
Scales = float | tuple[float, ...] | list[float]


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The scaled `elu` of self-normalising networks: `1.0507 * elu(input, 1.6733)`."""
    if inplace:
        return _in_place(selu, input)
    return narrowed(ops.elu(widened(input), _SELU_ALPHA) * _SELU_SCALE, input)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """An `elu` with a continuous slope: `alpha * (exp(x / alpha) - 1)` for each negative x."""
    if alpha == 0:
        raise Error("celu: alpha cannot be 0")
    if inplace:
        return _in_place(celu, input, alpha)
    negative = alpha * ops.expm1(widened(input).clamp(max=0) / alpha)
    return ops.where(input > 0, input, narrowed(negative, input))


def _threshold(input: Tensor, bound: float, value: float) -> Tensor:
    return input.masked_fill(input <= bound, value)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Replaces each element that is at most `threshold` with `value`."""
    if inplace:
        return _in_place(_threshold, input, threshold, value)
    return _threshold(input, threshold, value)


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """A `leaky_relu` with slopes from `lower` to `upper`: random in training, else their mean."""
    if lower > upper:
        raise Error(f"rrelu: lower {lower} is above upper {upper}")
    if not training:
        return F.leaky_relu(input, (lower + upper) / 2, inplace)
    gains = ops.where(input > 0, 1, ops.rand_like(input) * (upper - lower) + lower)
    return input.mul_(gains) if inplace else input * gains


def relu_(input: Tensor) -> Tensor:
    """`relu` in place."""
    return input.relu_()


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu` in place."""
    return F.elu(input, alpha, True)


def selu_(input: Tensor) -> Tensor:
    """`selu` in place."""
    return selu(input, True)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`celu` in place."""
    return celu(input, alpha, True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu` in place."""
    return F.leaky_relu(input, negative_slope, True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh` in place."""
    return F.hardtanh(input, min_val, max_val, True)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """`threshold` in place."""
    return _in_place(_threshold, input, threshold, value)


def softsign(input: Tensor) -> Tensor:
    """`x / (1 + abs(x))` for each element x."""
    return input / (input.abs() + 1)


def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)` for each element x."""
    return input - input.tanh()


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zeroes the elements that are within `lambd` of zero."""
    return input.masked_fill(input.abs() <= lambd, 0)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Moves each element toward zero by `lambd`, and no further than zero."""
    if lambd < 0:
        raise Error(f"softshrink: lambd must be at least 0, not {lambd}")
    return input - input.clamp(-lambd, lambd)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """`upslope.nn.functional.softmax`, with PyTorch's positions."""
    return F.softmax(input, dim, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """`upslope.nn.functional.log_softmax`, with PyTorch's positions."""
    return F.log_softmax(input, dim, dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """The `softmax` of minus the input."""
    return F.softmax(-input, dim, dtype)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """Draws a nearly one-hot sample along `dim`, with gradients. A lower `tau` is nearer.

    With `hard` it is one-hot, but has the gradient of the soft one. `eps` has no effect, as in
    PyTorch.
    """
    wide = widened(logits)
    uniform = ops.rand_like(wide).clamp(min=1e-20)
    soft = narrowed(((wide - (-uniform.log()).log()) / tau).softmax(dim), logits)
    if not hard:
        return soft
    return ops.zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1) + (soft - soft.detach())


def _channel_dropout(input: Tensor, axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    if input.ndim == axes + 2:
        return F.dropout2d(input, p, training, inplace)
    dropped = F.dropout2d(input.unsqueeze(0), p, training, inplace)
    return input if inplace else dropped.squeeze(0)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout2d` for `[batch, channels, length]`, or that without the batch axis."""
    if input.ndim not in (2, 3):
        raise Error(f"dropout1d: the input must have 3 or 2 axes, but is {list(input.shape)}")
    return _channel_dropout(input, 1, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout2d` for `[batch, channels, depth, height, width]`, or that without the batch axis."""
    return _channel_dropout(input, 3, p, training, inplace)


def _alpha_dropout(input: Tensor, mask_shape: tuple[int, ...], p: float, inplace: bool) -> Tensor:
    floor = -_SELU_ALPHA * _SELU_SCALE
    is_dropped = F.dropout(input.new_ones(mask_shape), p) == 0
    gain = ((1 + p * floor**2) * (1 - p)) ** -0.5 if p < 1 else 0
    result = (input.masked_fill(is_dropped, floor) - p * floor) * gain
    return input.copy_(result) if inplace else result


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """The dropout for `selu`: it drops to that one's floor, and keeps mean 0 and variance 1."""
    return _alpha_dropout(input, input.shape, p, inplace) if training else input


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """An `alpha_dropout` of whole channels of `[batch, channels, ...]`."""
    mask_shape = (*input.shape[:2], *[1] * (input.ndim - 2))
    return _alpha_dropout(input, mask_shape, p, inplace) if training else input


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each k, with the vectors on the last axis."""
    products = F.linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result = (products @ input1.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm distance of each row of a matrix to each later row, as one vector."""
    if input.ndim != 2:
        raise Error(f"pdist: the input must be a matrix, not {list(input.shape)}")
    rows = range(max(len(input) - 1, 1))
    return ops.cat([(input[i : i + 1] - input[i + 1 :]).norm(p, 1) for i in rows])


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides by `(k + alpha * m) ** beta`, for the mean square m of `size` nearby channels."""
    wide = widened(input)
    squares = F.pad(wide.square().flatten(2), (0, 0, size // 2, (size - 1) // 2))
    means = F.avg_pool2d(squares.unsqueeze(1), (size, 1), 1).reshape(input.shape)
    return narrowed(wide / (k + alpha * means) ** beta, input)


def _lp_pool(
    input: Tensor, p: float, window: tuple[int, ...], stride: Sizes | None, ceil_mode: bool
) -> Tensor:
    if p == 0 or math.isinf(p):
        raise Error(f"lp_pool: the norm_type must be finite and not 0, but is {p}")
    pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(window) - 1]
    sums = pool(widened(input) ** p, window, stride, 0, ceil_mode) * math.prod(window)
    is_zero = sums == 0  # where the root's gradient would be infinite
    return narrowed((sums.masked_fill(is_zero, 1) ** (1 / p)).masked_fill(is_zero, 0), input)


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` of each window on the last axis."""
    return _lp_pool(input, norm_type, as_tuple(kernel_size, 1), stride, ceil_mode)


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` of each window on the last two axes."""
    return _lp_pool(input, norm_type, as_tuple(kernel_size, 2), stride, ceil_mode)


def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` of each window on the last three axes."""
    return _lp_pool(input, norm_type, as_tuple(kernel_size, 3), stride, ceil_mode)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """A copy that interleaves the channels, on axis 1, of `groups` equal groups."""
    return ops.stack(input.unflatten(1, (groups, -1)).unbind(1), 2).flatten(1, 2)


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`."""
    return F.interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: Tensor, size: Sizes | None = None, scale_factor: Scales | None = None
) -> Tensor:
    """`interpolate` in the mode "nearest"."""
    return F.interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Scales | None = None
) -> Tensor:
    """`interpolate` in the mode "bilinear", with aligned corners."""
    return F.interpolate(input, size, scale_factor, "bilinear", True)
