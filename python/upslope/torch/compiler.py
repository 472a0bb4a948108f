"""`torch.compile`, which is Upslope's `jit`, and the calls that guide it."""

import contextvars
import dataclasses
import functools
from collections.abc import Callable, Sized
from typing import Any

from upslope import _core, _replay
from upslope._core import Error
from upslope._jit import JitFunction
from upslope._watches import Kind, State, Watch
from upslope.nn import Module
from upslope.torch._extend import extends
from upslope.torch._inert import ignored, unchanged

__all__ = [
    "OptimizedModule",
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "reset",
]

allow_in_graph = assume_constant_result = unchanged
cudagraph_mark_step_begin = reset = ignored
_exporting = contextvars.ContextVar("exporting", default=False)


def _length_of(tally: Watch) -> int:
    return len(tally.expected) if isinstance(tally.expected, Sized) else 0


class _CompiledFunction(JitFunction):
    """Stays eager if it adds to a counter or a log, which `jit` does only while it traces."""

    def _trace(self, variant: Any, args: Any, kwargs: Any) -> tuple[Any, str]:
        lengths = [(tally, _length_of(tally)) for tally in variant.state.tallies]
        result, obstacle = super()._trace(variant, args, kwargs)
        for tally, length in lengths:
            # A variable's watch cannot see that it was given another number.
            is_variable = tally.kind == Kind.ITSELF and isinstance(tally.expected, int | float)
            if is_variable or _length_of(tally) != length or not _core._watch_holds(tally):
                return result, obstacle or f"it adds to {tally.path}"
        return result, obstacle

    def _repeat_switches(self, state: State) -> None:
        super()._repeat_switches(dataclasses.replace(state, tallies=[]))  # without their warning


class OptimizedModule(Module):
    """What `compile` returns for a module, which is its child `_orig_mod`.

    Attributes are read from that module and set on it. The keys of `state_dict` start with
    "_orig_mod.", as they do in PyTorch.
    """

    def __init__(self, module: Module, fallback: bool) -> None:
        super().__init__()
        self._modules["_orig_mod"] = module
        vars(self)["_jitted"] = _CompiledFunction(module, fallback)
        del vars(self)["training"]

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted(*args, **kwargs)

    def explain(self) -> str:
        """For each trace: why it was made, its fused kernels, and what it saves for backward."""
        return str(self._jitted.explain())

    def __getattr__(self, name: str) -> Any:
        module = vars(self).get("_modules", {}).get("_orig_mod")
        if module is None or name.startswith("__"):  # it is being made, or copied
            raise AttributeError(name)
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_jitted" not in vars(self) or name in vars(self) or name == "forward":
            vars(self)[name] = value
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return OptimizedModule, (self._orig_mod, self._jitted._fallback)


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """Compiles a function or a module with `upslope.jit`. Also a decorator.

    Code that `jit` cannot trace runs eagerly after one warning, or with `fullgraph` raises `Error`.
    `dynamic`, `mode`, `options` and the name of a `backend` only tune PyTorch's compiler.
    """
    if callable(backend):
        raise Error("compile: Upslope makes no torch.fx graph for a backend; leave `backend` out")
    if not callable(model):
        if model is not None:
            raise Error(f"compile: needs a function or a module, not {model!r}")
        return functools.partial(compile, fullgraph=fullgraph, disable=disable)
    if disable or isinstance(model, OptimizedModule | type):
        return model
    if isinstance(model, Module):
        return OptimizedModule(model, not fullgraph)
    return _CompiledFunction(model, not fullgraph)


@extends(Module)
class _CompilesInPlace:
    def compile(self: Any, **options: Any) -> None:
        """Replaces this module's `forward` by what `torch.compile` makes of it."""
        self.forward = compile(self.forward, **options)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Decorates a function that must run on every call, so that code which calls it stays eager."""
    if fn is None:
        return disable
    if isinstance(fn, type | Module):
        fn.forward = disable(fn.forward)  # type: ignore[union-attr]
        return fn

    @functools.wraps(fn)
    def run(*args: Any, **kwargs: Any) -> Any:
        if _core._is_jit_tracing():
            _replay.tracing.get().obstacle = "it calls a function under torch.compiler.disable"
        return fn(*args, **kwargs)

    return run


def is_exporting() -> bool:
    """Whether `torch.onnx.export` is running this code."""
    return _exporting.get()


def is_compiling() -> bool:
    """Whether `compile` or `torch.onnx.export` is tracing this code."""
    return _core._is_jit_tracing() or is_exporting()


is_dynamo_compiling = is_compiling
