import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from upslope import _core
from upslope._core import Context, Error
from upslope._modes import no_grad

__all__ = ["Function", "FunctionCtx", "once_differentiable"]

T = TypeVar("T")
FunctionCtx = Context


class Function:
    """An operator with a gradient of its own. Subclass it, and call `apply`.

    `forward(ctx, *args)` runs unrecorded. `backward(ctx, *grads)` gets a gradient for each output,
    and returns one for each argument, or None. With a `setup_context(ctx, inputs, output)`, forward
    takes no `ctx`. All three are static methods.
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
