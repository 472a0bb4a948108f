"""Limited-memory BFGS. It sees the parameters, and their gradients, as one long vector."""

from collections.abc import Callable
from typing import Any

from upslope._core import Error, Tensor
from upslope._modes import enable_grad, no_grad
from upslope._operators import cat, zeros_like
from upslope.optim._line_search import Point, strong_wolfe
from upslope.optim._optimizer import Group, Optimizer, Parameters, _state_type


def _dot(a: Tensor, b: Tensor) -> float:
    return float(a @ b)


def _largest(vector: Tensor) -> float:
    return float(vector.abs().amax()) if vector.numel() else 0.0


def _remember(state: dict[str, Any], gradient: Tensor, history_size: int) -> None:
    """Adds the last step, and the change that it made to the gradient, if they show curvature."""
    change, step = gradient - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := _dot(change, step)) > 1e-10:
        for name, value in (("old_dirs", change), ("old_stps", step), ("ro", 1 / curvature)):
            state[name] = [*state[name], value][-history_size:]
        state["H_diag"] = curvature / _dot(change, change)


def _direction(state: dict[str, Any], gradient: Tensor) -> Tensor:
    """Minus the gradient times the estimate of the inverse Hessian, by the two-loop recursion."""
    history = list(zip(state["old_dirs"], state["old_stps"], map(float, state["ro"]), strict=True))
    direction, weights = -gradient, []
    for change, step, inverse in reversed(history):
        weights.append(_dot(step, direction) * inverse)
        direction.add_(change, alpha=-weights[-1])
    direction.mul_(state["H_diag"])
    for change, step, inverse in history:
        direction.add_(step, alpha=weights.pop() - _dot(change, direction) * inverse)
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method, for a smooth loss that is the same whenever it is evaluated.

    `step(closure)` takes up to `max_iter` iterations, and evaluates the loss about `max_eval` times
    at most. It stops early once no element of the gradient exceeds `tolerance_grad`, or the loss or
    the parameters change by less than `tolerance_change`. An iteration moves by `lr` times its
    direction, unless `line_search_fn` is "strong_wolfe".

    It takes one group, and keeps `2 * history_size` vectors as large as all the parameters. It
    reads the loss to decide what to do, so `jit` can compile the closure but not the step.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        if self.param_groups:
            raise Error("LBFGS takes one group of parameters")
        if not group["lr"] >= 0 or group["history_size"] < 1:
            raise Error("LBFGS needs an lr of at least 0, and a history_size of at least 1")
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise Error(f"line_search_fn must be None or 'strong_wolfe', not {search!r}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.param_groups[0].setdefault("maximize", False)

    def _flat_gradient(self) -> Tensor:
        parts = [zeros_like(p) if p.grad is None else p.grad for p in self._parameters()]
        return cat([part.reshape(-1).to(_state_type(part)) for part in parts])

    def _move(self, step: float, direction: Tensor) -> None:
        parameters = self._parameters()
        parts = direction.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.add_(part.reshape(parameter.shape), alpha=step)

    def _search(
        self, evaluate: Callable[[], tuple[float, Tensor]], start: Point, state: Any, tries: int
    ) -> Point:
        """Searches along the state's direction, and leaves the parameters as they were."""
        direction, origin = state["d"], [parameter.clone() for parameter in self._parameters()]

        def at(step: float) -> Point:
            self._move(step, direction)
            loss, gradient = evaluate()
            for parameter, values in zip(self._parameters(), origin, strict=True):
                parameter.copy_(values)
            return Point(step, loss, _dot(gradient, direction), gradient)

        return strong_wolfe(at, start, state["t"], 1e-9 / _largest(direction), tries)

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Optimises the loss that `closure` returns, and returns its first value.

        `closure` must clear the gradients, compute the loss and call `backward` on it.
        """
        if closure is None:
            raise Error("LBFGS evaluates the loss many times, so call step(closure)")
        group, state = self.param_groups[0], self.state[self._parameters()[0]]
        tolerance, sign = group["tolerance_change"], -1 if group["maximize"] else 1
        losses: list[Any] = []
        for counter in ("func_evals", "n_iter"):
            state.setdefault(counter, 0)

        def evaluate() -> tuple[float, Tensor]:
            with enable_grad():
                result = closure()
            if result is None:
                raise Error("the closure of LBFGS must return the loss")
            losses.append(float(result) if losses else result)
            state["func_evals"] += 1
            return sign * float(result), sign * self._flat_gradient()

        loss, gradient = evaluate()
        for iteration in range(1, group["max_iter"] + 1):
            if _largest(gradient) <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            step = float(group["lr"])
            if state["n_iter"] == 1:
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
                step *= min(1, 1 / float(gradient.abs().sum()))
            else:
                _remember(state, gradient, group["history_size"])
            direction = _direction(state, gradient)
            state.update(d=direction, t=step, prev_flat_grad=gradient, prev_loss=loss)
            if (slope := _dot(gradient, direction)) > -tolerance:
                break
            if group["line_search_fn"] is not None:
                start, tries = Point(0, loss, slope, gradient), group["max_eval"] - len(losses)
                state["t"], loss, _, gradient = self._search(evaluate, start, state, tries)
            self._move(state["t"], direction)
            if group["line_search_fn"] is None and iteration < group["max_iter"]:
                loss, gradient = evaluate()
            has_stalled = _largest(direction) * state["t"] <= tolerance
            has_stalled |= abs(loss - state["prev_loss"]) < tolerance
            if has_stalled or len(losses) >= group["max_eval"]:
                break
        return losses[0]
