"""Adam and its variants, which keep running moments of the gradient."""

from typing import Any

from upslope import _core
from upslope.optim._fused import Counts, State, _Fused
from upslope.optim._optimizer import Group, Parameters


class _Moments(_Fused):
    _float32_state: tuple[str, ...] = ("exp_avg", "exp_avg_sq")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group.setdefault(
                "decoupled_weight_decay", self.defaults.get("decoupled_weight_decay", False)
            )

    def _update_options(self, group: Group, counts: Counts) -> dict[str, Any]:
        beta1, beta2 = group["betas"]
        decoupled = group.get("decoupled_weight_decay", False)
        return {"beta1": beta1, "beta2": beta2, "eps": group["eps"], "decoupled": decoupled}


class Adam(_Moments):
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

    _make_update = _core._adam_update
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

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return self._float32_state[: 3 if group["amsgrad"] else 2]

    def _update_options(self, group: Group, counts: Counts) -> dict[str, Any]:
        return super()._update_options(group, counts) | {"amsgrad": group["amsgrad"]}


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


class Adamax(_Moments):
    """`Adam` that divides by a decaying maximum of the gradient's magnitude.

    ```text
    u = max(beta2 * u, abs(g) + eps)
    p -= lr * (m / (1 - beta1**step)) / u
    ```
    """

    _make_update = _core._adamax_update
    _float32_state = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        rates = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, rates | {"maximize": maximize})


class NAdam(_Moments):
    """`Adam` with Nesterov's momentum.

    The momentum of a step is `beta1 * (1 - 0.96 ** (step * momentum_decay) / 2)`.
    """

    _make_update = _core._nadam_update
    _counters = ("step", "mu_product")

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        rates = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"decoupled_weight_decay": decoupled_weight_decay, "maximize": maximize}
        super().__init__(params, rates | {"momentum_decay": momentum_decay} | flags)

    @staticmethod
    def _momentum(group: Group, step: float) -> float:
        return float(group["betas"][0] * (1 - 0.96 ** (step * group["momentum_decay"]) / 2))

    def _count_step(self, group: Group, state: State) -> Counts:
        (step,) = super()._count_step(group, state)
        state["mu_product"] = float(state.get("mu_product", 1)) * self._momentum(group, step)
        return step, state["mu_product"]

    def _update_options(self, group: Group, counts: Counts) -> dict[str, Any]:
        mu, next_mu = (self._momentum(group, counts[0] + ahead) for ahead in (0, 1))
        momenta = {"mu": mu, "next_mu": next_mu, "mu_product": counts[-1]}
        return super()._update_options(group, counts) | momenta


class RAdam(_Moments):
    """Rectified `Adam`, which needs no warm-up.

    Its first steps are plain momentum. Later ones are Adam's, scaled down for as long as the second
    moment rests on few gradients.
    """

    _make_update = _core._radam_update

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        rates = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"decoupled_weight_decay": decoupled_weight_decay, "maximize": maximize}
        super().__init__(params, rates | flags)
