"""PyTorch's rarer losses, and the looser ways in which it lets programs call the common ones."""

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from upslope import _operators as ops
from upslope._core import Error, Tensor
from upslope.nn import functional as F
from upslope.torch._keywords import legacy_reduction
from upslope.torch.nn._functions import pairwise_distance

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cross_entropy",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "margin_ranking_loss",
    "mse_loss",
    "multi_margin_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]
R = TypeVar("R")


def _wrapping(function: Callable[..., R], wrapper: Callable[..., R]) -> Callable[..., R]:
    functools.update_wrapper(wrapper, function)
    wrapper.__module__ = __name__  # where pickle will find it
    return wrapper


def with_legacy_reduction(function: Callable[..., R]) -> Callable[..., R]:
    """Adds `size_average` and `reduce`, and with them PyTorch's positions for the other options.

    The options must be keyword-only. `size_average` goes before them all, and `reduce` before
    `reduction`.
    """
    parameters = inspect.signature(function).parameters.values()
    options = ["size_average", *(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)]
    options.insert(options.index("reduction"), "reduce")
    leading = sum(p.kind is not p.KEYWORD_ONLY for p in parameters)

    def call(*args: Any, **kwargs: Any) -> R:
        if extra := dict(zip(options, args[leading:], strict=False)):
            if len(args) > leading + len(options) or extra.keys() & kwargs.keys():
                raise TypeError(f"{function.__qualname__}() got too many or repeated arguments")
            kwargs |= extra
        legacy = kwargs.pop("size_average", None), kwargs.pop("reduce", None)
        if legacy != (None, None):
            kwargs["reduction"] = legacy_reduction(*legacy, "mean")
        return function(*args[:leading], **kwargs)

    return _wrapping(function, call)


def broadcast_pair(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """PyTorch warns of a target of another shape, which Upslope's own losses refuse."""
    if not isinstance(target, Tensor) or not target.ndim or input.shape == target.shape:
        return input, target
    warnings.warn(
        f"the input is {list(input.shape)} but the target {list(target.shape)}, so they are "
        "broadcast; if that is not meant, reshape one to match",
        stacklevel=3,
    )
    shape = (input.detach() - target.detach()).shape
    return input.expand(shape), target.expand(shape)


def _broadcasting(function: Callable[..., R]) -> Callable[..., R]:
    def call(input: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> R:
        return function(*broadcast_pair(input, target), *args, **kwargs)

    return _wrapping(function, call)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise Error(f"the reduction '{reduction}' is not 'mean', 'sum' or 'none'")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _weighted(function: Callable[..., Tensor], divides_by_weights: bool) -> Callable[..., Tensor]:
    """Adds `weight`, a factor for each element."""

    def call(*args: Any, weight: Tensor | None = None, **kwargs: Any) -> Tensor:
        if weight is None:
            return function(*args, **kwargs)
        reduction = kwargs.pop("reduction", "mean")
        losses = function(*args, reduction="none", **kwargs)
        if weight.shape != losses.shape:
            raise Error(f"the weight is {list(weight.shape)}, but the input {list(losses.shape)}")
        if divides_by_weights and reduction == "mean":
            return (losses * weight).sum() / weight.sum()
        return _reduced(losses * weight, reduction)

    return _wrapping(function, call)


binary_cross_entropy = with_legacy_reduction(F.binary_cross_entropy)
binary_cross_entropy_with_logits = with_legacy_reduction(F.binary_cross_entropy_with_logits)
cross_entropy = with_legacy_reduction(F.cross_entropy)
nll_loss = with_legacy_reduction(F.nll_loss)
huber_loss = _broadcasting(_weighted(F.huber_loss, False))
kl_div = _broadcasting(with_legacy_reduction(F.kl_div))
l1_loss = _broadcasting(with_legacy_reduction(_weighted(F.l1_loss, True)))
mse_loss = _broadcasting(with_legacy_reduction(_weighted(F.mse_loss, True)))
smooth_l1_loss = _broadcasting(with_legacy_reduction(F.smooth_l1_loss))


@with_legacy_reduction
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`: a target of 1 ranks `input1` higher."""
    if not input1.ndim == input2.ndim == target.ndim:
        raise Error("margin_ranking_loss: the inputs and the target must have equally many axes")
    return _reduced((margin - target * (input1 - input2)).clamp(min=0), reduction)


@with_legacy_reduction
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """The input, a distance, where the target is 1, and `max(0, margin - input)` where it is -1."""
    shortfall = (margin - input).clamp(min=0)
    losses = ops.where(target != -1, input, 0) + ops.where(target != 1, shortfall, 0)
    return _reduced(losses, reduction)


@with_legacy_reduction
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """For two rows, `1 - cosine` if the target is 1, or `max(0, cosine - margin)` if -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise Error("cosine_embedding_loss: takes two matrices and a vector, or one sample of each")
    cosine = F.cosine_similarity(input1, input2, -1, 1e-6)
    excess = (cosine - margin).clamp(min=0)
    losses = ops.where(target == 1, 1 - cosine, 0) + ops.where(target == -1, excess, 0)
    return _reduced(losses, reduction)


@with_legacy_reduction
def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    return _reduced(ops.softplus(-target * input), reduction)


@with_legacy_reduction
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Each sample's mean `binary_cross_entropy_with_logits` over the classes, on the last axis."""
    losses = F.binary_cross_entropy_with_logits(input, target, weight, reduction="none")
    return _reduced(losses.mean(-1), reduction)


@with_legacy_reduction
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss for many classes: each other score should be `margin` below the target's.

    The shortfalls are raised to the power `p`, summed, and divided by the number of classes.
    """
    if p not in (1, 2):
        raise Error(f"multi_margin_loss: p must be 1 or 2, not {p}")
    classes = target.reshape(input.shape[:-1])
    is_target = F.one_hot(classes, input.shape[-1]).bool()
    shortfalls = (margin - input.gather(-1, classes.unsqueeze(-1)) + input).relu()
    losses = (shortfalls.masked_fill(is_target, 0) ** p).mean(-1)
    return _reduced(losses if weight is None else losses * weight[classes], reduction)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, with `pairwise_distance` as d.

    `distance_function` replaces d. With `swap`, the negative's distance is that to the nearer of
    the other two.
    """
    if margin <= 0:
        raise Error(f"the margin of a triplet loss must be above 0, not {margin}")
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = ops.minimum(far, distance(positive, negative))
    return _reduced((margin + near - far).clamp(min=0), reduction)


@with_legacy_reduction
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` for the `pairwise_distance` with this `p` and `eps`."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=functools.partial(pairwise_distance, p=p, eps=eps),
        margin=margin,
        swap=swap,
        reduction=reduction,
    )


@with_legacy_reduction
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)`. The input is the rate, or with `log_input` its logarithm.

    `full` adds Stirling's approximation of `log(target!)`.
    """
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        count = target.clamp(min=1)
        stirling = count * count.log() - count + (2 * math.pi * count).log() / 2
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return _reduced(losses, reduction)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + (input - target) ** 2 / var) / 2`, and with `full` also `log(2 * pi) / 2`.

    `var` may lack the input's last axis. It counts as at least `eps`, but keeps its gradient below.
    """
    var = var if isinstance(var, Tensor) else ops.full_like(input, var)
    if var.shape == input.shape[:-1]:
        var = var.unsqueeze(-1)
    if var.ndim != input.ndim:
        raise Error(f"gaussian_nll_loss: var is {list(var.shape)}, for {list(input.shape)}")
    if (var < 0).any():
        raise Error("gaussian_nll_loss: var has a negative element")
    var = var.detach().clamp(min=eps) + (var - var.detach())
    losses = (var.log() + (input - target).square() / var) / 2
    return _reduced(losses + math.log(2 * math.pi) / 2 if full else losses, reduction)
