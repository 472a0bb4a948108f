"""Modules that hold other modules, or parameters."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from upslope._core import Tensor
from upslope.nn._module import Module, Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]
S = TypeVar("S", bound="_Sequence")


class _Container(Module):
    """A collection over one of a Module's tables, by default that of its submodules."""

    def _items(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._items())


class _OfParameters(_Container):
    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        is_plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        self.register_parameter(name, Parameter(item) if is_plain else item)

    def extra_repr(self) -> str:
        return "\n".join(
            f"({name}): {x if x is None else f'{x.dtype.name} {list(x.shape)}'}"
            for name, x in self._items().items()
        )


class _Sequence(_Container):
    """The list methods. The keys of the table are the positions, as text."""

    def _like(self, items: dict[str, Any]) -> Any:
        make: Any = type(self)
        return make(items.values())

    def _renumber(self, items: list[Any]) -> None:
        self._items().clear()
        self._items().update((str(number), item) for number, item in enumerate(items))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like(dict(list(self._items().items())[index]))
        return list(self._items().values())[index]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._items())[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self._items().values())
        del items[index]
        self._renumber(items)

    def __add__(self, other: Iterable[Any]) -> Any:
        return self._like({}).extend([*self, *other])

    def __iadd__(self: S, other: Iterable[Any]) -> S:
        return self.extend(other)

    def append(self: S, item: Any) -> S:
        """Adds an item at the end, and returns the container."""
        number = len(self)
        while str(number) in self._items():  # a slice keeps its names
            number += 1
        self._put(str(number), item)
        return self

    def extend(self: S, items: Iterable[Any]) -> S:
        """Appends each of the items, and returns the container."""
        for item in list(items):
            self.append(item)
        return self

    def insert(self: S, index: int, module: Any) -> S:
        """Adds an item before position `index`, numbers all anew, and returns the container."""
        *items, added = self.append(module)._items().values()
        items.insert(index, added)
        self._renumber(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        """Removes and returns an item or a slice, and numbers the rest anew."""
        removed = self[key]
        del self[key]
        return removed


class Sequential(_Sequence):
    """Calls modules in turn, each on the output of the one before.

    It takes the modules as arguments, or in one dict that names them. It can be indexed, sliced,
    joined with `+` and repeated with `*`, which shares the modules.

    ```python
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    ```
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        first = modules[0] if len(modules) == 1 else None
        named: Any = first.items() if isinstance(first, Mapping) else enumerate(modules)
        for name, module in named:
            self.add_module(str(name), module)

    def _like(self, items: dict[str, Any]) -> "Sequential":
        """A slice has the same class, unless a subclass's constructor takes other arguments."""
        return (type(self) if type(self).__init__ is Sequential.__init__ else Sequential)(items)

    def __mul__(self, times: int) -> "Sequential":
        return self._like({}).extend(list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Sequence):
    """A list of submodules. Those in a plain list would be neither trained nor saved."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ParameterList(_OfParameters, _Sequence):
    """A list of parameters that belong to a module. Plain tensors are wrapped in `Parameter`."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Dict(_Container):
    """The dict methods."""

    def __getitem__(self, name: str) -> Any:
        return self._items()[name]

    def __setitem__(self, name: str, item: Any) -> None:
        self._put(name, item)

    def __delitem__(self, name: str) -> None:
        del self._items()[name]

    def __contains__(self, name: object) -> bool:
        return name in self._items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._items())

    def keys(self) -> Iterable[str]:
        """The names, in the order in which they were added."""
        return self._items().keys()

    def values(self) -> Iterable[Any]:
        """The items, in the order in which they were added."""
        return self._items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The `(name, item)` pairs, in the order in which they were added."""
        return self._items().items()

    def update(self, modules: Any) -> None:
        """Adds or replaces the entries of a mapping, or of a sequence of `(name, item)` pairs."""
        for name, item in dict(modules).items():
            self[name] = item

    def pop(self, key: str) -> Any:
        """Removes and returns the item of that name."""
        return self._items().pop(key)

    def clear(self) -> None:
        """Removes all the items."""
        self._items().clear()


class ModuleDict(_Dict):
    """A dict of submodules. Those in a plain dict would be neither trained nor saved."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__()
        _Dict.update(self, modules or {})  # a collection of metrics has an `update` of its own


class ParameterDict(_OfParameters, _Dict):
    """A dict of parameters that belong to a module. Plain tensors are wrapped in `Parameter`."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        ParameterDict.update(self, parameters or {})

    def update(self, parameters: Any) -> None:
        """Adds or replaces entries. Those of a plain dict are added in the order of their names."""
        # PyTorch's order, on which a saved optimiser's state depends.
        super().update(sorted(parameters.items()) if type(parameters) is dict else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter of that name, or else `default`."""
        return self._items().get(key, default)
