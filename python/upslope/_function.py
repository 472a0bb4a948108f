import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from upslope import _core
from upslope._core import Context, Error
from upslope._modes import no_grad
from upslope._operators import as_tensor

__all__ = ["Function", "FunctionCtx", "once_differentiable"]

T = TypeVar("T")
FunctionCtx = Context


class _SymbolicGraph:
    """What a Function's `symbolic` gets first."""

    def op(self, name: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Applies an ONNX operator. Attributes end in _i, _f, _s or _t, by their kind."""
        values = {}
        for key, value in attributes.items():
            convert: Any = {"_i": int, "_f": float, "_s": str, "_t": as_tensor}.get(key[-2:])
            if convert is None:
                raise Error(f"{name}: the attribute '{key}' must end in _i, _f, _s or _t")
            is_list = isinstance(value, list | tuple) and convert in (int, float)
            values[key[:-2]] = [*map(convert, value)] if is_list else convert(value)
        results = _core._apply_onnx_operator(name, inputs, values, outputs)
        return results[0] if outputs == 1 else tuple(results)


class Function:
    """An operator with a gradient of its own. Subclass it, and call `apply`.

    `forward(ctx, *args)` runs unrecorded. `backward(ctx, *grads)` gets a gradient for each output,
    and returns one for each argument, or None. With a `setup_context(ctx, inputs, output)`, forward
    takes no `ctx`. If there is a `symbolic(g, *args)`, an export calls that in place of forward.
    All are static methods.
    """

    _has_setup_context = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "vjp" in vars(cls):
            if "backward" in vars(cls):
                raise Error(f"{cls.__name__}: vjp is another name for backward; define only one")
            type.__setattr__(cls, "backward", vars(cls)["vjp"])
        cls._has_setup_context = hasattr(cls, "setup_context")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise Error(f"call {type(self).__name__}.apply(...), not an instance of the class")

    if TYPE_CHECKING:
        forward: Callable[..., Any]
        backward: Callable[..., Any]

        @classmethod
        def apply(cls, *args: Any, **kwargs: Any) -> Any: ...

    else:
        apply = classmethod(_core._apply)

        @classmethod
        def forward(cls, *args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError(f"{cls.__name__} does not define forward")

        @classmethod
        def backward(cls, ctx: Context, *grads: Any) -> Any:
            raise NotImplementedError(f"{cls.__name__} does not define backward")

    @classmethod
    def _apply_symbolic(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return getattr(cls, "symbolic")(_SymbolicGraph(), *args, **kwargs)  # noqa: B009

    @classmethod
    def _bind(cls, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Gives keywords and defaults their positions, by which gradients are matched."""
        context = () if cls._has_setup_context else (None,)
        bound = _signature(cls.forward).bind(*context, *args, **kwargs)
        bound.apply_defaults()
        return bound.args[len(context) :], bound.kwargs


_signature = functools.lru_cache(maxsize=256)(inspect.signature)


def once_differentiable(backward: Callable[..., T]) -> Callable[..., T]:
    """Marks a backward that cannot be differentiated, so that trying to is an error."""

    @functools.wraps(backward)
    def wrapper(ctx: Context, *grads: Any) -> T:
        ctx._mark_once_differentiable()
        with no_grad():
            return backward(ctx, *grads)

    return wrapper


def checkpoint(
    function: Callable[..., T], *args: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> T:
    """Calls the function, keeps nothing of what it saves, and calls it again during backward.

    The second call draws the same random numbers. `use_reentrant` is accepted and changes nothing.
    """
    result: T = _core._checkpoint(function, args, kwargs)
    return result
