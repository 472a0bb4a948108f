"""The rarer optimisers, written with Upslope's operators."""

from typing import Any

import upslope as up
from upslope._core import Error, Tensor
from upslope.optim._optimizer import Group, Optimizer, Parameters


class _Unfused(Optimizer):
    @up.no_grad()
    def _step_group(self, group: Group, parameters: list[Any]) -> None:
        for parameter in parameters:
            state = self.state[parameter]
            state["step"] = int(state.get("step", 0)) + 1
            self._update(
                parameter, -parameter.grad if group["maximize"] else parameter.grad, state, group
            )

    def _update(self, parameter: Tensor, grad: Tensor, state: Group, group: Group) -> None:
        raise NotImplementedError

    def _check_options(self, group: Group) -> None:
        if group["lr"] < 0:
            raise Error(f"{type(self).__name__}: lr cannot be {group['lr']}")


class ASGD(_Unfused):
    """SGD with a falling rate. From step `t0` on, the state's "ax" is the parameter's mean."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lambd": lambd, "alpha": alpha, "t0": t0, "weight_decay": weight_decay}
        super().__init__(params, {"lr": lr, **options, "maximize": maximize})

    def _update(self, parameter: Tensor, grad: Tensor, state: Group, group: Group) -> None:
        if "ax" not in state:
            state.update(eta=group["lr"], mu=1.0, ax=up.zeros_like(parameter))
        lr, lambd, step, eta = group["lr"], group["lambd"], state["step"], float(state["eta"])
        parameter.sub_(grad + (group["weight_decay"] + lambd) * parameter, alpha=eta)
        state["ax"].lerp_(parameter, float(state["mu"]))
        state["eta"] = lr / (1 + lambd * lr * step) ** group["alpha"]
        state["mu"] = 1 / max(1, step - group["t0"])


class Rprop(_Unfused):
    """Steps by the gradient's sign. A step falls or grows by `etas` as that flips or holds."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise Error(f"Rprop: etas must be one factor below 1 and one above, not {etas}")
        options = {"etas": etas, "step_sizes": step_sizes}
        super().__init__(params, {"lr": lr, **options, "maximize": maximize})

    def _update(self, parameter: Tensor, grad: Tensor, state: Group, group: Group) -> None:
        if "prev" not in state:
            state.update(prev=up.zeros_like(grad), step_size=up.full_like(grad, group["lr"]))
        agreement, size, (fall, growth) = grad * state["prev"], state["step_size"], group["etas"]
        changed = up.where(agreement < 0, size * fall, up.where(agreement > 0, size * growth, size))
        size.copy_(changed.clamp(*group["step_sizes"]))
        state["prev"].copy_(grad.masked_fill(agreement < 0, 0))
        parameter.sub_(state["prev"].sign() * size)
