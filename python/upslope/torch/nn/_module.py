"""The members of `Module` and its containers that exist only because PyTorch's have them."""

from collections.abc import Iterable
from typing import Any

import upslope
from upslope import nn
from upslope._dispatch import Registration
from upslope.nn._hooks import Hook, add_hook
from upslope.nn._recurrent import RNNBase
from upslope.torch._extend import extends

__all__: list[str] = []
_initialize = nn.Module.__init__


@extends(nn.Module)
class _Module:
    # A subclass sets it to have Module.__init__ call that of the next base class.
    call_super_init = False
    dump_patches = False
    _compiled_call_impl = None
    _call_impl = _wrapped_call_impl = nn.Module.__call__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        _initialize(self)
        if self.call_super_init:
            super(nn.Module, self).__init__(*args, **kwargs)  # type: ignore[misc]
        elif args or kwargs:
            raise TypeError(f"{type(self).__name__}() takes no arguments")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()

    def register_module(self: Any, name: str, module: nn.Module | None) -> None:
        """Another name for `add_module`."""
        self.add_module(name, module)

    def register_backward_hook(self: Any, hook: Hook) -> Registration:
        """`register_full_backward_hook`: the gradients are the module's, not its last step's."""
        return add_hook(self._backward_hooks, hook)

    def _register_state_dict_hook(self: Any, hook: Hook) -> Registration:
        return add_hook(self._state_dict_hooks, hook)

    def _register_load_state_dict_pre_hook(
        self: Any, hook: Hook, with_module: bool = False
    ) -> Registration:
        return add_hook(self._load_state_dict_pre_hooks, hook, with_module=with_module)

    def type(self: Any, dst_type: Any) -> Any:
        """Converts all the parameters and buffers, integers too, and returns this module."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def to_empty(self: Any, *, device: Any, recurse: bool = True) -> Any:
        """Gives the parameters and buffers new memory on a device, without copying their values."""
        return self._apply(lambda tensor: upslope.empty_like(tensor, device=device), recurse)

    def share_memory(self: Any) -> Any:
        """Calls `share_memory_` of each parameter and buffer, and returns this module."""
        return self._apply(lambda tensor: tensor.share_memory_())


@extends(nn.ParameterDict)
class _ParameterDict:
    def copy(self: Any) -> nn.ParameterDict:
        """Another dict of the same parameters."""
        return nn.ParameterDict(self)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> nn.ParameterDict:
        """A new dict with `default` under each of the keys."""
        return nn.ParameterDict([(key, default) for key in keys])

    def setdefault(self: Any, key: str, default: Any = None) -> Any:
        """The parameter of that name, which is first set to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self: Any) -> Any:
        """Removes and returns the last `(name, parameter)` pair."""
        return self._items().popitem()

    def __or__(self: Any, other: Any) -> nn.ParameterDict:
        return nn.ParameterDict([*self.items(), *other.items()])

    def __ior__(self: Any, other: Any) -> Any:
        self.update(other)
        return self


@extends(RNNBase)
class _RNNBase:
    @property
    def _all_weights(self: Any) -> list[list[str]]:
        return [list(filter(None, names)) for names in self._weight_names]

    @property
    def _flat_weights_names(self: Any) -> list[str]:
        return [name for names in self._all_weights for name in names]

    @property
    def all_weights(self: Any) -> list[list[nn.Parameter]]:
        """The weights and biases of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]
