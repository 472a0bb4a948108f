import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from upslope._core import Error, Tensor
from upslope._dispatch import Registration
from upslope._modes import no_grad
from upslope._operators import as_tensor

M = TypeVar("M", bound="Module")


class Parameter(Tensor):
    """A tensor that a Module trains. It shares the memory of `data`."""

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad=requires_grad)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.detach(), self.requires_grad), vars(self)

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """A layer or a network. Its attributes that are Parameters and Modules belong to it."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _unsaved_buffers: set[str]
    _forward_pre_hooks: dict[object, Callable[..., Any]]
    _forward_hooks: dict[object, Callable[..., Any]]
    # The attributes that the repr shows.
    _shown: tuple[str, ...] = ()

    def __init__(self) -> None:
        vars(self).update(training=True, _parameters={}, _buffers={}, _modules={})
        vars(self).update(_unsaved_buffers=set(), _forward_pre_hooks={}, _forward_hooks={})

    forward: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for hook in tuple(self._forward_pre_hooks.values()):
            if (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*args, **kwargs)
        for hook in tuple(self._forward_hooks.values()):
            if (changed := hook(self, args, output)) is not None:
                output = changed
        return output

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Registration:
        """Calls `hook(module, args)`, which may return other arguments."""
        return self._add_hook(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> Registration:
        """Calls `hook(module, args, output)`, which may return another output."""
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
            self._register("_parameters", name, value)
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
        if param is not None and not isinstance(param, Parameter):
            raise TypeError(f"'{name}' must be an nn.Parameter, not {type(param).__name__}")
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keeps a tensor that is not trained. Only a persistent one is in `state_dict`."""
        self._register("_buffers", name, tensor)
        (self._unsaved_buffers.discard if persistent else self._unsaved_buffers.add)(name)

    def add_module(self, name: str, module: "Module | None") -> None:
        if module is not None and not isinstance(module, Module):
            raise TypeError(f"'{name}' must be an nn.Module, not {type(module).__name__}")
        self._register("_modules", name, module)

    def get_submodule(self, target: str) -> Any:
        module = self
        for name in filter(None, target.split(".")):
            module = getattr(module, name)
        return module

    def _walk(self, prefix: str) -> Iterator[tuple[str, "Module"]]:
        """A module that is in several places comes once for each."""
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child._walk(_joined(prefix, name))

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
            for path, module in (self._walk(prefix) if recurse else [(prefix, self)])
            for name, member in getattr(module, kind).items()
        )

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        return self._distinct(self._walk(prefix))

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        return self._members("_modules", "", False)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._members("_parameters", prefix, recurse)

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return self._members("_buffers", prefix, recurse)

    def modules(self) -> Iterator["Module"]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator["Module"]:
        return (module for _, module in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and persistent buffers by name. They share the module's memory."""
        return {
            prefix + _joined(path, name): tensor if keep_vars else tensor.detach()
            for path, module in self._walk("")
            for name, tensor in (module._parameters | module._buffers).items()
            if tensor is not None and name not in module._unsaved_buffers
        }

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Copies tensors or arrays in by name. If anything does not fit, nothing changes."""
        own = self.state_dict()
        given = {name: as_tensor(state_dict[name]) for name in own if name in state_dict}
        # Older files have no such counter.
        missing = [n for n in own if n not in given and not n.endswith("num_batches_tracked")]
        unexpected = [name for name in state_dict if name not in own]
        faults = [
            f"'{name}' is {list(value.shape)}, but the module's is {list(own[name].shape)}"
            for name, value in given.items()
            if value.shape != own[name].shape
        ]
        for label, names in (("missing", missing), ("unexpected", unexpected)):
            if strict and names:
                more = f" and {len(names) - 8} more" if len(names) > 8 else ""
                faults.append(f"{label}: {', '.join(names[:8])}{more} (strict=False allows this)")
        if faults:
            raise Error(f"the state does not fit {type(self).__name__}: " + "; ".join(faults))
        with no_grad():
            for name, value in given.items():
                own[name].copy_(value)
        return IncompatibleKeys(missing, unexpected)

    def train(self: M, mode: bool = True) -> M:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: M) -> M:
        return self.train(False)

    def apply(self: M, fn: Callable[[Any], object]) -> M:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else parameter.grad.detach().zero_()

    def to(self: M, *targets: Any, **options: Any) -> M:
        """Takes what Tensor.to does. Only floating tensors change their type."""
        for tensor in itertools.chain(self.parameters(), self.buffers()):
            moved = tensor.detach().to(*targets, **options)
            tensor.data = moved if tensor.is_floating_point() else tensor.to(moved.device)
        return self

    def cpu(self: M) -> M:
        return self.to("cpu")

    def cuda(self: M) -> M:
        return self.to("cuda")

    def half(self: M) -> M:
        return self.to("float16")

    def bfloat16(self: M) -> M:
        return self.to("bfloat16")

    def float(self: M) -> M:
        return self.to("float32")

    def double(self: M) -> M:
        return self.to("float64")

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def __repr__(self) -> str:
        children = "".join(f"\n({name}): {child!r}" for name, child in self._modules.items())
        ending = "\n)" if children else ")"
        return (
            f"{type(self).__name__}({self.extra_repr()}" + children.replace("\n", "\n  ") + ending
        )
