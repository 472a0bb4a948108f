"""SGD, and the optimisers that scale each element's step by its squared gradients alone."""

import itertools
from typing import Any

from upslope import _core, _old_pickles
from upslope._core import Error, Tensor
from upslope._operators import full_like
from upslope.optim._fused import Counts, State, _Fused
from upslope.optim._optimizer import Group, Parameters, _state_type


class SGD(_Fused):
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

    _make_update = _core._sgd_update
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

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return self._float32_state if group["momentum"] else ()

    def _count_step(self, group: Group, state: State) -> Counts:
        return (1,) if state.get("momentum_buffer") is None else (2,)

    def _update_options(self, group: Group, counts: Counts) -> dict[str, Any]:
        options = {name: group[name] for name in ("dampening", "nesterov")}
        return options | {"beta1": group["momentum"]}


class Adagrad(_Fused):
    """Gradient descent that divides each element's step by the root of all its squared gradients.

    ```text
    g = grad + weight_decay * p
    sum += g**2                         (it starts at initial_accumulator_value)
    p -= lr / (1 + (step - 1) * lr_decay) * g / (sqrt(sum) + eps)
    ```
    """

    _make_update = _core._adagrad_update
    _float32_state = ("sum",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        rates = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        others = {"initial_accumulator_value": initial_accumulator_value, "maximize": maximize}
        super().__init__(params, rates | others)

    def _new_state(self, group: Group, parameter: Tensor) -> Tensor:
        start = group["initial_accumulator_value"]
        return full_like(parameter, start, dtype=_state_type(parameter))

    def _update_options(self, group: Group, counts: Counts) -> dict[str, Any]:
        rate = float(group["lr"]) / (1 + (counts[0] - 1) * group["lr_decay"])
        return {"lr": rate, "eps": group["eps"]}


class Adadelta(_Fused):
    """Gradient descent that scales each element's step by the sizes of its earlier steps.

    ```text
    g = grad + weight_decay * p
    square_avg = rho * square_avg + (1 - rho) * g**2
    delta = g * sqrt((acc_delta + eps) / (square_avg + eps))
    acc_delta = rho * acc_delta + (1 - rho) * delta**2
    p -= lr * delta
    ```
    """

    _make_update = _core._adadelta_update
    _float32_state = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        if rho > 1:
            raise Error(f"rho must be from 0 to 1, not {rho}")
        rates = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, rates | {"maximize": maximize})

    def _update_options(self, group: Group, counts: Counts) -> dict[str, Any]:
        return {"beta2": group["rho"], "eps": group["eps"]}


class RMSprop(_Fused):
    """Gradient descent that divides each element's step by its running root mean square gradient.

    ```text
    g = grad + weight_decay * p
    square_avg = alpha * square_avg + (1 - alpha) * g**2
    buffer = momentum * buffer + g / (sqrt(square_avg) + eps)
    p -= lr * buffer
    ```

    `centered` divides by the running standard deviation instead.
    """

    _make_update = _core._rmsprop_update
    _float32_state = ("square_avg", "momentum_buffer", "grad_avg")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        rates = {"lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps}
        others = {"centered": centered, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, rates | others)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        are_used = True, group["momentum"], group["centered"]
        return tuple(itertools.compress(self._float32_state, are_used))

    def _update_options(self, group: Group, counts: Counts) -> dict[str, Any]:
        decays = {"beta1": group["momentum"], "beta2": group["alpha"]}
        return decays | {"eps": group["eps"], "centered": group["centered"]}


__getattr__ = _old_pickles.forward_to("upslope.optim")
