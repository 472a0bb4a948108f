from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from upslope import _core
from upslope._core import Error, Tensor
from upslope._modes import enable_grad
from upslope._operators import zeros_like

Group = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[Group]


class Optimizer:
    """Holds groups of parameters, each with its own options, and a state for each parameter."""

    def __init__(self, params: Parameters, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise Error("an optimiser takes a list of tensors, not one tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        listed: list[Any] = list(params)
        if not listed:
            raise Error(
                "the optimiser got no parameters; a generator of them can be read only once"
            )
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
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
        for name in ("lr", "momentum", "weight_decay", "eps"):
            if not group.get(name, 0) >= 0:
                raise Error(f"{name} cannot be {group[name]}")
        if not all(0 <= beta < 1 for beta in group.get("betas", ())):
            raise Error(f"the betas must be from 0 to below 1, not {group['betas']}")
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters():
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else parameter.grad.detach().zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have a gradient. Returns what `closure` does."""
        with enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            self._step_group(group, [p for p in group["params"] if p.grad is not None])
        return loss

    def _step_group(self, group: Group, parameters: list[Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def state_dict(self) -> dict[str, Any]:
        """In PyTorch's form, with a number for each parameter. It shares the state's memory."""
        numbers = {id(parameter): number for number, parameter in enumerate(self._parameters())}
        return {
            "state": {numbers[id(p)]: dict(state) for p, state in self.state.items() if state},
            "param_groups": [
                group | {"params": [numbers[id(p)] for p in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved = state_dict["param_groups"]
        sizes = [
            [len(group["params"]) for group in groups] for groups in (saved, self.param_groups)
        ]
        if sizes[0] != sizes[1]:
            raise Error(f"the state is for groups of {sizes[0]} parameters, not {sizes[1]}")
        if missing := set(self.defaults) - set(saved[0]):
            raise Error(f"the state is another optimiser's: it has no {', '.join(sorted(missing))}")
        numbers = [number for group in saved for number in group["params"]]
        states = {
            parameter: {k: _restored(v, parameter) for k, v in state_dict["state"][number].items()}
            for number, parameter in zip(numbers, self._parameters(), strict=True)
            if number in state_dict["state"]
        }
        self.state = defaultdict(dict, states)
        for group, options in zip(self.param_groups, saved, strict=True):
            group.update(options | {"params": group["params"]})


def _restored(value: Any, parameter: Tensor) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.to(parameter, copy=True) if value.shape == parameter.shape else value.clone()


class SGD(Optimizer):
    """Each step is fused, whatever `foreach` and `fused` say."""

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

    def _step_group(self, group: Group, parameters: list[Any]) -> None:
        by_novelty = defaultdict(list)
        for parameter in parameters:
            operands, is_first = [parameter, parameter.grad], False
            if group["momentum"]:
                state = self.state[parameter]
                if is_first := "momentum_buffer" not in state:
                    state["momentum_buffer"] = zeros_like(parameter)
                operands.append(state["momentum_buffer"])
            by_novelty[is_first].append(operands)
        names = "lr", "momentum", "dampening", "weight_decay", "nesterov", "maximize"
        for is_first, states in by_novelty.items():
            _core._sgd_step(states, is_first=is_first, **{name: group[name] for name in names})


class Adam(Optimizer):
    """Each step is fused, whatever `foreach` and `fused` say."""

    _decouples_decay = False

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
    ) -> None:
        rates = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, rates | {"amsgrad": amsgrad, "maximize": maximize})

    def _step_group(self, group: Group, parameters: list[Any]) -> None:
        moments = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if group["amsgrad"] else 2]
        by_step = defaultdict(list)
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state.update({name: zeros_like(parameter) for name in moments}, step=0)
            state["step"] = int(state["step"]) + 1
            by_step[state["step"]].append([parameter, parameter.grad, *(state[m] for m in moments)])
        options = {name: group[name] for name in ("eps", "weight_decay", "amsgrad", "maximize")}
        for step, states in by_step.items():
            beta1, beta2 = group["betas"]
            _core._adam_step(
                states,
                group["lr"],
                beta1,
                beta2,
                decoupled=self._decouples_decay,
                step=step,
                **options,
            )


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters, rather than adding to the gradients."""

    _decouples_decay = True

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
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)
