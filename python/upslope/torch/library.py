"""`torch.library`: operators that are written in Python, and found by name in `torch.ops`."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from upslope._core import Context, Error
from upslope._function import Function
from upslope.torch import ops
from upslope.torch._inert import unchanged

__all__ = ["CustomOpDef", "custom_op", "register_autograd", "register_fake"]


class CustomOpDef:
    """What `custom_op` returns. Call it as you would its function."""

    register_fake = staticmethod(unchanged)

    def __init__(self, fn: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn)
        self._fn = self._call = fn
        self.default = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        """Gives the operator a gradient formula, as a `Function` with these two methods has."""

        def keep_nothing(ctx: Context, inputs: Any, output: Any) -> None:
            pass

        methods = {"forward": self._fn, "backward": backward}
        methods["setup_context"] = setup_context or keep_nothing
        members = {name: staticmethod(method) for name, method in methods.items()}
        self._call = type(self._fn.__name__, (Function,), members).apply  # type: ignore[attr-defined]


def custom_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    mutates_args: Any,
    device_types: Any = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Makes `fn` the operator "namespace::name" of `torch.ops`. Also a decorator.

    Until it is given a formula, its gradient is that of the operators which it calls.
    """
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args)
    space, _, short = name.partition("::")
    operator = CustomOpDef(fn)
    setattr(vars(ops).setdefault(space, SimpleNamespace()), short, operator)
    return operator


def register_autograd(
    op: str | CustomOpDef,
    backward: Callable[..., Any],
    /,
    *,
    setup_context: Callable[..., Any] | None = None,
) -> None:
    """Calls the `register_autograd` of an operator, or of the one with this name."""
    found = op
    if isinstance(op, str):
        space, _, short = op.partition("::")
        found = getattr(getattr(ops, space, None), short, op)
    if not isinstance(found, CustomOpDef):
        raise Error(f"register_autograd: {op} was not defined with torch.library.custom_op")
    found.register_autograd(backward, setup_context=setup_context)


def register_fake(op: Any, func: Any = None, /, **options: Any) -> Any:
    """Returns `func` unused, since `jit` finds an operator's shapes by tracing it."""
    return unchanged(func)
