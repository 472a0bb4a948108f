"""The hooks of a module: adding them, and calling the module with them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from upslope._core import Context, Error, Tensor, _call_as_layer, is_grad_enabled
from upslope._dispatch import Registration
from upslope._function import Function

Hook = Callable[..., Any]
# The keys are HookKeys, unless other code has written to the table.
Hooks = dict[Any, Hook]
_CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


@dataclasses.dataclass(eq=False)
class HookKey:
    """A hook's key in its table, which also says how to call it."""

    with_kwargs: bool = False
    always_call: bool = False
    with_module: bool = True


def _discard(tables: list[Hooks], key: HookKey) -> None:
    for table in tables:
        table.pop(key, None)


class RemovableHandle(Registration):
    """Removes the entry `id` from a table of hooks, and from those in `extra_dict`.

    It can be copied and pickled along with the tables' owner.
    """

    def __init__(self, hooks_dict: Hooks, *, extra_dict: Hooks | list[Hooks] | None = None) -> None:
        self.id = HookKey()
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        super().__init__(functools.partial(_discard, [hooks_dict, *extras], self.id))


def add_hook(hooks: Hooks, hook: Hook, prepend: bool = False, **options: bool) -> Registration:
    if not callable(hook):
        raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
    handle, later = RemovableHandle(hooks), list(hooks) if prepend else []
    vars(handle.id).update(options)
    hooks[handle.id] = hook
    for other in later:
        hooks[other] = hooks.pop(other)
    return handle


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class BackwardHook(Function):
    """Passes tensors on, and their gradients back through `observe`."""

    @staticmethod
    def forward(ctx: Context, observe: Hook, mode: str, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.observe = observe
        ctx.set_materialize_grads(False)
        if mode == "in place":
            ctx.mark_dirty(*tensors)
        return tuple(x.clone() for x in tensors) if mode == "copy" else tensors

    @staticmethod
    def backward(ctx: Context, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.observe(gradients)


def _observed(values: tuple[Any, ...], observe: Hook, mode: str) -> tuple[Any, ...]:
    """The values again. `observe` gets and returns a gradient or None for each of them."""
    places = [i for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    if not places:
        return values
    blanks = (None,) * len(values)

    def placed(items: Sequence[Any], others: Sequence[Any]) -> tuple[Any, ...]:
        by_place = dict(zip(places, items, strict=True))
        return tuple(by_place.get(i, other) for i, other in enumerate(others))

    def observe_some(gradients: tuple[Tensor, ...]) -> list[Tensor | None]:
        changed = observe(placed(gradients, blanks))
        return [changed[i] for i in places]

    items = placed(BackwardHook.apply(observe_some, mode, *(values[i] for i in places)), values)
    return getattr(values, "_make", tuple)(items)


class _BackwardHooks:
    """Runs the backward hooks of one call of a module."""

    def __init__(self, module: Any, args: tuple[Any, ...]) -> None:
        self._module = module
        self._pre_hooks = tuple(module._backward_pre_hooks.values())
        self._hooks = tuple(module._backward_hooks.values())
        self._grad_output: tuple[Any, ...] | None = None
        self._count = len(args)
        self._reaches_inputs = any(isinstance(x, Tensor) and x.requires_grad for x in args)

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        mode = "in place" if getattr(self._module, "inplace", False) else "view"
        return _observed(args, self._after, mode) if self._hooks else args

    def watch_output(self, output: Any) -> Any:
        # A copy, since the next layer may work in place.
        outputs = _observed(_as_tuple(output), self._before, "copy")
        return outputs if isinstance(output, tuple) else outputs[0]

    def _run(self, hooks: Sequence[Hook], gradients: tuple[Any, ...], *more: Any) -> Any:
        for hook in hooks:
            if (changed := hook(self._module, gradients, *more)) is None:
                continue
            if not isinstance(changed, tuple | list) or len(changed) != len(gradients):
                raise Error(
                    f"a backward hook of {type(self._module).__name__} must return None, or a "
                    f"tuple of {len(gradients)} gradient(s)"
                )
            gradients = tuple(changed)
        return gradients

    def _before(self, grad_output: tuple[Any, ...]) -> Any:
        grad_output = self._run(self._pre_hooks, grad_output)
        if self._reaches_inputs and self._hooks:
            self._grad_output = grad_output
        else:
            self._run(self._hooks, (None,) * self._count, grad_output)
        return grad_output

    def _after(self, grad_input: tuple[Any, ...]) -> Any:
        grad_output, self._grad_output = self._grad_output, None
        if grad_output is None:  # as in a second derivative, which passes by the output
            return grad_input
        return self._run(self._hooks, grad_input, grad_output)


def _run_pre_hook(hook: Hook, key: Any, module: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    if not getattr(key, "with_kwargs", False):
        changed = hook(module, args)
        return args if changed is None else _as_tuple(changed), kwargs
    if (changed := hook(module, args, kwargs)) is None:
        return args, kwargs
    if not isinstance(changed, tuple) or len(changed) != 2:
        raise Error("a forward pre-hook with_kwargs must return None or (args, kwargs)")
    return tuple(changed[0]), dict(changed[1])


def _call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    output, backward, called = None, None, set()

    def run_forward_hooks(has_failed: bool) -> None:
        nonlocal output
        for key, hook in tuple(module._forward_hooks.items()):
            if key not in called and (not has_failed or getattr(key, "always_call", False)):
                called.add(key)
                given = (args, kwargs) if getattr(key, "with_kwargs", False) else (args,)
                if (changed := hook(module, *given, output)) is not None:
                    output = changed

    try:
        for key, hook in tuple(module._forward_pre_hooks.items()):
            args, kwargs = _run_pre_hook(hook, key, module, args, kwargs)
        if (module._backward_hooks or module._backward_pre_hooks) and is_grad_enabled():
            backward = _BackwardHooks(module, args)
            args = backward.watch_inputs(args)
        output = _call_as_layer(type(module).__name__, module.forward, args, kwargs)
        run_forward_hooks(has_failed=False)
    except Exception:
        run_forward_hooks(has_failed=True)
        raise
    return output if backward is None else backward.watch_output(output)


class _Hooked:
    """The part of `Module` that calls `forward` between its hooks."""

    forward: Callable[..., Any]
    _forward_pre_hooks: Hooks
    _forward_hooks: Hooks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
        ):
            return _call_with_hooks(self, args, kwargs)
        return _call_as_layer(type(self).__name__, self.forward, args, kwargs)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> Registration:
        """Calls `hook(module, args)` before each `forward`, until the result's `remove()`.

        Unless the hook returns None, its result replaces the positional arguments. With
        `with_kwargs` it is `hook(module, args, kwargs)`, and returns both or None. With `prepend`
        it runs before the hooks that are there already.
        """
        return add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> Registration:
        """Calls `hook(module, args, output)` after each `forward`, until the result's `remove()`.

        Unless the hook returns None, its result replaces the output. With `with_kwargs` it is
        `hook(module, args, kwargs, output)`. With `always_call` it runs even if `forward` raises.
        """
        options = {"with_kwargs": with_kwargs, "always_call": always_call}
        return add_hook(self._forward_hooks, hook, prepend, **options)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> Registration:
        """Calls `hook(module, grad_output)` when backward reaches the outputs of a call.

        `grad_output` has a gradient or None for each output. A tuple that the hook returns
        replaces it.
        """
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> Registration:
        """Calls `hook(module, grad_input, grad_output)` when backward has passed through a call.

        `grad_input` has a gradient or None for each positional argument. A tuple that the hook
        returns replaces it.
        """
        return add_hook(self._backward_hooks, hook, prepend)
