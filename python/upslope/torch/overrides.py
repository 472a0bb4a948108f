"""`torch.overrides`: lets operators and libraries defer to an argument's `__torch_function__`."""

from collections.abc import Callable, Iterable
from typing import Any

from upslope import _mismatch
from upslope._core import Tensor

__all__ = [
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]


def is_tensor_like(inp: Any) -> bool:
    """Whether it is a tensor, or has a `__torch_function__`."""
    return isinstance(inp, Tensor) or has_torch_function_variadic(inp)


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether the class of any of these defines `__torch_function__`."""
    return any(hasattr(type(value), "__torch_function__") for value in relevant_args)


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    """`has_torch_function` of the arguments."""
    return has_torch_function(relevant_args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """The result of the first `__torch_function__` among `relevant_args` that takes the call."""
    takers = list(filter(has_torch_function_variadic, relevant_args))
    for taker in takers:
        result = taker.__torch_function__(public_api, tuple(map(type, takers)), args, kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(f"no argument's __torch_function__ implements {public_api.__name__}")


def _defer(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """An operator has refused an argument that is no tensor, such as a library's lazy matrix."""
    others = [
        value
        for each in (*args, *kwargs.values())
        for value in (each if isinstance(each, list | tuple) else [each])
        if not isinstance(value, Tensor)
    ]
    if not has_torch_function(others):
        return NotImplemented
    return handle_torch_function(operator, others, *args, **kwargs)


_mismatch.adapters.insert(0, _defer)
