"""Calling a module with other tensors than its own."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import upslope as up
from upslope._core import Error, Tensor
from upslope.nn import Module
from upslope.torch.utils._pytree import tree_map


def _place_of(module: Module, name: str) -> tuple[dict[str, Any], str]:
    """The dict that holds a parameter, a buffer or a plain attribute, and its key there."""
    *path, key = name.split(".")
    owner: Any = module
    for part in path:
        owner = getattr(owner, part, None)
    if not isinstance(owner, Module):
        raise Error(f"functional_call: the module has no submodule for {name}")
    holders: list[dict[str, Any]] = [owner._parameters, owner._buffers]
    return next((each for each in holders if key in each), vars(owner)), key


@contextlib.contextmanager
def _reparametrize_module(
    module: Module, values: Mapping[str, Tensor], tie_weights: bool = False, strict: bool = False
) -> Iterator[None]:
    """Puts the tensors in their places until the block ends."""
    own: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own |= dict(module.named_buffers(remove_duplicate=False))
    if tie_weights:
        by_tensor = {id(own[name]): value for name, value in values.items() if name in own}
        tied = {name: by_tensor[id(x)] for name, x in own.items() if id(x) in by_tensor}
        if clashes := [name for name, x in tied.items() if values.get(name, x) is not x]:
            raise Error(f"functional_call: {clashes[0]} is tied to a name that has another value")
        values = {**values, **tied}
    if strict and (odd := values.keys() ^ own.keys()):
        raise Error(f"functional_call: these names are missing or unexpected: {sorted(odd)}")

    absent, replaced = object(), []
    try:
        for name, value in values.items():
            holder, key = _place_of(module, name)
            replaced.append((holder, key, holder.get(key, absent)))
            holder[key] = value
        yield
    finally:
        for holder, key, value in reversed(replaced):
            holder[key] = value
            if value is absent:
                del holder[key]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls the module with other tensors in the places of its parameters and buffers.

    With `tie_weights`, a tensor that has several names is replaced under all of them. With
    `strict`, the names must be exactly the module's.
    """
    given = parameter_and_buffer_dicts
    dicts = [given] if isinstance(given, Mapping) else given
    if twice := [
        name for name, n in Counter(key for each in dicts for key in each).items() if n > 1
    ]:
        raise Error(f"functional_call: {twice[0]} is given twice")
    values = {name: value for each in dicts for name, value in each.items()}
    arguments = () if args is None else args if isinstance(args, tuple) else (args,)
    with _reparametrize_module(module, values, tie_weights, strict):
        return module(*arguments, **kwargs or {})


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, each stacked along a new first axis."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise Error("stack_module_state needs one or more modules, of one class and in one mode")

    def stacked(*parts: Tensor) -> Tensor:
        return up.stack(parts).detach().requires_grad_(parts[0].requires_grad)

    return (
        tree_map(stacked, *(dict(model.named_parameters()) for model in models)),
        tree_map(stacked, *(dict(model.named_buffers()) for model in models)),
    )
