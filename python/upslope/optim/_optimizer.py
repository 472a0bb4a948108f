"""The base of optimisers: their groups of parameters, their options and their state."""

import copy
import enum
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from upslope import _core, _replay
from upslope._core import DType, Error, Tensor
from upslope._modes import enable_grad
from upslope.nn._module import _zero_grads

Group = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]
_FLOAT32 = _core._dtype_named("float32")


class _Required(enum.Enum):
    required = "the default of an option that each group must give"


required = _Required.required


class Optimizer:
    """The base of optimisers. A subclass passes its options as `defaults`, and defines `step`.

    `params` is an iterable of leaf tensors, or of groups: dicts with the tensors under "params",
    and any options in which they differ from `defaults`. The groups are kept in `param_groups`,
    where a change to an option applies from the next step. `state` maps each parameter to a dict.
    Tensors may come with their names, as from `named_parameters()`; a group then has "param_names".
    """

    # The parts of a parameter's state that are float32 even if the parameter has 16 bits.
    _float32_state: tuple[str, ...] = ()
    # The numbers in a parameter's state that a fused step advances, also in jitted code.
    _counters: tuple[str, ...] = ()

    def __init__(self, params: Parameters, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise Error("an optimiser takes a list of tensors, not one tensor")
        _replay.note_made(self)
        self.defaults = defaults
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        listed: list[Any] = list(params)
        if not listed:
            raise Error(
                "the optimiser got no parameters; a generator of them can be read only once"
            )
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Adds a group: a dict with tensors under "params", and any options of its own.

        The dict itself is filled in and kept. A tensor that is not a leaf, or that the optimiser
        already has, raises `Error`.
        """
        given = param_group["params"]
        group = self.defaults | param_group
        group["params"] = [given] if isinstance(given, Tensor) else list(given)
        if group["params"] and all(isinstance(entry, tuple) for entry in group["params"]):
            group["param_names"], group["params"] = map(list, zip(*group["params"], strict=True))
        if lacking := [name for name, value in group.items() if value is required]:
            raise Error(f"{type(self).__name__} needs a value for {lacking[0]}")
        seen = {id(parameter) for parameter in self._parameters()}
        for parameter in group["params"]:
            if not isinstance(parameter, Tensor) or not parameter.is_leaf:
                raise Error(
                    "only leaf tensors can be optimised, not computed ones or other objects"
                )
            if id(parameter) in seen:
                raise Error("a parameter is listed twice, so it would take two steps")
            seen.add(id(parameter))
        self._check_options(group)
        param_group.update(group)  # the caller may go on changing options through its dict
        self.param_groups.append(param_group)

    def _check_options(self, group: Group) -> None:
        """A subclass raises here if one of the group's options is out of range."""

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Sets each parameter's `grad` to None, or with `set_to_none=False` fills it with zeros."""
        _zero_grads(self._parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient, in place.

        `closure`, if given, is called first, with recording on, to compute the loss and the
        gradients. Its result is returned.
        """
        with enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            self._step_group(group, [p for p in group["params"] if p.grad is not None])
        return loss

    def _step_group(self, group: Group, parameters: list[Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def state_dict(self) -> dict[str, Any]:
        """The "state" and the "param_groups", with each parameter replaced by its position.

        The tensors in it share the optimiser's memory.
        """
        numbers = {id(parameter): number for number, parameter in enumerate(self._parameters())}
        return {
            "state": {
                numbers[id(key)] if isinstance(key, Tensor) else key: copy.copy(state)
                for key, state in self.state.items()
                if not isinstance(key, Tensor) or state
            },
            "param_groups": [
                group | {"params": [numbers[id(p)] for p in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores the state and the options from a copy of what `state_dict` returned.

        Parameters are matched by position. It raises `Error` if the groups' sizes differ, or if the
        state is that of another kind of optimiser.
        """
        saved = state_dict["param_groups"]
        sizes = [
            [len(group["params"]) for group in groups] for groups in (saved, self.param_groups)
        ]
        if sizes[0] != sizes[1]:
            raise Error(f"the state is for groups of {sizes[0]} parameters, not {sizes[1]}")
        numbers = [number for group in saved for number in group["params"]]
        parameters = dict(zip(numbers, self._parameters(), strict=True))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            if (parameter := parameters.get(key)) is None:
                state[key] = copy.deepcopy(value)
            else:
                state[parameter] = {
                    name: _restored(item, parameter, name in self._float32_state)
                    for name, item in value.items()
                }
        groups, old_state = self.param_groups, self.state
        loaded = [
            options | {"params": group["params"]}
            for group, options in zip(groups, copy.deepcopy(saved), strict=True)
        ]
        self.__setstate__({"state": state, "param_groups": loaded})
        loaded, self.param_groups = self.param_groups, groups
        if missing := (self.defaults.keys() & groups[0].keys()) - loaded[0].keys():
            self.state = old_state
            raise Error(f"the state is another optimiser's: it has no {', '.join(sorted(missing))}")
        for group, options in zip(groups, loaded, strict=True):
            group.update(options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An override fills in the options that older states lack."""
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = []
        for index, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {index}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([f"{type(self).__name__} (", *lines, ")"])


def _restored(value: Any, parameter: Tensor, is_float32_state: bool) -> Any:
    """Copies one entry of a saved state to its parameter's device, never rounding to 16 bits."""
    if type(value) in (list, tuple):
        return type(value)(_restored(item, parameter, is_float32_state) for item in value)
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    value = value.detach()
    if value.shape != parameter.shape:
        return value.to(parameter.device, copy=True) if value.ndim else value.clone()
    if is_float32_state:
        return value.to(parameter.device, _state_type(parameter), copy=True)
    if value.is_floating_point() and parameter.element_size() > 2 and value.element_size() > 2:
        return value.to(parameter, copy=True)
    return value.to(parameter.device, copy=True)


def _state_type(parameter: Tensor) -> DType:
    return _FLOAT32 if parameter.element_size() == 2 else parameter.dtype
