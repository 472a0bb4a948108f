"""The optimisers' options and state. The updates themselves are fused loops in the library."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from upslope import _core, _replay
from upslope._core import DType, Error, Tensor
from upslope._modes import enable_grad
from upslope._operators import zeros_like
from upslope.nn._module import _zero_grads

Group = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[Group]
_FLOAT32 = _core._dtype_named("float32")


class Optimizer:
    """The base of optimisers. A subclass passes its options as `defaults`, and defines `step`.

    `params` is an iterable of leaf tensors, or of groups: dicts with the tensors under "params",
    and any options in which they differ from `defaults`. The groups are kept in `param_groups`,
    where a change to an option applies from the next step. `state` maps each parameter to a dict.
    """

    # The parts of a parameter's state that are float32 even if the parameter has 16 bits.
    _float32_state: tuple[str, ...] = ()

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
            copy.deepcopy(options) | {"params": group["params"]}
            for group, options in zip(groups, saved, strict=True)
        ]
        self.__setstate__({"state": state, "param_groups": loaded})
        loaded, self.param_groups = self.param_groups, groups
        if missing := set(self.defaults) - set(loaded[0]):
            self.state = old_state
            raise Error(f"the state is another optimiser's: it has no {', '.join(sorted(missing))}")
        for group, options in zip(groups, loaded, strict=True):
            group.update(options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An override fills in the options that older states lack."""
        vars(self).update(state)


def _restored(value: Any, parameter: Tensor, is_float32_state: bool) -> Any:
    """Copies one entry of a saved state to its parameter's device, never rounding to 16 bits."""
    if type(value) in (list, tuple):
        return type(value)(_restored(item, parameter, is_float32_state) for item in value)
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    value = value.detach()
    if value.shape != parameter.shape:
        return value.clone()
    if is_float32_state:
        return value.to(parameter.device, _state_type(parameter), copy=True)
    if value.is_floating_point() and parameter.element_size() > 2 and value.element_size() > 2:
        return value.to(parameter, copy=True)
    return value.to(parameter.device, copy=True)


def _state_type(parameter: Tensor) -> DType:
    return _FLOAT32 if parameter.element_size() == 2 else parameter.dtype


def _new_state(parameter: Tensor) -> Tensor:
    return zeros_like(parameter, dtype=_state_type(parameter))


def _check_common_options(group: Group, names: tuple[str, ...]) -> None:
    for name in names:
        if not group[name] >= 0:
            raise Error(f"{name} cannot be {group[name]}")
    if group.get("differentiable"):
        raise Error(
            "a step is never recorded, so it cannot be differentiable; write it in operators"
        )


def _replayed_group(group: Group) -> Group:
    """The options for later calls of a trace: the live ones, unless it holds for one rate."""
    return dict(group) if _replay.tracing.get().reads_rate else group


def _without_rate(group: Group) -> Group:
    """The options for a trace, which gets the rate as an input and must not read it."""
    return group | {"lr": 0.0}


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum.

    ```text
    g = grad + weight_decay * p
    buffer = momentum * buffer + (1 - dampening) * g    (just g, on the first step)
    p -= lr * buffer                                    (just g, without momentum)
    ```

    `nesterov` steps by `g + momentum * buffer` instead, and needs momentum and no dampening.
    `maximize` negates `grad`. The buffer of a 16-bit parameter is float32. Every step is fused, so
    `foreach` and `fused` have no effect.
    """

    _float32_state = ("momentum_buffer",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise Error("nesterov needs a momentum, and no dampening")
        rates = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
        }
        super().__init__(params, rates | {"nesterov": nesterov, "maximize": maximize})

    def _check_options(self, group: Group) -> None:
        _check_common_options(group, ("lr", "momentum", "weight_decay"))

    def _step_group(self, group: Group, parameters: list[Any]) -> None:
        by_first_step = defaultdict(list)
        for parameter in parameters:
            is_first = group["momentum"] and self.state[parameter].get("momentum_buffer") is None
            by_first_step[bool(is_first)].append(parameter)
        for is_first, listed in by_first_step.items():
            self._step_parameters(group, listed, is_first)

    def _step_parameters(self, group: Group, parameters: list[Any], is_first: bool) -> None:
        states = [self.state[parameter] for parameter in parameters if group["momentum"]]
        is_replayed, numbers = _replay.must_replay(self), None
        options = _replayed_group(group) if is_replayed else group

        def prepare() -> None:
            for parameter, state in zip(parameters, states, strict=True) if is_first else ():
                state["momentum_buffer"] = _new_state(parameter)

        def next_numbers() -> list[list[float]]:
            prepare()
            return [self._update(options, is_first).numbers] * len(parameters)

        if is_replayed:
            numbers = _replay.replay(next_numbers, states if is_first else ())
        else:
            prepare()
        operands = [[parameter, parameter.grad] for parameter in parameters]
        for tensors, state in zip(operands, states, strict=False):
            tensors.append(state["momentum_buffer"])
        self._update(_without_rate(group) if is_replayed else group, is_first).apply(
            operands, numbers
        )

    @staticmethod
    def _update(group: Group, is_first: bool) -> _core._Update:
        names = "momentum", "dampening", "weight_decay", "nesterov", "maximize"
        options = {name: group[name] for name in names}
        return _core._sgd_update(float(group["lr"]), is_first=is_first, **options)


class Adam(Optimizer):
    """Gradient descent that scales each element's step by running moments of its gradient.

    ```text
    g = grad + weight_decay * p
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g**2
    p -= lr * (m / (1 - beta1**step)) / (sqrt(v / (1 - beta2**step)) + eps)
    ```

    `amsgrad` divides by the largest `v` so far. `maximize` negates `grad`. `decoupled_weight_decay`
    decays as `AdamW` does. The moments of a 16-bit parameter are float32. Every step is fused, so
    `foreach` and `fused` have no effect.
    """

    _float32_state = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        rates = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, rates | flags)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group.setdefault(
                "decoupled_weight_decay", self.defaults.get("decoupled_weight_decay", False)
            )

    def _check_options(self, group: Group) -> None:
        _check_common_options(group, ("lr", "eps", "weight_decay"))
        if not all(0 <= beta < 1 for beta in group["betas"]):
            raise Error(f"the betas must be from 0 to below 1, not {group['betas']}")

    def _step_group(self, group: Group, parameters: list[Any]) -> None:
        moments = self._float32_state[: 3 if group["amsgrad"] else 2]
        states = [self.state[parameter] for parameter in parameters]

        def count_steps() -> list[int]:
            for parameter, state in zip(parameters, states, strict=True):
                if moments[-1] not in state:
                    state.update({m: _new_state(parameter) for m in moments if m not in state})
                state["step"] = int(state.get("step", 0)) + 1
            return [state["step"] for state in states]

        def operands() -> list[list[Tensor]]:
            pairs = zip(parameters, states, strict=True)
            return [[p, p.grad, *(state[m] for m in moments)] for p, state in pairs]

        if parameters and _replay.must_replay(self):
            options = _replayed_group(group)

            def next_numbers() -> list[list[float]]:
                steps = count_steps()
                rows = {step: self._update(options, step).numbers for step in set(steps)}
                return [rows[step] for step in steps]

            numbers = _replay.replay(next_numbers, states)
            self._update(_without_rate(group), 1).apply(operands(), numbers)
            return
        by_step = defaultdict(list)
        for step, tensors in zip(count_steps(), operands(), strict=True):
            by_step[step].append(tensors)
        for step, listed in by_step.items():
            self._update(group, step).apply(listed)

    @staticmethod
    def _update(group: Group, step: int) -> _core._Update:
        options = {name: group[name] for name in ("eps", "weight_decay", "amsgrad", "maximize")}
        beta1, beta2 = group["betas"]
        decoupled = group["decoupled_weight_decay"]
        rate = float(group["lr"])
        return _core._adam_update(rate, beta1, beta2, decoupled=decoupled, step=step, **options)


class AdamW(Adam):
    """`Adam` with decoupled weight decay.

    Each step multiplies the parameter by `1 - lr * weight_decay`, and adds nothing to its gradient.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # also when a plain Adam saved the state
            group["decoupled_weight_decay"] = True
