"""`jit`. The library traces, compiles and runs; this file keeps watch on Python's own state."""

import functools
import inspect
import itertools
import linecache
import operator
import os
import traceback
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from upslope import _core, _replay
from upslope._core import Error, Tensor
from upslope._function import Function
from upslope._watches import Kind, State, Watch, find_state, noting_calls
from upslope.nn._hooks import _CALL_HOOKS
from upslope.nn._module import _MEMBERS, Module
from upslope.nn._state import _STATE_HOOKS

_MAX_VARIANTS = 64
_LIBRARY_FOLDERS = tuple(f"{Path(file).parent}{os.sep}" for file in (__file__, np.__file__))


class _Variant(NamedTuple):
    """The Python state for which some traces hold. bindings/jit.cpp reads the first three."""

    watches: tuple[Watch, ...]
    number: int
    cause: str
    state: State
    effects: list[Any]
    objects: tuple[Any, ...]  # an outline has their addresses, which must not be reused


def _at_line(file: str, line: int, reason: str) -> str:
    source = linecache.getline(file, line).strip()
    return f"{file}:{line}: jit cannot trace {f'`{source}`' if source else 'this line'}: {reason}"


def _is_switched(watch: Watch) -> bool:
    """Whether it is on an attribute or an entry that was a bool, and is now the other."""
    is_flag = isinstance(watch.expected, bool) and watch.kind == Kind.ENTRY and watch.use is None
    return (
        is_flag
        and isinstance(watch.owner, dict)
        and watch.owner.get(watch.key) is (not watch.expected)
    )


class JitFunction:
    """What `jit` returns for a function. Call it as you would the function."""

    def __init__(self, function: Callable[..., Any], fallback: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._fallback = function, fallback
        self._cache = _core._JitCache(fallback)
        self._variants: dict[tuple[Any, ...], list[_Variant]] = {}
        self._numbers = itertools.count()
        # The code that traces have run. It is noted only if there is too much code to read it all.
        self._has_run: set[types.CodeType] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._cache.call(self, self._variants, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self._function, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        # A decorator has taken the function's name, by which pickle would look for that.
        name = getattr(self._function, "__qualname__", "")
        if getattr(inspect.getmodule(self._function), name, None) is self:
            return name
        return JitFunction, (self._function, self._fallback)

    def explain(self) -> str:
        """For each trace: why it was made, its fused kernels, and what it saves for backward."""
        return self._cache.explain()

    def _add_variant(self, outline: tuple[Any, ...], objects: tuple[Any, ...]) -> _Variant | str:
        """Called if no variant holds. A string is the reason why the call cannot be traced."""
        cause = "the arguments differ in a plain value, or in how they are nested"
        for earlier in self._variants.get(outline, [])[:1]:
            changed = [watch for watch in earlier.watches if not _core._watch_holds(watch)]
            for watch in changed:
                if watch.use is not None:
                    reason = (
                        f"`{watch.path}` has changed since the function was traced; pass it as an "
                        "argument, keep it in a tensor, or call jit again"
                    )
                    return _at_line(watch.use[0].co_filename, watch.use[1], reason)
            cause = f"{changed[0].path} changed" if changed else cause
        state = find_state(self._function, objects, self._has_run)
        if state.is_too_large and self._has_run is None:
            self._has_run = set()
            state = find_state(self._function, objects, self._has_run)
        if state.obstacle is not None:
            return self._describe_refusal(state.obstacle)
        variant = _Variant(state.watches, next(self._numbers), cause, state, [], objects)
        self._variants[outline] = [variant, *self._variants.pop(outline, [])][:_MAX_VARIANTS]
        if len(self._variants) > _MAX_VARIANTS:
            del self._variants[next(iter(self._variants))]
        return variant

    def _trace(self, variant: _Variant, args: Any, kwargs: Any) -> tuple[Any, str]:
        """Returns the function's result, and any reason why the trace serves no other call."""
        tracing = _replay.Tracing(variant.state.reads_rate, variant.effects)
        token = _replay.tracing.set(tracing)
        try:
            with noting_calls(self._has_run):
                result = self._function(*args, **kwargs)
            if _core._is_jit_tracing():
                self._repeat_switches(variant.state)
        finally:
            _replay.tracing.reset(token)
        logged = variant.state.find_logged_tensor()
        return result, f"it adds a tensor to {logged}" if logged else tracing.obstacle

    def _repeat_switches(self, state: State) -> None:
        """Later calls switch the same flags, such as a module's mode. They do not count."""
        for watch in filter(_is_switched, state.watches):
            switch = functools.partial(operator.setitem, watch.owner, watch.key, not watch.expected)
            watch.owner[watch.key] = watch.expected
            _replay.replay(switch, [watch.owner])
        counters = {
            watch.path
            for watch in state.tallies
            if isinstance(watch.owner, dict)
            and watch.kind == Kind.ENTRY
            and not _core._watch_holds(watch)
        }
        if counters:
            self._warn(f"jit: {min(counters)} counts only the calls that are traced; count outside")

    def _find_changed_state(
        self, outline: tuple[Any, ...], variant: _Variant, tensors: list[Tensor]
    ) -> str:
        """Called after a trace, with the tensors that the variant's watches found before it."""
        reason = self._describe_change(variant, iter(tensors))
        if reason:
            others = self._variants.get(outline, [])
            self._variants[outline] = [each for each in others if each is not variant]
        return reason

    def _describe_change(self, variant: _Variant, remaining: Iterator[Tensor]) -> str:
        if unread := variant.state.unread & (self._has_run or set()):
            return f"it calls {min(code.co_name for code in unread)} by a computed name"
        for watch in variant.watches:
            is_same = not watch.is_tensor or _core._watched_value(watch) is next(remaining)
            if not (is_same and (_core._watch_holds(watch) or _is_switched(watch))):
                return f"it changes {watch.path}"
        return ""

    def _describe_refusal(self, reason: str) -> str:
        """Names the user's line that is running, or else the one that has called the function."""
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            if not frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
                return _at_line(frame.f_code.co_filename, line, reason)
        return f"jit cannot trace the function: {reason}"

    def _warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=3)


class JitModule(Module):
    """What `jit` returns for a module. It stands for that module: it has the same parameters,
    attributes, mode and `state_dict`, and hooks are added to the module itself."""

    _function: Module

    def __init__(self, module: Module, fallback: bool = False) -> None:
        shared = [*_MEMBERS, *_CALL_HOOKS, *_STATE_HOOKS, "_unsaved_buffers"]
        vars(self).update({name: vars(module)[name] for name in shared})
        vars(self).update(_function=module, _jitted=JitFunction(module, fallback))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._function, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._function, name)

    def __bool__(self) -> bool:
        return bool(self._function)

    def __len__(self) -> int:
        return len(self._function)

    def __iter__(self) -> Any:
        return iter(self._function)

    def __getitem__(self, key: Any) -> Any:
        return self._function[key]  # type: ignore[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return JitModule, (self._function, self._jitted._fallback)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same as calling it."""
        return self(*args, **kwargs)

    def explain(self) -> str:
        """For each trace: why it was made, its fused kernels, and what it saves for backward."""
        return str(self._jitted.explain())

    def train(self, mode: bool = True) -> "JitModule":
        self._function.train(mode)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "JitModule":
        self._function._apply(fn)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self._function.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._function.load_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._function._load_from_state_dict(*args, **kwargs)


@overload
def jit(function: Module, *, fallback: bool = False) -> JitModule: ...  # type: ignore[overload-overlap]
@overload
def jit(function: Callable[..., Any], *, fallback: bool = False) -> JitFunction: ...
@overload
def jit(*, fallback: bool = False) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(function: Callable[..., Any] | None = None, *, fallback: bool = False) -> Any:
    """Compiles a function or a module into fused kernels, forward and backward. Also a decorator.

    The result gives the same values and gradients, and is one node to autograd. Its first call
    traces the code; later calls run only the kernels. The function may be a whole training step,
    with `backward()` and `optimizer.step()`. `explain()` on the result shows what was compiled.

    Arguments and results may be nests of tensors and plain values. Parameters, buffers and captured
    tensors are read anew on each call, and writes to them take effect. Other types, strides, plain
    values or modes are traced anew, and a size that has changed once becomes symbolic.

    What cannot be traced raises `Error`, with the source line: reading a tensor's value, handing it
    to NumPy, or changing a global that the function uses. With `fallback`, the function runs
    eagerly instead, after one warning.

    ```python
    @up.jit
    def mish(x):
        return x * up.softplus(x).tanh()
    ```
    """
    if function is None:
        return functools.partial(jit, fallback=fallback)
    if isinstance(function, type) and issubclass(function, Function):
        raise Error(f"jit: pass {function.__name__}.apply, not the class itself")
    if isinstance(function, type) or not callable(function):
        raise Error(f"jit: needs a function or a module's instance, not {function!r}")
    return (JitModule if isinstance(function, Module) else JitFunction)(function, bool(fallback))  # type: ignore[arg-type]
