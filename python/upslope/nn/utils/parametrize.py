"""Makes a module's parameter or buffer a function of other tensors, which are trained instead."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from upslope._core import Error, Tensor
from upslope._modes import no_grad
from upslope.nn._containers import ModuleDict, ModuleList
from upslope.nn._module import Module, Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]
M = TypeVar("M", bound=Module)
_cache = contextvars.ContextVar[dict[Module, Tensor] | None]("cache", default=None)


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """A context manager in which each parametrized tensor is computed only when first read."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def _inverse(parametrizations: Sequence[Module], value: Any) -> Any:
    """What the parametrizations map to the value. One that cannot say counts as the identity."""
    for parametrization in reversed(parametrizations):
        if hasattr(parametrization, "right_inverse"):
            with no_grad(), contextlib.suppress(NotImplementedError):
                value = parametrization.right_inverse(value)
    return value


def _check_result(result: Any, like: Tensor) -> None:
    if not isinstance(result, Tensor) or (result.dtype, result.shape) != (like.dtype, like.shape):
        raise Error(
            f"a parametrization must give a tensor of {like.dtype.name} {list(like.shape)}, like "
            "the one that it replaces; unsafe=True allows another"
        )


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, which are applied in turn.

    It holds their input as `original`, or as `original0`, `original1` and so on if the first takes
    several tensors.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        before, inputs = original.detach(), _inverse(modules, original)
        self.is_tensor = isinstance(inputs, Tensor)
        self.ntensors = 1 if self.is_tensor else len(inputs)
        if self.is_tensor:
            original.data = inputs.detach()  # the same object, which an optimiser may hold
            _register(self, "original", original)
        for name, part in () if self.is_tensor else zip(self._names(), inputs, strict=True):
            is_trained = isinstance(original, Parameter)
            _register(self, name, Parameter(part, original.requires_grad) if is_trained else part)
        try:
            if not unsafe:
                _check_result(self(), before)
        except BaseException:
            original.data = before
            raise

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def right_inverse(self, value: Tensor) -> None:
        """Sets the originals so that `forward` gives `value`, as assigning to the tensor does."""
        for parametrization in self:
            if not hasattr(parametrization, "right_inverse"):
                name = type(parametrization).__name__
                raise Error(
                    f"a parametrized tensor cannot be assigned: {name} has no right_inverse"
                )
        with no_grad():
            inputs: Any = value
            for parametrization in reversed(self):
                inputs = parametrization.right_inverse(inputs)
        for name, part in zip(self._names(), [inputs] if self.is_tensor else inputs, strict=True):
            getattr(self, name).data = part.detach()

    def forward(self) -> Any:
        """Computes the tensor."""
        inputs = [getattr(self, name) for name in self._names()]
        for parametrization in self:
            inputs = [parametrization(*inputs)]
        return inputs[0]


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _property(name: str) -> property:
    def read(module: Module) -> Any:
        chain, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            return chain()
        return cache[chain] if chain in cache else cache.setdefault(chain, chain())

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _new_instance(base: Any, names: tuple[str, ...]) -> Any:
    return base.__new__(_class_with(base, names))


@functools.cache
def _class_with(base: Any, names: tuple[str, ...]) -> Any:
    """A subclass that has those tensors as properties. It never changes, so copies can share it."""

    def register_parameter(module: Module, name: str, param: Any) -> None:
        if name in names:
            raise Error(f"'{name}' is parametrized; assign a plain tensor, or remove that first")
        base.register_parameter(module, name, param)

    members: dict[str, Any] = {name: _property(name) for name in names}
    members["register_parameter"] = register_parameter
    members["__reduce__"] = lambda module: (_new_instance, (base, names), vars(module))
    return type(base)(f"Parametrized{base.__name__}", (base,), {"__module__": __name__, **members})


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the module's tensor of that name is parametrized, or with no name, whether any is."""
    chains = getattr(module, "parametrizations", None)
    if not isinstance(chains, ModuleDict):
        return False
    return len(chains) > 0 if tensor_name is None else tensor_name in chains


def type_before_parametrizations(module: Module) -> type:
    """The class that the module had before any tensor of it was parametrized."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Makes each read of the module's tensor give `parametrization(original)`, and returns it.

    The original moves to `module.parametrizations[tensor_name]`. If the parametrization has a
    method `right_inverse`, that gives the first original, and the tensor can be assigned. A second
    parametrization is applied to the result of the first. Unless `unsafe` is set, each must keep
    the tensor's type and shape.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            current = getattr(module, tensor_name)
            _check_result(parametrization(current), current)
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = {**module._parameters, **module._buffers}.get(tensor_name)
    if original is None:
        raise Error(f"{type(module).__name__} has no parameter or buffer '{tensor_name}'")
    chain = ParametrizationList([parametrization], original, unsafe)
    base = type_before_parametrizations(module)
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    delattr(module, tensor_name)
    module.parametrizations[tensor_name] = chain
    module.__class__ = _class_with(base, tuple(module.parametrizations))
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Makes the tensor a plain parameter or buffer again, and returns the module.

    It keeps its present value, or with `leave_parametrized=False` gets that of its one original.
    """
    if not is_parametrized(module, tensor_name):
        raise Error(f"'{tensor_name}' of {type(module).__name__} is not parametrized")
    chains, base = module.parametrizations, type_before_parametrizations(module)
    chain = chains[tensor_name]
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            tensor.data = chain().detach()
    elif not leave_parametrized:
        raise Error(f"'{tensor_name}' has several originals, so leave_parametrized must be True")
    else:
        tensor, first = chain().detach(), chain.original0
        tensor = Parameter(tensor, first.requires_grad) if isinstance(first, Parameter) else tensor
    del chains[tensor_name]
    module.__class__ = _class_with(base, tuple(chains)) if chains else base
    if not chains:
        del module.parametrizations
    _register(module, tensor_name, tensor)
    return module
