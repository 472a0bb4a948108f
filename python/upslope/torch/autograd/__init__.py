"""`torch.autograd`."""

import functools
from collections.abc import Callable
from typing import Any

import upslope as up
from upslope import _core, _gradcheck
from upslope._core import Context as FunctionCtx
from upslope._core import Error, backward, is_anomaly_enabled
from upslope._derivatives import as_tuple
from upslope._function import Function, once_differentiable
from upslope._modes import (
    detect_anomaly,
    enable_grad,
    inference_mode,
    no_grad,
    set_detect_anomaly,
    set_grad_enabled,
)
from upslope.torch._extend import extends
from upslope.torch._types import Variable
from upslope.torch.autograd import forward_ad, functional

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "InplaceFunction",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "is_anomaly_enabled",
    "no_grad",
    "once_differentiable",
    "set_detect_anomaly",
    "set_grad_enabled",
]

GradcheckError = Error


@extends(Function)
class _Function:
    generate_vmap_rule = False  # vmap is a loop, so no Function needs a rule


@extends(FunctionCtx)
class _FunctionCtx:
    saved_for_forward = property(lambda ctx: ctx.saved_tensors, doc="For `jvp`: `saved_tensors`.")


class InplaceFunction(Function):
    """An older base of Functions, which adds nothing."""


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Returns the gradient of each input, and leaves `grad` as it is.

    With `is_grads_batched`, it takes a pass for each index of the first axis of `grad_outputs`, and
    stacks the results. `only_inputs` has no effect, as in PyTorch.
    """
    run = functools.partial(
        _core.grad,
        create_graph=bool(create_graph),
        allow_unused=bool(allow_unused),
        materialize_grads=materialize_grads,
    )
    if not is_grads_batched:
        return run(
            outputs, inputs, grad_outputs, None if retain_graph is None else bool(retain_graph)
        )
    batches = as_tuple(grad_outputs)
    sizes = {0 if batch is None else len(batch) for batch in batches}
    if len(sizes) != 1 or 0 in sizes:
        raise Error("is_grads_batched needs grad_outputs whose first axes have one size, above 0")
    with set_grad_enabled(create_graph):
        rows = [run(outputs, inputs, row, True) for row in zip(*batches, strict=True)]
        return tuple(
            None if parts[0] is None else up.stack(parts) for parts in zip(*rows, strict=True)
        )


# These choose how PyTorch checks. Upslope always compares whole Jacobians.
_CHECK_OPTIONS = {"fast_mode", "nondet_tol", "masked", "gen_non_contig_grad_outputs"}
_CHECK_OPTIONS |= {"check_undefined_grad", "check_grad_dtypes"}
_CHECK_OPTIONS |= {"check_batched_grad", "check_batched_forward_grad"}
_MODES = {"check_fwd_over_rev": "check_forward_ad", "check_rev_over_rev": "check_backward_ad"}


def _with_their_options(check: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(check)
    def wrapper(*args: Any, **kwargs: Any) -> bool:
        ours = kwargs.keys() - _CHECK_OPTIONS
        return check(*args, **{_MODES.get(name, name): kwargs[name] for name in ours})

    return wrapper


gradcheck = _with_their_options(_gradcheck.gradcheck)
gradgradcheck = _with_their_options(_gradcheck.gradgradcheck)
