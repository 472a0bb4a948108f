"""`torch.optim.optimizer`: hooks, and what optimisers from other packages use of their base."""

import functools
from collections.abc import Callable
from typing import Any

from upslope._dispatch import Registration
from upslope._modes import set_grad_enabled
from upslope.optim._optimizer import Optimizer, required
from upslope.optim._optimizer import Parameters as ParamsT
from upslope.torch._extend import extends
from upslope.torch.utils._foreach_utils import _group_tensors_by_device_and_dtype

__all__ = ["Optimizer", "ParamsT", "StateDict", "required"]

StateDict = dict[str, Any]
Hook = Callable[..., Any]


def _hooks(optimizer: Optimizer, event: str) -> list[Hook]:
    return [
        hook for name, hook in vars(optimizer).get("_step_and_state_hooks", ()) if name == event
    ]


def _step(method: Hook, self: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
    args = (self, *args)
    for hook in _hooks(self, "before step"):
        args, kwargs = hook(self, args, kwargs) or (args, kwargs)
    result = method(*args, **kwargs)
    for hook in _hooks(self, "after step"):
        hook(self, args, kwargs)
    return result


def _passed_through(hooks: list[Hook], optimizer: Optimizer, state: StateDict) -> StateDict:
    for hook in hooks:
        state = state if (changed := hook(optimizer, state)) is None else changed
    return state


def _state_dict(method: Hook, self: Optimizer) -> StateDict:
    for hook in _hooks(self, "before state_dict"):
        hook(self)
    return _passed_through(_hooks(self, "after state_dict"), self, method(self))


def _load_state_dict(method: Hook, self: Optimizer, state_dict: StateDict) -> None:
    method(self, _passed_through(_hooks(self, "before load_state_dict"), self, dict(state_dict)))
    for hook in _hooks(self, "after load_state_dict"):
        hook(self)


@functools.cache
def _run_hooks_around(kind: type, name: str) -> None:
    """Wraps a method when its class first gets a hook, so that no other class pays for hooks."""
    method = getattr(kind, name)
    runners: dict[str, Hook] = {
        "step": _step,
        "state_dict": _state_dict,
        "load_state_dict": _load_state_dict,
    }

    @functools.wraps(method)
    def wrapper(self: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        if type(self) is not kind:  # a subclass has a wrapper of its own
            return method(self, *args, **kwargs)
        return runners[name](method, self, *args, **kwargs)

    setattr(kind, name, wrapper)


def _registrar(event: str, arguments: str) -> Callable[..., Registration]:
    def register(self: Optimizer, hook: Hook, prepend: bool = False) -> Registration:
        kind: Any = type(self)
        _run_hooks_around(kind, event.split()[1])
        hooks, entry = vars(self).setdefault("_step_and_state_hooks", []), (event, hook)
        hooks.insert(0 if prepend else len(hooks), entry)
        return Registration(lambda: hooks.remove(entry))

    register.__doc__ = f"Calls `hook({arguments})` {event}, until the result's `remove()`."
    return register


@extends(Optimizer)
class _Optimizer:
    register_step_pre_hook = _registrar("before step", "optimizer, args, kwargs")
    register_step_post_hook = _registrar("after step", "optimizer, args, kwargs")
    register_state_dict_pre_hook = _registrar("before state_dict", "optimizer")
    register_state_dict_post_hook = _registrar("after state_dict", "optimizer, state")
    register_load_state_dict_pre_hook = _registrar("before load_state_dict", "optimizer, state")
    register_load_state_dict_post_hook = _registrar("after load_state_dict", "optimizer")

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name != "_step_and_state_hooks"
        }

    def _patch_step_function(self) -> None:
        """Registering a hook does that here."""

    def _accelerator_graph_capture_health_check(self) -> None:
        """Upslope captures no CUDA graphs, so there is nothing to check."""

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check
    _group_tensors_by_device_and_dtype = staticmethod(_group_tensors_by_device_and_dtype)


def _use_grad_for_differentiable(step: Hook) -> Hook:
    """Decorates a `step` that is recorded only if the optimiser is "differentiable"."""

    @functools.wraps(step)
    def wrapper(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        with set_grad_enabled(self.defaults.get("differentiable", False)):
            return step(self, *args, **kwargs)

    return wrapper


def _default_to_fused_or_foreach(*args: Any, **kwargs: Any) -> tuple[bool, bool]:
    """Neither is faster here than a loop."""
    return False, False
