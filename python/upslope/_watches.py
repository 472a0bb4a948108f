"""Finds the Python state that a jitted function may depend on, so that each call can check it.

A trace holds only the operators that ran. Which ones ran, and with what numbers, may follow from
globals, closures and attributes. So before tracing, this walks from the function through everything
that its code can name, and notes each value in a `Watch`. The walk errs toward too much: it does
not know which branches run, nor which object an attribute's name belongs to.

Once it has met `getattr`, any attribute may be read. In a large library that leads from each
class's unused methods to everything. The walk is then repeated without reading the functions that
only a computed name reaches, and each trace is checked for having run none of them.
"""

import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import inspect
import io
import operator
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from upslope import _core, _dispatch
from upslope._code_names import is_foreign_package, names_in
from upslope._core import DType, Tensor
from upslope.nn import Module
from upslope.nn._hooks import _CALL_HOOKS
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
_HOOKS = set(_CALL_HOOKS)
# The methods that Upslope calls on a user's class.
_CALLED_BY_US = {"forward", "backward", "jvp", "setup_context"}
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


def _is_random(value: Any) -> bool:
    """Nothing names np.random before this is called, since to load it takes 5 MiB."""
    generators = random.Random, np.random.RandomState, np.random.Generator
    return value is np.random or value is random or isinstance(value, generators)


def _random_state(source: Any) -> str:
    if source is np.random or isinstance(source, np.random.RandomState):
        _, keys, *rest = source.get_state()
        return repr((np.asarray(keys).tobytes(), rest))
    return repr(
        source.bit_generator.state if hasattr(source, "bit_generator") else source.getstate()
    )


class _Walk:
    def __init__(self, has_run: set[types.CodeType] | None) -> None:
        self.watches: list[Watch] = []
        self._has_run = has_run
        self.put_off: dict[int, types.CodeType] = {}  # by the function's address
        self.obstacle: str | None = None
        self.tallies: list[Watch] = []
        self._attributes, self._tallies = set(_CALLED_BY_US), set[str]()
        self._methods: set[str] = set()
        self._strings: set[str] = set()
        self._listed: set[str] = set()
        self._variables: set[str] = set()
        self._pending: collections.deque[tuple[Any, str, bool]] = collections.deque()
        self._seen: dict[tuple[int, bool], Any] = {}
        self._watched: set[tuple[int, Any]] = set()
        # Each is looked through again when more code, and so more names, have been found.
        self._namespaces: list[Callable[[], None]] = []
        self._classes: set[tuple[type, bool, bool]] = set()
        self._class_entries: dict[type, Mapping[str, Any]] = {}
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

    @property
    def reads_rate(self) -> bool:
        is_named = "lr" in self._strings or "get_last_lr" in self._methods | self._attributes
        return is_named or ("lr" in self._listed and "param_groups" in self._attributes)

    @property
    def reached(self) -> dict[int, Any]:
        return {address: value for (address, _), value in self._seen.items()}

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
        is_followed: bool = True,
    ) -> None:
        identity = id(owner), (kind, id(key) if isinstance(key, Tensor) else key)
        if identity not in self._watched:
            self._watched.add(identity)
            # A tensor with attributes of its own is watched as any other object is.
            is_tensor = isinstance(value, Tensor) and not vars(value)
            expected = None if is_tensor else value
            self.watches.append(Watch(kind, owner, key, expected, is_tensor, path, use))
        if is_followed and kind < Kind.LENGTH and (not isinstance(value, Tensor) or vars(value)):
            self._reach(value, path, is_hook)

    def _visit(self, value: Any, path: str, is_hook: bool) -> None:
        if isinstance(value, Tensor):
            self.watches.append(Watch(Kind.ITSELF, value, None, None, True, path))
            if vars(value):
                self._visit_object(value, path, is_hook)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, path, is_hook)
        elif _is_random(value):
            self._watch(Kind.RESULT, value, _random_state, _random_state(value), f"{path}'s state")
        elif isinstance(value, types.ModuleType):
            self._visit_module(value, path)
        elif isinstance(value, type):
            self._visit_class(value, is_hook, is_called=True)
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
            if len(value) > 1:
                self._watch(Kind.RESULT, value, tuple, tuple(value), f"the order of {path}")
        elif isinstance(value, list):
            self._watch(Kind.LENGTH, value, None, len(value), f"len({path})")
            for index, item in enumerate(value):
                self._watch(Kind.ITEM, value, index, item, f"{path}[{index}]", is_hook=is_hook)
        elif isinstance(value, tuple | set | frozenset | collections.deque):
            if not isinstance(value, tuple | frozenset):
                self._watch(Kind.RESULT, value, tuple, tuple(value), path)
            for index, item in enumerate(value):
                self._reach(item, f"{path}[{index}]", is_hook)
        elif isinstance(value, types.MappingProxyType):
            self._watch_entries(value, path, is_hook=is_hook)
        elif isinstance(value, weakref.ref | contextvars.ContextVar):
            self._watch(Kind.RESULT, value, _referent, _referent(value), path)
            self._reach(_referent(value), path, is_hook)
        elif isinstance(value, operator.attrgetter):
            self._variables.add("getattr")
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.obstacle = f"it may take items from the iterator `{path}`; pass them as arguments"
        for name in _PARTS.get(type(value), ()):
            part = getattr(value, name)
            self._reach(part, path if name == "__self__" else f"{path}.{name}", is_hook)

    def _watch_entries(
        self,
        entries: Mapping[Any, Any],
        path: str,
        skipped: Iterable[str] = (),
        is_hook: bool = False,
    ) -> None:
        self._watch(Kind.LENGTH, entries, None, len(entries), f"len({path})")
        is_table = path.endswith(("._parameters", "._buffers", "._modules"))
        # A subclass of dict may compute its items, as transformers' tables import theirs.
        items = dict.items(entries) if isinstance(entries, dict) else entries.items()
        for index, (key, item) in enumerate(items):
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
            self._reach(vars(function).get("registry"), path, is_hook)  # of a singledispatch
            return
        # A hook is expected to run on each call, so its tallies are state like any other.
        names = names_in(code, not is_hook)
        self._attributes |= names.attributes
        self._methods |= names.methods
        self._tallies |= names.tallies
        if names.unseeded:
            self.obstacle = (
                f"it draws from a new {min(names.unseeded)}(); use Upslope's random numbers"
            )
        self._strings |= names.strings
        self._listed |= names.listed
        self._variables.update(name for name, _ in names.variables)
        tallies = {(name, name in cells): code.co_firstlineno for name in names.tallies}
        for (name, is_cell), line in (tallies | names.variables).items():
            if is_cell and name not in cells:  # a local, which nested code shares
                continue
            value = _cell_contents(cells[name]) if is_cell else scope.get(name, ABSENT)
            if (name, is_cell) not in names.variables and not _holds_tensor(value):
                self.tallies.append(Watch(Kind.ITSELF, value, None, value, False, name))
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
        elif module.__name__.partition(".")[0] == "upslope":  # whose functions may be replaced
            self._add_namespace(vars(module), path, is_hook=False, may_compute_names=False)
        elif not self._is_library(module.__name__):
            self._watch(Kind.LENGTH, vars(module), None, len(vars(module)), path)
            self._add_namespace(vars(module), path, is_hook=False)

    def _put_off(self, value: Any) -> bool:
        """Whether it is a function, or a method, whose code need not be read unless it runs."""
        if self._has_run is None:
            return False
        function: Any = value.fget if type(value) is property and not value.fset else value
        function = function.__func__ if type(value) in (classmethod, staticmethod) else function
        if type(function) is not types.FunctionType or function.__code__ in self._has_run:
            return False
        self.put_off[id(function)] = function.__code__
        return True

    def _is_named(self, name: Any, value: Any, may_compute_names: bool) -> bool:
        """Whether the code that has been found may read that attribute."""
        if name in self._attributes or name in self._strings:
            return True
        if name in self._methods and (callable(value) or hasattr(value, "__get__")):
            return True
        if name in self._tallies:
            return _holds_tensor(value)
        computes_names = self._variables & {"getattr", "vars"} or "__dict__" in self._attributes
        return may_compute_names and bool(computes_names) and not str(name).startswith("__")

    def _add_namespace(
        self,
        entries: Mapping[str, Any],
        path: str,
        is_hook: bool,
        always: Iterable[str] = (),
        may_compute_names: bool = True,
    ) -> None:
        def look_through() -> None:
            for name, value in list(entries.items()):
                is_spelled = name in always or self._is_named(name, value, may_compute_names=False)
                if is_spelled or self._is_named(name, value, may_compute_names):
                    self._watch(
                        Kind.ENTRY,
                        entries,
                        name,
                        value,
                        f"{path}.{name}",
                        is_hook=is_hook or name in _HOOKS,
                        is_followed=is_spelled or not self._put_off(value),
                    )
                elif name in self._tallies:
                    self.tallies.append(
                        Watch(Kind.ENTRY, entries, name, value, False, f"{path}.{name}")
                    )

        self._namespaces.append(look_through)

    def _visit_class(self, kind: type, is_hook: bool, is_called: bool = False) -> None:
        for base in kind.__mro__:
            if self._is_library_class(base) or (base, is_hook, is_called) in self._classes:
                continue
            self._classes.add((base, is_hook, is_called))
            entries = self._class_entries.setdefault(base, vars(base))
            special = {
                name
                for name, value in entries.items()
                if name.startswith("__") and isinstance(value, types.FunctionType)
            }
            special -= _NOT_CALLED - ({"__init__"} if is_called else set())
            self._watch(
                Kind.LENGTH, entries, None, len(entries), f"the attributes of {base.__name__}"
            )
            self._add_namespace(entries, base.__name__, is_hook, special)

    def _settings_of(self, kind: type) -> set[str]:
        """The attributes that the built-in layers among its bases know."""
        names: set[str] = set()
        for base in set(kind.__mro__) - set(Module.__mro__):
            for value in vars(base).values() if self._is_library_class(base) else ():
                method = inspect.unwrap(value) if callable(value) else getattr(value, "fget", None)
                if isinstance(method, types.FunctionType):
                    found = names_in(method.__code__, False)
                    names.update(found.attributes, found.methods, found.strings)
        return (names | set(getattr(kind, "_shown", ()))) - {"_jitted"}

    def _visit_object(self, value: Any, path: str, is_hook: bool) -> None:
        kind = type(value)
        self._visit_class(kind, is_hook)
        slots = [
            name
            for base in kind.__mro__
            for name, slot in vars(base).items()
            if isinstance(slot, types.MemberDescriptorType) and not self._is_library_class(base)
        ]
        # Each thread has its own attributes in a threading.local.
        for name in [*slots, *(vars(value) if isinstance(value, threading.local) else ())]:
            self._watch(Kind.ATTRIBUTE, value, name, getattr(value, name, ABSENT), f"{path}.{name}")
        entries = getattr(value, "__dict__", None)
        if not isinstance(entries, dict):
            return
        always: set[str] = {"_function", "__wrapped__"} if callable(value) else set()
        if isinstance(value, Module):
            always |= _MODULE_STATE | _HOOKS | self._settings_of(kind)
        elif isinstance(value, collections.UserDict | collections.UserList | collections.ChainMap):
            always |= {"data", "maps"}
        elif callable(value) and self._is_library_class(kind):  # a wrapper of some function
            for name in always & entries.keys():
                self._reach(entries[name], path, is_hook)
            return
        elif isinstance(value, LRScheduler):
            self._namespaces.append(lambda: always.update(["_last_lr"] * self.reads_rate))
        self._watch(Kind.LENGTH, entries, None, len(entries), f"the attributes of {path}")
        self._add_namespace(entries, path, is_hook, always)

    def _visit_optimizer(self, optimizer: Optimizer, path: str) -> None:
        """A built-in step reads its rate, its momenta and its step counts anew on each call."""

        counters = optimizer._counters  # only the built-in optimisers have any

        def look_through() -> None:
            skipped = {"initial_lr"}
            if counters and not self.reads_rate:
                skipped |= {"lr"} | ({"betas", "momentum"} - self._strings - self._listed)
            for index, group in enumerate(optimizer.param_groups):
                self._watch(Kind.ITEM, optimizer.param_groups, index, group, f"{path}.param_groups")
                self._watch_entries(group, f"{path}.param_groups[{index}]", skipped)
                if "momentum" in group:  # without one, the step has another form
                    name = f"{path}.param_groups[{index}]['momentum']"
                    self._watch(Kind.RESULT, group, _has_momentum, _has_momentum(group), name)
            skipped = set(() if "state" in self._attributes else counters)
            for index, state in enumerate(optimizer.state.values()):
                if isinstance(state, dict):
                    self._watch_entries(state, f"{path}.state[key {index}]", skipped)

        # These dicts are watched here, in part, and so must not be visited as any other would be.
        for entries in (*optimizer.param_groups, *optimizer.state.values()):
            self._seen.setdefault((id(entries), False), entries)
        self._namespaces.append(look_through)
        self._visit_class(type(optimizer), is_hook=False)
        self._watch(Kind.LENGTH, vars(optimizer), None, len(vars(optimizer)), path)
        always = {"state", "param_groups", "_hooks"}
        self._add_namespace(vars(optimizer), path, False, always)


def _has_momentum(group: Mapping[str, Any]) -> bool:
    return group.get("momentum") != 0


def _referent(reference: Any) -> Any:
    return reference.get(None) if isinstance(reference, contextvars.ContextVar) else reference()


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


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


@dataclasses.dataclass
class State:
    """What the walk has found, at one moment."""

    watches: tuple[Watch, ...]
    # The counters and logs that the code adds to but does not read. They are not checked.
    tallies: list[Watch]
    reached: dict[int, Any]  # by address
    reads_rate: bool
    obstacle: str | None  # why the function cannot be traced, if the walk has found a reason
    unread: set[types.CodeType]  # code that a trace for this state must not run

    @property
    def is_too_large(self) -> bool:
        return len(self.watches) > _MAX_WATCHES

    @functools.cached_property
    def tensor_names(self) -> list[str]:
        return [watch.path for watch in self.watches if watch.is_tensor]

    def describe(self) -> str:
        arrays = [watch for watch in self.watches if watch.key is _array_contents]
        sizes = "".join(f", and the {watch.owner.nbytes} bytes of {watch.path}" for watch in arrays)
        return f"  Each call checks {len(self.watches)} Python values{sizes}\n"

    def find_logged_tensor(self) -> str | None:
        """A tally to which the function has added a tensor."""
        return next((watch.path for watch in self.tallies if _holds_tensor(watch.expected)), None)


def find_state(
    function: Any, objects: Iterable[Any], has_run: set[types.CodeType] | None = None
) -> State:
    """For a function that is called with those objects among its arguments.

    With `has_run`, a function that only a computed name reaches is read only if its code is there.
    """
    owner = getattr(function, "__self__", function)
    walk = _Walk(has_run)
    roots = [(function, "self" if isinstance(owner, Module) else "the function")]
    roots += [(each, f"the {type(each).__name__} argument") for each in objects]
    walk._watch(Kind.RESULT, None, _core._modes, _core._modes(None), "autocast or a default")
    walk.run([*roots, (_dispatch._overrides, "the overrides"), (_dispatch._added, "the operators")])
    reached = walk.reached
    unread = {code for address, code in walk.put_off.items() if address not in reached}
    return State(tuple(walk.watches), walk.tallies, reached, walk.reads_rate, walk.obstacle, unread)


@contextlib.contextmanager
def noting_calls(has_run: set[types.CodeType] | None) -> Iterator[None]:
    """Adds the code that this thread calls to the set, if there is one."""
    if has_run is None:
        yield
        return
    previous = sys.gettrace()
    sys.settrace(lambda frame, event, argument: has_run.add(frame.f_code))
    try:
        yield
    finally:
        sys.settrace(previous)
