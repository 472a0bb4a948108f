"""`torch.optim.lbfgs`, with the line search that other solvers borrow from it."""

from collections.abc import Callable
from typing import Any

from upslope._core import Tensor
from upslope.optim import LBFGS
from upslope.optim._line_search import Point, _cubic_minimum, strong_wolfe

__all__ = ["LBFGS"]


def _cubic_interpolate(*steps_losses_slopes: Any, bounds: Any = None) -> float:
    numbers: list[Any] = [*map(float, steps_losses_slopes)]
    a, b = (Point._make([*numbers[at : at + 3], None]) for at in (0, 3))
    return _cubic_minimum(a, b, *map(float, bounds or sorted((a.step, b.step))))


def _strong_wolfe(
    obj_func: Callable[..., Any],
    x: Any,
    t: Any,
    d: Tensor,
    f: Any,
    g: Tensor,
    gtd: Any,
    *,
    tolerance_change: float = 1e-9,
    max_ls: int = 25,
) -> tuple[Any, Tensor, float, int]:
    """The loss and gradient after the step along `d`, that step, and the number of calls."""
    losses = {0.0: f}

    def evaluate(step: float) -> Point:
        losses[step], gradient = obj_func(x, step, d)
        return Point(step, float(losses[step]), float(gradient.dot(d)), gradient.clone())

    start = Point(0.0, float(f), float(gtd), g)
    min_width = float(tolerance_change / d.abs().max())
    end = strong_wolfe(evaluate, start, float(t), min_width, max_ls)
    return losses[end.step], end.gradient, end.step, len(losses) - 1
