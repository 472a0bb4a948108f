"""`torch.jit`. There is no TorchScript: scripted and traced code runs as the Python that it is."""

import copy
import functools
import typing
from typing import Any, Final, NoReturn, TypeVar

from upslope._core import Error
from upslope.nn import Module
from upslope.torch._inert import ignored_block, never, unchanged

__all__ = [
    "Attribute",
    "Final",
    "RecursiveScriptModule",
    "ScriptModule",
    "TracerWarning",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "load",
    "optimized_execution",
    "save",
    "script",
    "script_if_tracing",
    "script_method",
    "trace",
    "unused",
]

T = TypeVar("T")
_is_instance = isinstance

export = ignore = interface = script_if_tracing = script_method = unused = unchanged
_overload = _overload_method = _script_if_tracing = unchanged
is_scripting = is_tracing = never
optimized_execution = ignored_block
# Programs take these from torch.jit.annotations.
List, Dict, Tuple, Optional = list, dict, tuple, typing.Optional
BroadcastingList1 = BroadcastingList2 = BroadcastingList3 = list


def save(m: Any, f: Any, _extra_files: Any = None) -> NoReturn:
    """Raises `Error`, and says what to write instead."""
    raise Error(
        "Upslope cannot write TorchScript; write the model with torch.onnx.export(model, inputs, "
        "path), or its weights with torch.save(model.state_dict(), path)"
    )


def load(f: Any, map_location: Any = None, _extra_files: Any = None) -> NoReturn:
    """Raises `Error`, and says what to read instead."""
    raise Error(
        "Upslope cannot run TorchScript; with PyTorch, export the model to ONNX for upslope.Model, "
        "or save its state_dict() for torch.load"
    )


class TracerWarning(Warning):
    """Programs filter it out. Nothing here gives one."""


class ScriptModule(Module):
    """An ordinary module, whose `save` is refused."""

    save = save

    @property
    def original_name(self) -> str:
        """The name of the class that it was made from."""
        return type(self).__name__


class RecursiveScriptModule(ScriptModule):
    """What `script` returns for a module: a copy of it that shares its tensors."""


class _TracedModule(ScriptModule):
    def train(self, mode: bool = True) -> Any:
        return self  # a trace keeps the mode that it was made in


@functools.cache
def _derived(base: Any, kind: Any) -> Any:
    return kind if issubclass(kind, base) else type(kind.__name__, (base, kind), {})


def _copy_of(module: Module, kind: type) -> Any:
    """The same tensors in modules of their own, whose modes are switched separately."""
    twin: Any = object.__new__(kind)
    for name, value in vars(module).items():
        vars(twin)[name] = copy.copy(value) if _is_instance(value, dict | set) else value
    for name, child in module._modules.items():
        twin._modules[name] = None if child is None else _copy_of(child, type(child))
    return twin


def script(obj: Any, optimize: Any = None, *, example_inputs: Any = None) -> Any:
    """Returns a function or a class as it is, and for a module a `RecursiveScriptModule`."""
    if _is_instance(obj, Module) and not _is_instance(obj, ScriptModule):
        return _copy_of(obj, _derived(RecursiveScriptModule, obj.__class__))
    return obj


def trace(func: Any, example_inputs: Any = None, *checks: Any, **options: Any) -> Any:
    """As `script`, but a module stays in its present mode. Branches still follow the inputs."""
    return (
        _copy_of(func, _derived(_TracedModule, func.__class__))
        if _is_instance(func, Module)
        else func
    )


def annotate(the_type: Any, the_value: T) -> T:
    """Returns `the_value`."""
    return the_value


def Attribute(value: T, type: Any) -> T:
    """Returns `value`."""
    return value


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's `isinstance`, which here also takes types such as `list[Tensor]`."""
    container, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if _is_instance(target_type, tuple):
        return any(isinstance(obj, each) for each in target_type)
    if container is None:
        return _is_instance(obj, target_type)
    if container not in (list, tuple, dict):  # a union
        return isinstance(obj, parts)
    if not _is_instance(obj, container):
        return False
    if container is tuple:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    rows = obj.items() if container is dict else zip(obj)
    return all(all(map(isinstance, row, parts)) for row in rows)
