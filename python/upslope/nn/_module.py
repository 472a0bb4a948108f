"""`Module` and `Parameter`. Saving and loading a module's state is in _state.py."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from upslope._core import Error, Tensor, _call_as_layer
from upslope._dispatch import Registration
from upslope._modes import no_grad
from upslope.nn._state import _Stateful

__all__ = ["Module", "Parameter"]
M = TypeVar("M", bound="Module")


class Parameter(Tensor):
    """A tensor that becomes one of a `Module`'s parameters when it is assigned as an attribute.

    It shares the memory of `data`, and has no history.
    """

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad=requires_grad)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.detach(), self.requires_grad), vars(self)

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _zero_grads(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:  # without reading it, so that one jit trace serves either way
            parameter.grad = None
        elif parameter.grad is not None:
            parameter.grad = parameter.grad.detach().zero_()


class Module(_Stateful):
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
    _forward_pre_hooks: dict[object, Callable[..., Any]]
    _forward_hooks: dict[object, Callable[..., Any]]
    # The attributes that the repr shows.
    _shown: tuple[str, ...] = ()

    def __init__(self) -> None:
        vars(self).update(training=True, _parameters={}, _buffers={}, _modules={})
        vars(self).update(_unsaved_buffers=set(), _forward_pre_hooks={}, _forward_hooks={})

    if TYPE_CHECKING:
        # Each subclass chooses its own parameters, which a type checker must not compare.
        forward: Callable[..., Any]
    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """Computes the module's output. Call the module itself instead, so that hooks run."""
            # No subclass defines it, so it is either a submodule of that name or an error.
            return self.__getattr__("forward")(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for hook in tuple(self._forward_pre_hooks.values()):
            if (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = _call_as_layer(type(self).__name__, self.forward, args, kwargs)
        for hook in tuple(self._forward_hooks.values()):
            if (changed := hook(self, args, output)) is not None:
                output = changed
        return output

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Registration:
        """Calls `hook(module, args)` before each `forward`, until the result's `remove()`.

        Unless the hook returns None, its result replaces the positional arguments.
        """
        return self._add_hook(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> Registration:
        """Calls `hook(module, args, output)` after each `forward`, until the result's `remove()`.

        Unless the hook returns None, its result replaces the output.
        """
        return self._add_hook(self._forward_hooks, hook)

    @staticmethod
    def _add_hook(hooks: dict[object, Any], hook: Callable[..., Any]) -> Registration:
        key = object()
        hooks[key] = hook
        return Registration(lambda: hooks.pop(key))

    def _tables(self) -> list[dict[str, Any]]:
        attributes = vars(self)
        if "_modules" not in attributes:
            return []
        return [attributes["_parameters"], attributes["_modules"], attributes["_buffers"]]

    def __getattr__(self, name: str) -> Any:
        for table in self._tables():
            if name in table:
                return table[name]
        advice = "" if self._tables() else "; its __init__ must call super().__init__() first"
        raise AttributeError(f"{type(self).__name__} has no attribute '{name}'{advice}")

    def __setattr__(self, name: str, value: Any) -> None:
        owner = next((table for table in self._tables() if name in table), None)
        if isinstance(value, Parameter):
            self.register_parameter(name, value)
        elif isinstance(value, Module):
            self._register("_modules", name, value)
        elif owner is None:
            super().__setattr__(name, value)
        elif value is None or (owner is self._buffers and isinstance(value, Tensor)):
            owner[name] = value
        else:
            raise TypeError(
                f"'{name}' is a parameter, buffer or module, so it cannot become a plain "
                f"{type(value).__name__}; wrap a tensor in nn.Parameter"
            )

    def __delattr__(self, name: str) -> None:
        owner = next((table for table in self._tables() if name in table), None)
        if owner is None:
            super().__delattr__(name)
        else:
            del owner[name]

    def _register(self, kind: str, name: str, value: Any) -> None:
        target = getattr(self, kind)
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
        """The name under which overrides of `_save_to_state_dict` from PyTorch read this set."""
        return self._unsaved_buffers

    def add_module(self, name: str, module: "Module | None") -> None:
        """Adds a submodule as the attribute `name`, which cannot be empty or contain a dot."""
        if module is not None and not isinstance(module, Module):
            raise TypeError(f"'{name}' must be an nn.Module, not {type(module).__name__}")
        self._register("_modules", name, module)

    def get_submodule(self, target: str) -> Any:
        """The submodule at a dotted path such as "layers.0.norm", or else an `AttributeError`."""
        module = self
        for name in filter(None, target.split(".")):
            module = getattr(module, name)
        return module

    def _walk(self, prefix: str, seen: set[int]) -> Iterator[tuple[str, "Module"]]:
        seen.add(id(self))
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                yield from child._walk(_joined(prefix, name), seen)

    @staticmethod
    def _distinct(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        seen = {id(None)}
        for name, item in named:
            if id(item) not in seen:
                seen.add(id(item))
                yield name, item

    def _members(self, kind: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        return self._distinct(
            (_joined(path, name), member)
            for path, module in (self.named_modules(prefix=prefix) if recurse else [(prefix, self)])
            for name, member in getattr(module, kind).items()
        )

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """Yields `(path, module)` for this module and all below it, parents first, each once."""
        return self._walk(prefix, set())

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """Yields `(name, module)` for each direct submodule, once."""
        return self._members("_modules", "", False)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yields `(path, parameter)` for each parameter; a shared one comes once.

        With `recurse=False`, those of submodules are left out.
        """
        return self._members("_parameters", prefix, recurse)

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Yields `(path, buffer)` for each buffer, as `named_parameters` does for parameters."""
        return self._members("_buffers", prefix, recurse)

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

    def cuda(self: M) -> M:
        """Moves the module to the first CUDA device, with `to`."""
        return self.to("cuda")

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

    def __repr__(self) -> str:
        children = "".join(f"\n({name}): {child!r}" for name, child in self._modules.items())
        ending = "\n)" if children else ")"
        return (
            f"{type(self).__name__}({self.extra_repr()}" + children.replace("\n", "\n  ") + ending
        )
