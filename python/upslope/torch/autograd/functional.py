"""`torch.autograd.functional`. `vectorize` only tunes PyTorch, and has no effect."""

from collections.abc import Callable
from typing import Any

from upslope import _derivatives
from upslope._derivatives import Gradient, jvp, vjp

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """As `upslope.autograd.jacobian`."""
    return _derivatives.jacobian(func, inputs, create_graph, strict, strategy=strategy)


def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """As `upslope.autograd.hessian`."""
    return _derivatives.hessian(
        func, inputs, create_graph, strict, strategy=outer_jacobian_strategy
    )


def _of_gradient(product: Callable[..., tuple[Any, Any]], description: str) -> Callable[..., Any]:
    def multiply(
        func: Callable[..., Any],
        inputs: Any,
        v: Any = None,
        create_graph: bool = False,
        strict: bool = False,
    ) -> tuple[Any, Any]:
        gradient = Gradient(func, inputs, strict)
        _, result = product(gradient, inputs, v, create_graph, strict)
        return gradient.value if create_graph else gradient.value.detach(), result

    multiply.__doc__ = f"Returns `func(*inputs)`, which is one number, and {description}."
    return multiply


hvp = _of_gradient(jvp, "the product of its Hessian and `v`")
vhp = _of_gradient(vjp, "the product of `v` and its Hessian, which costs less than `hvp`")
