"""Finds the Python state that a jitted function may depend on, so that each call can check it.

A trace holds only the operators that ran. Which ones ran, and with what numbers, may follow from
globals, closures and attributes. So before tracing, this walks from the function through everything
that its code can name, and notes each value in a `Watch`. The walk errs toward too much: it does
not know which branches run, nor which object an attribute's name belongs to.
"""

import collections
import enum
import functools
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from upslope import _dispatch
from upslope._code_names import is_foreign_package, names_in
from upslope._core import DType, Tensor
from upslope.nn import Module
from upslope.optim import Optimizer
from upslope.optim.lr_scheduler import LRScheduler

ABSENT = NotImplemented
_ATOMS = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    range,
    DType,
    np.generic,
    np.dtype,
    enum.Enum,
)
# Each is checked on every call.
_MAX_WATCHES = 100_000
_MODULE_STATE = {"training", "_parameters", "_buffers", "_modules"}
_HOOKS = {"_forward_hooks", "_forward_pre_hooks"}
# The methods that Upslope calls on a user's class.
_CALLED_BY_US = {"forward", "backward", "setup_context"}
# The special methods that tracing does not run, or whose work shows elsewhere.
_NOT_CALLED = {"__init__", "__new__", "__repr__", "__str__", "__reduce__", "__setstate__"}


class Kind(enum.IntEnum):
    """Where a watched value is. python/bindings/jit.cpp has the same list."""

    ENTRY = 0  # owner[key], of a dict
    ITEM = 1  # owner[key], of a list
    ATTRIBUTE = 2
    LENGTH = 3
    ITSELF = 4  # the owner, which cannot change
    RESULT = 5  # key(owner)


class Watch(NamedTuple):
    """A value that must still be `expected`. With `is_tensor` it may be any tensor, which is then
    passed to the trace as an argument."""

    kind: Kind
    owner: Any
    key: Any
    expected: Any
    is_tensor: bool
    path: str
    # For a global or a variable of a closure, the code that uses it, and the line there.
    use: tuple[types.CodeType, int] | None = None


def _holds_tensor(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, Tensor) or (
        isinstance(value, list) and any(isinstance(item, Tensor) for item in value)
    )


def _array_contents(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype.str, array.tobytes()


def _random_state(source: Any) -> str:
    if source is np.random or isinstance(source, np.random.RandomState):
        _, keys, *rest = source.get_state()
        return repr((keys.tobytes(), rest))
    return repr(
        source.bit_generator.state if hasattr(source, "bit_generator") else source.getstate()
    )


class _Walk:
    def __init__(self) -> None:
        self.watches: list[Watch] = []
        self.obstacle: str | None = None
        self._attributes, self._tallies = set(_CALLED_BY_US), set[str]()
        self._strings: set[str] = set()
        self._variables: set[str] = set()
        self._pending: collections.deque[tuple[Any, str, bool]] = collections.deque()
        self._seen: dict[tuple[int, bool], Any] = {}
        self._watched: set[tuple[int, Any]] = set()
        # Each is looked through again when more code, and so more names, have been found.
        self._namespaces: list[Callable[[], None]] = []
        self._is_foreign = functools.cache(is_foreign_package)

    def run(self, roots: Iterable[tuple[Any, str]]) -> None:
        for root, path in roots:
            self._reach(root, path)
        while self._pending:
            while self._pending:
                value, path, is_hook = self._pending.popleft()
                self._visit(value, path, is_hook)
                if len(self.watches) > _MAX_WATCHES:
                    self.obstacle = (
                        f"it may depend on over {_MAX_WATCHES} Python values, such as those in "
                        f"`{path}`; pass what it needs as an argument, or keep it in a tensor"
                    )
                    return
            for look_through in tuple(self._namespaces):
                look_through()

    def _is_library(self, module_name: Any) -> bool:
        return self._is_foreign(str(module_name).partition(".")[0])

    def _is_library_class(self, kind: type) -> bool:
        """A class that `exec` has defined claims to be built in."""
        is_from_exec = kind.__module__ == "builtins" and any(
            type(value) in (types.FunctionType, staticmethod) for value in vars(kind).values()
        )
        return self._is_library(kind.__module__) and not is_from_exec

    def _reach(self, value: Any, path: str, is_hook: bool = False) -> None:
        if not isinstance(value, _ATOMS) and (id(value), is_hook) not in self._seen:
            self._seen[id(value), is_hook] = value
            self._pending.append((value, path, is_hook))

    def _watch(
        self,
        kind: Kind,
        owner: Any,
        key: Any,
        value: Any,
        path: str,
        *,
        use: tuple[types.CodeType, int] | None = None,
        is_hook: bool = False,
    ) -> None:
        identity = id(owner), (kind, id(key) if isinstance(key, Tensor) else key)
        if identity not in self._watched:
            self._watched.add(identity)
            # A tensor with attributes of its own is watched as any other object is.
            is_tensor = isinstance(value, Tensor) and not vars(value)
            expected = None if is_tensor else value
            self.watches.append(Watch(kind, owner, key, expected, is_tensor, path, use))
        if kind < Kind.LENGTH and (not isinstance(value, Tensor) or vars(value)):
            self._reach(value, path, is_hook)

    def _visit(self, value: Any, path: str, is_hook: bool) -> None:
        if isinstance(value, Tensor):
            self.watches.append(Watch(Kind.ITSELF, value, None, None, True, path))
            if vars(value):
                self._visit_object(value, path, is_hook)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, path, is_hook)
        elif value is np.random or value is random or isinstance(value, _GENERATORS):
            self._watch(Kind.RESULT, value, _random_state, _random_state(value), f"{path}'s state")
        elif isinstance(value, types.ModuleType):
            self._visit_module(value, path)
        elif isinstance(value, type):
            self._visit_class(value, is_hook)
        elif isinstance(value, np.ndarray):
            self._watch(Kind.RESULT, value, _array_contents, _array_contents(value), path)
        elif isinstance(value, Optimizer):
            self._visit_optimizer(value, path)
        else:
            self._visit_contents(value, path, is_hook)
            self._visit_object(value, path, is_hook)

    def _visit_contents(self, value: Any, path: str, is_hook: bool) -> None:
        if isinstance(value, dict):
            self._watch_entries(value, path, is_hook=is_hook)
        elif isinstance(value, list):
            self._watch(Kind.LENGTH, value, None, len(value), f"len({path})")
            for index, item in enumerate(value):
                self._watch(Kind.ITEM, value, index, item, f"{path}[{index}]", is_hook=is_hook)
        elif isinstance(value, tuple | set | frozenset | collections.deque):
            if not isinstance(value, tuple | frozenset):
                self._watch(Kind.RESULT, value, tuple, tuple(value), path)
            for index, item in enumerate(value):
                self._reach(item, f"{path}[{index}]", is_hook)
        elif isinstance(value, Iterator):
            self._namespaces.append(lambda: self._refuse_iterator(path))
        for name in _PARTS.get(type(value), ()):
            part = getattr(value, name)
            self._reach(part, path if name == "__self__" else f"{path}.{name}", is_hook)

    def _refuse_iterator(self, path: str) -> None:
        if "next" in self._variables:
            self.obstacle = f"it may take items from the iterator `{path}`; pass them as arguments"

    def _watch_entries(
        self, entries: dict[Any, Any], path: str, skipped: Iterable[str] = (), is_hook: bool = False
    ) -> None:
        self._watch(Kind.LENGTH, entries, None, len(entries), f"len({path})")
        is_table = path.endswith(("._parameters", "._buffers", "._modules"))
        for index, (key, item) in enumerate(dict.items(entries)):
            if isinstance(key, str) and key in skipped:
                continue
            name = f"{path}[{key!r}]" if isinstance(key, _ATOMS) else f"{path}[key {index}]"
            name = f"{path.rpartition('.')[0]}.{key}" if is_table else name
            self._reach(key, f"key {index} of {path}")
            self._watch(Kind.ENTRY, entries, key, item, name, is_hook=is_hook)

    def _visit_function(self, function: types.FunctionType, path: str, is_hook: bool) -> None:
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if self._is_library(scope.get("__name__")):
            # A library's decorator holds the user's function.
            for cell in cells.values():
                if callable(wrapped := _cell_contents(cell)):
                    self._reach(wrapped, path, is_hook)
            return
        # A hook is expected to run on each call, so its tallies are state like any other.
        names = names_in(code, not is_hook)
        self._attributes |= names.attributes
        self._tallies |= names.tallies
        self._strings |= names.strings
        self._variables.update(name for name, _ in names.variables)
        tallies = {(name, name in cells): code.co_firstlineno for name in names.tallies}
        for (name, is_cell), line in (tallies | names.variables).items():
            if is_cell and name not in cells:  # a local, which nested code shares
                continue
            value = _cell_contents(cells[name]) if is_cell else scope.get(name, ABSENT)
            if (name, is_cell) not in names.variables and not _holds_tensor(value):
                continue
            kind = Kind.ATTRIBUTE if is_cell else Kind.ENTRY
            owner, key = (cells[name], "cell_contents") if is_cell else (scope, name)
            self._watch(kind, owner, key, value, name, use=(code, line), is_hook=is_hook)
        for default in (function.__defaults__, function.__kwdefaults__):
            self._reach(default, f"the defaults of {function.__name__}", is_hook)
        for name in names.imports:
            self._reach(sys.modules.get(name), name)
        self._add_namespace(vars(function), function.__name__, is_hook)

    def _visit_module(self, module: types.ModuleType, path: str) -> None:
        if module is np:
            self._namespaces.append(
                lambda: self._reach(
                    np.random if "random" in self._attributes else None, "np.random"
                )
            )
        elif not self._is_library(module.__name__):
            self._add_namespace(vars(module), path, is_hook=False)

    def _is_named(self, name: Any, value: Any) -> bool:
        """Whether the code that has been found may read that attribute."""
        if name in self._attributes or name in self._strings:
            return True
        if name in self._tallies:
            return _holds_tensor(value)
        computes_names = self._variables & {"getattr", "vars"} or "__dict__" in self._attributes
        return bool(computes_names) and not str(name).startswith("__")

    def _add_namespace(
        self, entries: dict[str, Any], path: str, is_hook: bool, always: Iterable[str] = ()
    ) -> None:
        def look_through() -> None:
            for name, value in list(entries.items()):
                if self._is_named(name, value) or name in always:
                    self._watch(
                        Kind.ENTRY, entries, name, value, f"{path}.{name}",
                        is_hook=is_hook or name in _HOOKS,
                    )  # fmt: skip

        self._namespaces.append(look_through)

    def _visit_class(self, kind: type, is_hook: bool) -> None:
        def look_through() -> None:
            for base in kind.__mro__:
                for name, value in () if self._is_library_class(base) else list(vars(base).items()):
                    is_special = name.startswith("__") and isinstance(value, types.FunctionType)
                    if self._is_named(name, value) or (is_special and name not in _NOT_CALLED):
                        path = f"{base.__name__}.{name}"
                        if not isinstance(value, _ATOMS) and hasattr(value, "__get__"):
                            self._reach(value, path, is_hook)
                        else:
                            self._watch(Kind.ATTRIBUTE, base, name, value, path, is_hook=is_hook)

        if not self._is_library_class(kind):
            self._namespaces.append(look_through)

    def _visit_object(self, value: Any, path: str, is_hook: bool) -> None:
        kind = type(value)
        self._reach(kind, kind.__name__, is_hook)
        for name in getattr(kind, "__slots__", ()):
            if not name.startswith("__"):
                self._watch(
                    Kind.ATTRIBUTE, value, name, getattr(value, name, ABSENT), f"{path}.{name}"
                )
        entries = getattr(value, "__dict__", None)
        if not isinstance(entries, dict):
            return
        always: set[str] = {"_function", "__wrapped__"} if callable(value) else set()
        if isinstance(value, Module):
            always |= _MODULE_STATE | _HOOKS
            # A built-in layer may read any of its settings.
            if any(
                self._is_library_class(base) for base in set(kind.__mro__) - set(Module.__mro__)
            ):
                always |= entries.keys() - {"_jitted", "_unsaved_buffers"}
        elif isinstance(value, LRScheduler):
            self._namespaces.append(
                lambda: always.update(["_last_lr"] if "get_last_lr" in self._attributes else [])
            )
        elif callable(value) and self._is_library_class(kind):  # a wrapper of some function
            for name in always & entries.keys():
                self._reach(entries[name], path, is_hook)
            return
        self._watch(Kind.LENGTH, entries, None, len(entries), f"the attributes of {path}")
        self._add_namespace(entries, path, is_hook, always)

    def _visit_optimizer(self, optimizer: Optimizer, path: str) -> None:
        """A built-in step reads its rate and its step counts anew on each call."""

        def look_through() -> None:
            reads_rate = "param_groups" in self._attributes and "lr" in self._strings
            skipped = ["initial_lr"] + ["lr"] * (not reads_rate)
            for index, group in enumerate(optimizer.param_groups):
                self._watch(Kind.ITEM, optimizer.param_groups, index, group, f"{path}.param_groups")
                self._watch_entries(group, f"{path}.param_groups[{index}]", skipped)
            skipped = [] if "state" in self._attributes else ["step"]
            for index, state in enumerate(optimizer.state.values()):
                if isinstance(state, dict):
                    self._watch_entries(state, f"{path}.state[key {index}]", skipped)

        # These dicts are watched here, in part, and so must not be visited as any other would be.
        for entries in (*optimizer.param_groups, *optimizer.state.values()):
            self._seen.setdefault((id(entries), False), entries)
        self._namespaces.append(look_through)
        self._reach(type(optimizer), path)
        self._add_namespace(vars(optimizer), path, False, always={"state", "param_groups"})


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# The attributes through which a built-in kind of object leads to others.
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


def find_watches(function: Any, objects: Iterable[Any]) -> tuple[tuple[Watch, ...], str | None]:
    """The watches for a function that is called with those objects among its arguments, and the
    reason why it cannot be traced, if the walk has found one."""
    owner = getattr(function, "__self__", function)
    walk = _Walk()
    roots = [(function, "self" if isinstance(owner, Module) else "the function")]
    roots += [(each, f"the {type(each).__name__} argument") for each in objects]
    walk.run([*roots, (_dispatch._overrides, "the overrides"), (_dispatch._added, "the operators")])
    return tuple(walk.watches), walk.obstacle
