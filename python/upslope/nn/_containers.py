"""Modules that hold other modules, or parameters."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from upslope._core import Tensor
from upslope.nn._module import Module, Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterList", "Sequential"]
S = TypeVar("S", bound="_Sequence")


class _Sequence(Module):
    """The list methods, over a table of a Module whose keys are the positions as text."""

    def _items(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def _like(self, items: dict[str, Any]) -> Any:
        make: Any = type(self)
        return make(items.values())

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, index: int | slice) -> Any:
        entries = list(self._items().items())
        return self._like(dict(entries[index])) if isinstance(index, slice) else entries[index][1]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._items())[index], item)

    def append(self: S, item: Any) -> S:
        """Adds an item at the end, and returns the container."""
        number = len(self)
        while str(number) in self._items():  # a slice keeps its names
            number += 1
        self._put(str(number), item)
        return self

    def extend(self: S, items: Iterable[Any]) -> S:
        """Appends each of the items, and returns the container."""
        for item in items:
            self.append(item)
        return self


class Sequential(_Sequence):
    """Calls modules in turn, each on the output of the one before.

    It takes the modules as arguments, or in one dict that names them. It can be indexed and sliced.

    ```python
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    ```
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def _like(self, items: dict[str, Any]) -> "Sequential":
        """A slice has the same class, unless a subclass's constructor takes other arguments."""
        return (type(self) if type(self).__init__ is Sequential.__init__ else Sequential)(items)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Sequence):
    """A list of submodules. Those in a plain list would be neither trained nor saved."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())


class ParameterList(_Sequence):
    """A list of parameters that belong to a module. Plain tensors are wrapped in `Parameter`."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(values or ())

    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Tensor) -> None:
        self.register_parameter(name, item if isinstance(item, Parameter) else Parameter(item))


class ModuleDict(Module):
    """A dict of submodules. Those in a plain dict would be neither trained nor saved."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__()
        for name, module in dict(modules or {}).items():
            self[name] = module

    def __getitem__(self, name: str) -> Any:
        return self._modules[name]

    def __setitem__(self, name: str, module: Module) -> None:
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def keys(self) -> Iterable[str]:
        """The names, in the order in which they were added."""
        return self._modules.keys()

    def values(self) -> Iterable[Any]:
        """The modules, in the order in which they were added."""
        return self._modules.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The `(name, module)` pairs, in the order in which they were added."""
        return self._modules.items()
