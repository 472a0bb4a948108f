import math

from upslope import _operators as ops
from upslope._core import Context, Error, Tensor
from upslope._function import Function
from upslope.nn._composite import composite


def widened(x: Tensor) -> Tensor:
    """16-bit floats are computed in float32, and rounded once at the end."""
    x = x if isinstance(x, Tensor) else ops.as_tensor(x)
    return x.float() if x.is_floating_point() and x.element_size() == 2 else x


def narrowed(result: Tensor, *operands: Tensor) -> Tensor:
    """Undoes `widened`, unless an operand with axes was wider to begin with."""
    first, *others = map(ops.as_tensor, operands)
    if not first.is_floating_point() or first.element_size() != 2:
        return result
    is_mixed = any(x.ndim and x.is_floating_point() and x.dtype != first.dtype for x in others)
    return result if is_mixed else result.to(first.dtype)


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


def _weighted(losses: Tensor, weight: Tensor | None, name: str = "weight") -> Tensor:
    if weight is None:
        return losses
    product = losses * weight
    if product.shape != losses.shape:
        raise Error(f"the {name} is {[*weight.shape]}, and must broadcast to {[*losses.shape]}")
    return product


def _gap(input: Tensor, target: Tensor) -> Tensor:
    _check_shapes(input, target)
    return input - target


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return _reduced(_gap(input, target).square(), reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return _reduced(_gap(input, target).abs(), reduction)


def _wide_huber(input: Tensor, target: Tensor, delta: float) -> Tensor:
    gap = _gap(widened(input), target)
    inner = gap.clamp(-delta, delta)
    return inner * (gap - inner / 2)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    if not delta > 0:
        raise Error(f"huber_loss: delta must be above 0, not {delta}")
    return narrowed(_reduced(_wide_huber(input, target, delta), reduction), input, target)


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    if not beta >= 0:
        raise Error(f"smooth_l1_loss: beta must be at least 0, not {beta}")
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return narrowed(_reduced(_wide_huber(input, target, beta), reduction) / beta, input, target)


@composite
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
    target = ops.as_tensor(target)
    if target.is_floating_point():
        raise Error(f"nll_loss: the target must hold class numbers, not {target.dtype.name}")
    if weight is not None and weight.shape != logs.shape[-1:]:
        raise Error(f"nll_loss: the weight is {[*weight.shape]}, for {logs.shape[-1]} classes")
    target = target.long()  # a narrower type could wrap ignore_index round to a class
    counts = target != ignore_index
    # An index below 0 would count from the end; this way it is out of range.
    classes = ops.where(counts, ops.where(target < 0, target - logs.shape[-1], target), 0)
    shares = counts.to(logs.dtype) if weight is None else widened(weight)[classes] * counts
    losses = ops.where(counts, -logs.gather(-1, classes.unsqueeze(-1)).squeeze(-1) * shares, 0)
    loss = losses.sum() / shares.sum() if reduction == "mean" else _reduced(losses, reduction)
    return loss.to(input.dtype)


def _bounded_logs(p: Tensor) -> tuple[Tensor, Tensor]:
    """log(p) and log(1 - p), each at least -100."""
    return p.log().clamp_min(-100), (-p).log1p().clamp_min(-100)


class _BinaryCrossEntropy(Function):
    """A Function, since PyTorch clamps the value and the gradient in different places."""

    # An export takes this in place of forward, which reads values to check them.
    @staticmethod
    def symbolic(g: object, input: Tensor, target: Tensor) -> Tensor:
        log_yes, log_no = _bounded_logs(input)
        return (target - 1) * log_no - target * log_yes

    @staticmethod
    def forward(ctx: Context, input: Tensor, target: Tensor) -> Tensor:
        for name, values, advice in (
            ("input", input, "; for logits, use binary_cross_entropy_with_logits"),
            ("target", target, ""),
        ):
            for extreme in (values.amin().item(), values.amax().item()) if values.numel() else ():
                if not 0 <= extreme <= 1:
                    raise Error(
                        f"binary_cross_entropy: the {name} must be from 0 to 1, "
                        f"but holds {extreme:.9g}{advice}"
                    )
        ctx.save_for_backward(input, target)
        return _BinaryCrossEntropy.symbolic(None, input, target)

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        input, target = ctx.saved_tensors
        by_input = by_target = None
        if ctx.needs_input_grad[0]:
            by_input = grad * (input - target) / (input * (1 - input)).clamp_min(1e-12)
        if ctx.needs_input_grad[1]:
            log_yes, log_no = _bounded_logs(input)
            by_target = grad * (log_no - log_yes)
        return by_input, by_target


@composite
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    _check_shapes(input, target)
    wide = widened(input)
    losses = _BinaryCrossEntropy.apply(wide, widened(target).to(wide.dtype))
    return _reduced(_weighted(losses, weight), reduction).to(input.dtype)


@composite
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _check_shapes(input, target)
    logits, yes = widened(input), widened(target)
    yes = yes if yes.is_floating_point() else yes.to(logits.dtype)
    no = 1 - yes
    if pos_weight is not None:
        yes = _weighted(yes.expand_as(logits), pos_weight, "pos_weight")
    # yes * softplus(-x) + no * softplus(x), as a bounded part and a linear one. Not by abs, whose
    # corner would spoil the derivatives at 0.
    is_positive = logits > 0
    margin, wrong = ops.where(is_positive, -logits, logits), ops.where(is_positive, no, yes)
    bounded = ops.softplus(margin) if pos_weight is None else ops.softplus(margin) * (yes + no)
    losses = bounded - wrong * margin.masked_fill((wrong == 0) & (margin == -math.inf), 0)
    return narrowed(_reduced(_weighted(losses, weight), reduction), input, target)


@composite
def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    _check_shapes(input, target)
    wide = widened(target)
    shares = wide.exp() if log_target else wide
    # What the target rules out costs nothing, even if the input rules it out too.
    is_ruled_out = shares == 0
    if log_target:
        logs = wide
    else:  # the gradient of log(0) is NaN even where it is masked
        logs = (wide.masked_fill(is_ruled_out, 1) if wide.requires_grad else wide).log()
    losses = shares * (logs - input).masked_fill(is_ruled_out, 0)
    if reduction == "batchmean":
        return narrowed(losses.sum() / (input.shape[0] if input.ndim else 1), input, target)
    return narrowed(_reduced(losses, reduction), input, target)
