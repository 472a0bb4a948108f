"""`torch.utils.checkpoint`: saving memory by computing again during backward."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import upslope
from upslope._core import Error, Tensor
from upslope.torch.utils._pytree import tree_leaves

__all__ = [
    "checkpoint",
    "checkpoint_sequential",
    "detach_variable",
    "get_device_states",
    "set_device_states",
]

T = TypeVar("T")


def checkpoint(
    function: Callable[..., T],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Any = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> T:
    """`upslope.checkpoint`, which always repeats the random numbers. `context_fn` is refused."""
    if context_fn is not None:
        raise Error("Upslope lacks checkpoint's context_fn; enter the context inside the function")
    return upslope.checkpoint(function, *args, **kwargs)


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The values, with a new leaf for each tensor."""
    return tuple(
        x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs
    )


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The numbers of the GPUs that hold these tensors, and the generator's state for each."""
    tensors = (x for x in tree_leaves(args) if isinstance(x, Tensor))
    devices = [x.device.index for x in tensors if x.device.index is not None]
    return devices, [upslope.get_rng_state() for _ in devices]


def set_device_states(devices: Any, states: Iterable[Tensor], *, device_type: Any = None) -> None:
    """Restores what `get_device_states` gave. All devices draw from one generator."""
    for state in states:
        upslope.set_rng_state(state)


def _chain(functions: list[Callable[[Any], Any]], value: Any) -> Any:
    return functools.reduce(lambda x, function: function(x), functions, value)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Applies the functions in turn, in `segments` runs; all but the last are checkpoints."""
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise Error(
            f"checkpoint_sequential: cannot cut {len(steps)} functions into {segments} runs"
        )
    size = len(steps) // segments
    for _ in range(segments - 1):
        input = checkpoint(functools.partial(_chain, steps[:size]), input)
        steps = steps[size:]
    return _chain(steps, input)
