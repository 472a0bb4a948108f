from upslope import _operators as ops
from upslope._core import Error, Tensor


def widened(x: Tensor) -> Tensor:
    """16-bit floats are computed in float32, and rounded once at the end."""
    return x.float() if x.is_floating_point() and x.element_size() == 2 else x


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise Error(f"the reduction '{reduction}' is not 'mean', 'sum' or 'none'")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _check_shapes(input: Tensor, target: Tensor) -> None:
    """[n, 1] against [n] would compare every pair, and train on nonsense."""
    if target.ndim > 0 and input.shape != target.shape:
        raise Error(
            f"the input is {list(input.shape)} but the target {list(target.shape)}; "
            "reshape or expand one to match"
        )


def _gap(input: Tensor, target: Tensor) -> Tensor:
    _check_shapes(input, target)
    return input - target


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return _reduced(_gap(input, target).square(), reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return _reduced(_gap(input, target).abs(), reduction)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    gap = _gap(input, target)
    inner = gap.clamp(-delta, delta)
    return _reduced(inner * (gap - inner / 2), reduction)


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return huber_loss(input, target, reduction, beta) / beta


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    logs = widened(input).movedim(1 if input.ndim > 1 else 0, -1)
    if target.shape != logs.shape[:-1]:
        raise Error(f"nll_loss: the target must be {[*logs.shape[:-1]]}, not {[*target.shape]}")
    counts = target != ignore_index
    # An index below 0 would count from the end; this way it is out of range.
    classes = ops.where(counts, ops.where(target < 0, target - logs.shape[-1], target), 0)
    shares = counts.to(logs.dtype) if weight is None else weight[classes] * counts
    losses = ops.where(counts, -logs.gather(-1, classes.unsqueeze(-1)).squeeze(-1) * shares, 0)
    loss = losses.sum() / shares.sum() if reduction == "mean" else _reduced(losses, reduction)
    return loss.to(input.dtype)


def _bounded_log(x: Tensor) -> Tensor:
    """At least -100, with PyTorch's finite gradient at 0. It is NaN below 0."""
    return ops.where(x == 0, x * 1e12 - 100, ops.where(x == 0, 1, x).log().clamp_min(-100))


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    _check_shapes(input, target)
    wide = widened(input)
    losses = (target - 1) * _bounded_log(1 - wide) - target * _bounded_log(wide)
    return _reduced(losses if weight is None else losses * weight, reduction).to(input.dtype)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _check_shapes(input, target)
    positive = target if pos_weight is None else target * pos_weight
    losses = positive * ops.softplus(-input) + (1 - target) * ops.softplus(input)
    return _reduced(losses if weight is None else losses * weight, reduction)


def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    _check_shapes(input, target)
    logs = target if log_target else ops.where(target == 0, 1, target).log()
    losses = (target.exp() if log_target else target) * (logs - input)
    return (
        losses.sum() / input.shape[0] if reduction == "batchmean" else _reduced(losses, reduction)
    )
