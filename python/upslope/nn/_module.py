"""`Module`. Saving and loading its state is in _state.py, and its hooks are in _hooks.py."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from upslope import _old_pickles
from upslope._core import Error, Tensor
from upslope._modes import no_grad
from upslope.nn._hooks import _CALL_HOOKS, _Hooked
from upslope.nn._parameter import Buffer, Parameter
from upslope.nn._state import _STATE_HOOKS, _Stateful

__all__ = ["Buffer", "Module", "Parameter"]
M = TypeVar("M", bound="Module")
_MEMBERS = ("_parameters", "_modules", "_buffers")


def _new_attributes() -> dict[str, Any]:
    tables: dict[str, Any] = {name: {} for name in (*_MEMBERS, *_CALL_HOOKS, *_STATE_HOOKS)}
    return {"training": True, "_unsaved_buffers": set(), **tables}


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _zero_grads(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:  # without reading it, so that one jit trace serves either way
            parameter.grad = None
        elif parameter.grad is not None:
            parameter.grad = parameter.grad.detach().zero_()


class Module(_Hooked, _Stateful):
    """The base of layers and networks.

    A subclass calls `super().__init__()`, assigns its parameters and submodules as attributes, and
    defines `forward`. Calling the module runs `forward` and its hooks. The attribute `training` is
    True until `eval` is called.

    ```python
    class Residual(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.linear = nn.Linear(width, width)

        def forward(self, x):
            return x + self.linear(x).relu()
    ```
    """

    training: bool
    # The attributes that the repr shows.
    _shown: tuple[str, ...] = ()

    def __init__(self) -> None:
        vars(self).update(_new_attributes())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_new_attributes() | state)
        if "_backward_hooks" not in state:
            _old_pickles.add_later_settings(self)

    if TYPE_CHECKING:
        # Each subclass chooses its own parameters, which a type checker must not compare.
        forward: Callable[..., Any]
    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """Computes the module's output. Call the module itself instead, so that hooks run."""
            # No subclass defines it, so it is either a submodule of that name or an error.
            return self.__getattr__("forward")(*args, **kwargs)

    def _tables(self) -> list[dict[str, Any]]:
        attributes = vars(self)
        return [attributes[kind] for kind in _MEMBERS] if "_modules" in attributes else []

    def _table_with(self, name: str) -> dict[str, Any] | None:
        for table in self._tables():
            if name in table:
                return table
        return None

    def __getattr__(self, name: str) -> Any:
        # Every use of a parameter or a submodule comes here, so the search is written out.
        attributes, advice = self.__dict__, ""
        try:
            if name in (table := attributes["_parameters"]):
                return table[name]
            if name in (table := attributes["_modules"]):
                return table[name]
            if name in (table := attributes["_buffers"]):
                return table[name]
        except KeyError:
            advice = "; its __init__ must call super().__init__() first"
        raise AttributeError(f"{type(self).__name__} has no attribute '{name}'{advice}")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            self.register_parameter(name, value)
        elif isinstance(value, Module):
            self._register("_modules", name, value)
        elif isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif (owner := self._table_with(name)) is None:
            super().__setattr__(name, value)
        elif value is None or (owner is self._buffers and isinstance(value, Tensor)):
            owner[name] = value
        else:
            raise TypeError(
                f"'{name}' is a parameter, buffer or module, so it cannot become a plain "
                f"{type(value).__name__}; wrap a tensor in nn.Parameter"
            )

    def __delattr__(self, name: str) -> None:
        if (owner := self._table_with(name)) is None:
            super().__delattr__(name)
        else:
            del owner[name]
            self._unsaved_buffers.discard(name)

    def __dir__(self) -> list[str]:
        members = (name for table in self._tables() for name in table if not name[0].isdigit())
        return sorted({*super().__dir__(), *members})

    def _register(self, kind: str, name: str, value: Any) -> None:
        target = getattr(self, kind)
        if not isinstance(name, str):
            raise TypeError(f"a part of a module is named by a str, not by {name!r}")
        if not name or "." in name:
            raise Error(f"'{name}' cannot name a part of a module: it is empty or has a dot")
        for table in (vars(self), *self._tables()):
            if table is not target:
                table.pop(name, None)
        target[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter as the attribute `name`. None declares one that is absent."""
        if param is not None and not isinstance(param, Parameter):
            raise TypeError(f"'{name}' must be an nn.Parameter, not {type(param).__name__}")
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds, as the attribute `name`, a tensor that is not trained, such as a running mean.

        `to` converts it with the parameters. It is in `state_dict` only if it is `persistent`.
        """
        self._register("_buffers", name, tensor)
        (self._unsaved_buffers.discard if persistent else self._unsaved_buffers.add)(name)

    @property
    def _non_persistent_buffers_set(self) -> set[str]:
        """The name under which code that was written for PyTorch uses this set."""
        return self._unsaved_buffers

    @_non_persistent_buffers_set.setter
    def _non_persistent_buffers_set(self, names: set[str]) -> None:
        self._unsaved_buffers = names

    def add_module(self, name: str, module: "Module | None") -> None:
        """Adds a submodule as the attribute `name`, which cannot be empty or contain a dot."""
        if module is not None and not isinstance(module, Module):
            raise TypeError(f"'{name}' must be an nn.Module, not {type(module).__name__}")
        self._register("_modules", name, module)

    def get_submodule(self, target: str) -> Any:
        """The submodule at a dotted path such as "layers.0.norm", or else an `AttributeError`."""
        module = self
        for name in filter(None, target.split(".")):
            module = module._get_member(name, Module)
        return module

    def get_parameter(self, target: str) -> Any:
        """The parameter at a dotted path such as "layers.0.weight", or else an `AttributeError`."""
        path, _, name = target.rpartition(".")
        return self.get_submodule(path)._get_member(name, Parameter)

    def get_buffer(self, target: str) -> Any:
        """The buffer at a dotted path such as "norm.running_mean", or else an `AttributeError`."""
        path, _, name = target.rpartition(".")
        if name not in (owner := self.get_submodule(path))._buffers:
            raise AttributeError(f"{type(owner).__name__} has no buffer '{name}'")
        return getattr(owner, name)

    def _get_member(self, name: str, kind: type) -> Any:
        if not isinstance(member := getattr(self, name), kind):
            raise AttributeError(f"'{name}' of {type(self).__name__} is not an nn.{kind.__name__}")
        return member

    def set_submodule(self, target: str, module: "Module", strict: bool = False) -> None:
        """Puts a module at a dotted path. With `strict`, there must be one there to replace."""
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent._get_member(name, Module)
        parent.add_module(name, module)

    def _named_members(
        self,
        get_members_fn: Callable[["Module"], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        seen = {id(None)}
        for path, module in owners if recurse else [(prefix, self)]:
            for name, member in get_members_fn(module):
                if id(member) not in seen:
                    if remove_duplicate:
                        seen.add(id(member))
                    yield _joined(path, name), member

    def named_modules(
        self, memo: "set[Module] | None" = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Module"]]:
        """Yields `(path, module)` for this module and all below it, parents first.

        A shared one comes once, unless `remove_duplicate` is False. Those in the set `memo` are
        left out, and the others are added to it.
        """
        seen = {id(None), *map(id, memo or ())}

        def walk(path: str, module: Module) -> Iterator[tuple[str, Module]]:
            if remove_duplicate:
                seen.add(id(module))
                if memo is not None:
                    memo.add(module)
            yield path, module
            for name, child in module._modules.items():
                if id(child) not in seen:
                    yield from walk(_joined(path, name), child)

        return iter(()) if id(self) in seen else walk(prefix, self)

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """Yields `(name, module)` for each direct submodule, once."""
        return self._named_members(lambda module: module._modules.items(), recurse=False)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yields `(path, parameter)` for each parameter.

        A shared one comes once, unless `remove_duplicate` is False. With `recurse=False`, those of
        submodules are left out.
        """
        return self._named_members(
            lambda module: module._parameters.items(), prefix, recurse, remove_duplicate
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yields `(path, buffer)` for each buffer, as `named_parameters` does for parameters."""
        return self._named_members(
            lambda module: module._buffers.items(), prefix, recurse, remove_duplicate
        )

    def modules(self) -> Iterator["Module"]:
        """Yields this module and all below it, parents first, each once."""
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator["Module"]:
        """Yields each direct submodule once."""
        return (module for _, module in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yields each parameter once; with `recurse`, those of submodules too."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yields each buffer once; with `recurse`, those of submodules too."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def train(self: M, mode: bool = True) -> M:
        """Sets `training` here and in all submodules, and returns this module.

        Dropout and batch norm act on it. It does not affect whether gradients are recorded.
        """
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: M) -> M:
        """Switches to inference, as `train(False)` does, and returns this module."""
        return self.train(False)

    def apply(self: M, fn: Callable[[Any], object]) -> M:
        """Calls `fn` on every submodule, children first, then on this module, which it returns."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        """Unfreezes all parameters, or with False freezes them, and returns this module."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Sets each parameter's `grad` to None, or with `set_to_none=False` fills it with zeros."""
        _zero_grads(self.parameters(), set_to_none)

    def _apply(self: M, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> M:
        """Converts each parameter, gradient and buffer. Parameters stay the same objects."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for parameter in self._parameters.values():
            if parameter is not None:
                with no_grad():
                    gradient = None if parameter.grad is None else fn(parameter.grad)
                    parameter.data = fn(parameter)
                parameter.grad = gradient
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self: M, *targets: Any, **options: Any) -> M:
        """Converts the parameters, gradients and buffers in place, and returns this module.

        It takes the arguments of `Tensor.to`. Only floating tensors change their type. Parameters
        stay the same objects, so an optimiser still holds them.
        """
        buffers = set(map(id, self.buffers()))
        converted: dict[Tensor, Tensor] = {}  # so that modules go on sharing a buffer

        def convert(tensor: Tensor) -> Tensor:
            if tensor in converted:
                return converted[tensor]
            moved = tensor.to(*targets, **options)
            result = moved if tensor.is_floating_point() else tensor.to(moved.device)
            if id(tensor) in buffers:
                converted[tensor] = result
            return result

        return self._apply(convert)

    def cpu(self: M) -> M:
        """Moves the module to the CPU, with `to`."""
        return self.to("cpu")

    def cuda(self: M, device: int | str | None = None) -> M:
        """Moves the module to a CUDA device, by default the first, with `to`."""
        return self.to(f"cuda:{device}" if isinstance(device, int) else device or "cuda")

    def half(self: M) -> M:
        """Converts the floating parameters and buffers to float16, with `to`."""
        return self.to("float16")

    def bfloat16(self: M) -> M:
        """Converts the floating parameters and buffers to bfloat16, with `to`."""
        return self.to("bfloat16")

    def float(self: M) -> M:
        """Converts the floating parameters and buffers to float32, with `to`."""
        return self.to("float32")

    def double(self: M) -> M:
        """Converts the floating parameters and buffers to float64, with `to`."""
        return self.to("float64")

    def extra_repr(self) -> str:
        """The settings that `repr` shows after the class's name. Override it to show your own."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def _get_name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        lines += [f"({name}): {child!r}" for name, child in self._modules.items()]
        if len(lines) <= 1 and not self._modules:
            return f"{self._get_name()}({''.join(lines)})"
        return "\n".join([f"{self._get_name()}(", *lines]).replace("\n", "\n  ") + "\n)"
