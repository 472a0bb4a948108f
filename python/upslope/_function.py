"""The Python half of `Function`. python/bindings/python_node.cpp makes and records the calls."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from upslope import _core
from upslope._autocast import as_now
from upslope._core import Context, Error
from upslope._modes import no_grad
from upslope._operators import as_tensor

__all__ = ["Function", "FunctionCtx", "once_differentiable"]

T = TypeVar("T")
FunctionCtx = Context


class _SymbolicGraph:
    """The `g` that a Function's `symbolic(g, *args)` receives."""

    def op(self, name: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Applies an ONNX operator, or a custom one such as "com.example::Swish".

        An attribute's name ends in its type: `_i` for integers, `_f` for floats, `_s` for a string
        and `_t` for a tensor.
        """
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
    """The base of an operator with a gradient of its own.

    Define these static methods in a subclass, and call its `apply`:

    - `forward(ctx, *args)` computes the result.
    - `backward(ctx, *grads)` computes the gradients. It may be named `vjp` instead.
    - `jvp(ctx, *tangents)` is optional. It computes the tangents in forward mode, which otherwise
      differentiates `backward`.
    - `setup_context(ctx, inputs, output)` is optional. It fills the `Context`, and `forward` then
      takes no `ctx`.
    - `symbolic(g, *args)` is optional. `export` calls it in place of `forward`. It may use
      Upslope's operators, and ONNX's as in `g.op("LeakyRelu", x, alpha_f=0.1)`.

    ```python
    class Cube(up.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return grad * 3 * x**2


    Cube.apply(up.randn(3, requires_grad=True)).sum().backward()
    ```
    """

    _has_setup_context = False
    _has_jvp = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "vjp" in vars(cls):
            if "backward" in vars(cls):
                raise Error(f"{cls.__name__}: vjp is another name for backward; define only one")
            type.__setattr__(cls, "backward", vars(cls)["vjp"])
        cls._has_setup_context = hasattr(cls, "setup_context")
        cls._has_jvp = any("jvp" in vars(base) for base in cls.__mro__ if base is not Function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise Error(f"call {type(self).__name__}.apply(...), not an instance of the class")

    if TYPE_CHECKING:
        # Each subclass chooses its own parameters, which a type checker must not compare.
        forward: Callable[..., Any]
        backward: Callable[..., Any]
        jvp: Callable[..., Any]

        @classmethod
        def apply(cls, *args: Any, **kwargs: Any) -> Any:
            """Calls `forward`, and records the call so that gradients go through `backward`."""

    else:
        apply = classmethod(_core._apply)

        @classmethod
        def forward(cls, *args: Any, **kwargs: Any) -> Any:
            """Override it to compute the result from `ctx` and the arguments of `apply`.

            It runs unrecorded, may take any arguments, and returns a value or a tuple of them.
            """
            raise NotImplementedError(f"{cls.__name__} does not define forward")

        @classmethod
        def backward(cls, ctx: Context, *grads: Any) -> Any:
            """Override it to turn a gradient for each output into one for each argument.

            Return None for an argument that has none, and a list or dict of the same form for one
            that holds tensors. A broadcast gradient is summed to its argument's shape, and cast
            to its type.
            """
            raise NotImplementedError(f"{cls.__name__} does not define backward")

        @classmethod
        def jvp(cls, ctx: Context, *tangents: Any) -> Any:
            """Override it to turn a tangent for each argument into one for each output.

            A floating tensor with no tangent gets zeros, and any other argument gets None. It runs
            after the whole forward pass, once for each direction, and reads what `forward` gave to
            `save_for_forward`, or else to `save_for_backward`, from `saved_tensors`.
            """
            raise NotImplementedError(f"{cls.__name__} does not define jvp")

    @classmethod
    def _apply_symbolic(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return getattr(cls, "symbolic")(_SymbolicGraph(), *args, **kwargs)  # noqa: B009

    @classmethod
    def _bind(cls, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Binds keywords and defaults to positions, since gradients are matched by position."""
        context = () if cls._has_setup_context else (None,)
        bound = _signature(cls.forward).bind(*context, *args, **kwargs)
        bound.apply_defaults()
        return bound.args[len(context) :], bound.kwargs


_signature = functools.lru_cache(maxsize=256)(inspect.signature)


def once_differentiable(backward: Callable[..., T]) -> Callable[..., T]:
    """Decorates a Function's `backward` that cannot itself be differentiated.

    It then runs unrecorded, and a second derivative through it raises `Error`.
    """

    @functools.wraps(backward)
    def wrapper(ctx: Context, *grads: Any) -> T:
        ctx._mark_once_differentiable()
        with no_grad():
            return backward(ctx, *grads)

    return wrapper


def checkpoint(
    function: Callable[..., T], *args: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> T:
    """Calls `function(*args, **kwargs)`, and saves memory by calling it again during backward.

    The tensors that the first call would save for backward are dropped. The second call draws the
    same random numbers, runs under the same autocast, and raises `Error` if its values differ.
    `use_reentrant` has no effect.
    """
    same_autocast = as_now()

    def run(*args: Any, **kwargs: Any) -> T:
        with same_autocast():
            return function(*args, **kwargs)

    result: T = _core._checkpoint(run, args, kwargs)
    return result
