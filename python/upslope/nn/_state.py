"""The parts of Module that save and load its state."""

import inspect
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from upslope._core import Error, Tensor
from upslope._dispatch import Registration
from upslope._operators import as_tensor
from upslope.nn._hooks import Hook, Hooks, add_hook
from upslope.nn._parameter import Parameter

_EXTRA_STATE = "_extra_state"
# Set in `local_metadata` during the dry run, which looks for mismatches and copies nothing.
_ONLY_CHECKS = "only_checks"
# Set there by `assign=True`. Overrides that were written for PyTorch look for this name.
_ASSIGNS = "assign_to_params_buffers"
_STATE_HOOKS = (
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` returns: the keys that the state lacked, and those left unused."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class _Stateful:
    """Saves and loads in steps that have PyTorch's names and arguments, for subclasses' sake."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _unsaved_buffers: set[str]
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks
    # Saved with the state, so that _load_from_state_dict can tell an older layout.
    _version = 1

    def get_extra_state(self) -> Any:
        """Override it, with `set_extra_state`, to keep a value of any kind in `state_dict`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Override it to restore, during `load_state_dict`, what `get_extra_state` returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define set_extra_state")

    def register_state_dict_pre_hook(self, hook: Hook) -> Registration:
        """Calls `hook(module, prefix, keep_vars)` before `state_dict` takes this module's part."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> Registration:
        """Calls `hook(module, state, prefix, metadata)` once `state_dict` has this module's part.

        The hook may change `state` in place.
        """
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> Registration:
        """Calls `hook(module, state, prefix, metadata, strict, missing, unexpected, errors)` before
        `load_state_dict` loads this module's part. The hook may change `state` and the three lists.
        """
        return add_hook(self._load_state_dict_pre_hooks, hook)

    def register_load_state_dict_post_hook(self, hook: Hook) -> Registration:
        """Calls `hook(module, keys)` once `load_state_dict` has loaded this module's part.

        The hook may change the lists `keys.missing_keys` and `keys.unexpected_keys`.
        """
        return add_hook(self._load_state_dict_post_hooks, hook)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in _own_state(self).items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if _overrides(self, "get_extra_state"):
            destination[prefix + _EXTRA_STATE] = self.get_extra_state()

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters, persistent buffers and extra state, keyed by `prefix` and dotted path.

        The tensors share the module's memory, and are detached unless `keep_vars` is set. They are
        added to `destination`, if it is given.
        """
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = {}
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in tuple(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                _add_state_to(child, destination, f"{prefix}{name}.", keep_vars)
        for hook in tuple(self._state_dict_hooks.values()):
            if (changed := hook(self, destination, prefix, metadata)) is not None:
                destination = changed
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own part of the state, and notes in the lists what does not fit."""
        lists = missing_keys, unexpected_keys, error_msgs
        for key, hook in tuple(self._load_state_dict_pre_hooks.items()):
            module = (self,) if getattr(key, "with_module", False) else ()
            hook(*module, state_dict, prefix, local_metadata, strict, *lists)
        own, loads = _own_state(self), _ONLY_CHECKS not in local_metadata
        for name, tensor in own.items():
            key = prefix + name
            if key not in state_dict:
                if strict and name != "num_batches_tracked":  # older files have no such counter
                    missing_keys.append(key)
                continue
            value = as_tensor(state_dict[key])
            if tensor.ndim == 0 and value.shape == (1,):  # as older files store a number
                value = value[0]
            if value.shape != tensor.shape:
                error_msgs.append(
                    f"'{key}' is {list(value.shape)}, but the module's is {list(tensor.shape)}"
                )
            elif loads and local_metadata.get(_ASSIGNS):
                setattr(self, name, _in_role_of(tensor, value))
            elif loads:
                tensor.detach().copy_(value.detach())
        known = set(own)
        if _overrides(self, "set_extra_state"):
            known.add(_EXTRA_STATE)
            if (key := prefix + _EXTRA_STATE) not in state_dict:
                if strict:
                    missing_keys.append(key)
            elif loads:
                self.set_extra_state(state_dict[key])
        for key in state_dict if strict else ():
            name, dot, _ = key.removeprefix(prefix).partition(".")
            is_known = self._modules.get(name) is not None if dot else name in known
            if key.startswith(prefix) and not is_known:
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies tensors or arrays into the parameters and buffers of the same names.

        A wrong shape raises `Error`, and so does a missing or unexpected key if `strict` is set. No
        tensor has changed then. Returns the `missing_keys` and the `unexpected_keys`.

        With `assign`, the given tensors take the place of the module's, with their own types and
        devices. So make an optimiser only afterwards.
        """
        modules, notes = list(_tree(self)), {_ASSIGNS: True} if assign else {}
        if not any(map(_customizes_state, modules)):
            _load(self, state_dict, strict, {_ONLY_CHECKS: True})
            return _load(self, state_dict, strict, notes)
        # Others' code may not honour a dry run, so copy the tensors and restore them on failure.
        tensors = [tensor.detach() for m in modules for tensor in _own_state(m).values()]
        copies = [tensor.clone() for tensor in tensors]
        tables = [(t, dict(t)) for m in modules for t in (m._parameters, m._buffers)]
        try:
            return _load(self, state_dict, strict, notes)
        except BaseException:
            for table, entries in tables:
                table.update(entries)
            for tensor, copy in zip(tensors, copies, strict=True):
                if not tensor.equal(copy):
                    tensor.copy_(copy)
            raise


def _overrides(module: _Stateful, method: str) -> bool:
    return getattr(getattr(module, method), "__func__", None) is not getattr(_Stateful, method)


def _customizes_state(module: _Stateful) -> bool:
    has_hooks = any(getattr(module, hooks) for hooks in _STATE_HOOKS)
    return has_hooks or any(_overrides(module, m) for m in ("state_dict", "_load_from_state_dict"))


def _in_role_of(old: Tensor, new: Tensor) -> Tensor:
    if not isinstance(old, Parameter):
        return new
    is_parameter = isinstance(new, Parameter)
    return (new if is_parameter else Parameter(new, False)).requires_grad_(old.requires_grad)


def _own_state(module: _Stateful) -> dict[str, Tensor]:
    saved = {k: v for k, v in module._buffers.items() if k not in module._unsaved_buffers}
    return {k: v for k, v in (module._parameters | saved).items() if v is not None}


def _add_state_to(
    module: _Stateful, destination: dict[str, Any], prefix: str, keep_vars: bool
) -> None:
    if _overrides(module, "state_dict"):
        taken = inspect.signature(module.state_dict).parameters
        if "destination" not in taken and all(p.kind != p.VAR_KEYWORD for p in taken.values()):
            # This override takes no destination, so merge what it returns.
            own = (
                module.state_dict(keep_vars=keep_vars)
                if "keep_vars" in taken
                else module.state_dict()
            )
            destination.update({prefix + name: value for name, value in own.items()})
            return
    module.state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)


def _tree(module: _Stateful) -> Iterator[_Stateful]:
    yield module
    for child in module._modules.values():
        if child is not None:
            yield from _tree(child)


def _load(
    root: _Stateful, state: Mapping[str, Any], strict: bool, notes: dict[str, bool]
) -> IncompatibleKeys:
    metadata = getattr(state, "_metadata", {})
    missing: list[str] = []
    unexpected: list[str] = []
    faults: list[str] = []

    def visit(module: _Stateful, part: dict[str, Any], prefix: str) -> None:
        local = metadata.get(prefix[:-1], {}) | notes
        module._load_from_state_dict(part, prefix, local, True, missing, unexpected, faults)
        by_child: dict[str, dict[str, Any]] = {name: {} for name in module._modules}
        for key, value in part.items():
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if dot and name in by_child and key.startswith(prefix):
                by_child[name][key] = value
        for name, child in module._modules.items():
            if child is not None:
                visit(child, by_child[name], f"{prefix}{name}.")
        for hook in tuple(module._load_state_dict_post_hooks.values()):
            hook(module, IncompatibleKeys(missing, unexpected))

    visit(root, dict(state), "")
    required = missing
    if (missing or unexpected) and any(_overrides(m, "state_dict") for m in _tree(root)):
        # An override of state_dict may drop keys, which are then optional, or add its own.
        own = root.state_dict()
        required = [key for key in missing if key in own]
        unexpected = [key for key in unexpected if not _load_added(root, key, own, state)]
    for label, names in (("missing", required), ("unexpected", unexpected)):
        if strict and names:
            more = f" and {len(names) - 8} more" if len(names) > 8 else ""
            faults.append(f"{label}: {', '.join(names[:8])}{more} (strict=False allows this)")
    if faults:
        raise Error(f"the state does not fit {type(root).__name__}: " + "; ".join(faults))
    return IncompatibleKeys(missing, unexpected)


def _load_added(
    root: _Stateful, key: str, own: Mapping[str, Any], state: Mapping[str, Any]
) -> bool:
    """Loads an entry that an override of `state_dict` adds, and returns whether that worked.

    It does not if the override returns a copy of the module's tensor.
    """
    if key not in state or not isinstance(own.get(key), Tensor):
        return False
    value = as_tensor(state[key]).to(own[key])
    if value.shape != own[key].shape:
        return False
    own[key].detach().copy_(value.detach())
    return bool(root.state_dict()[key].equal(value))
