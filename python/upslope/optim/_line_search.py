"""A search for a step that meets the strong Wolfe conditions (Nocedal and Wright, 3.5 and 3.6)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from upslope._core import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9


class Point(NamedTuple):
    """The objective at some step along a line."""

    step: float
    loss: float
    slope: float
    gradient: Tensor


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """The minimum, within the bounds, of the cubic through both points; else their middle."""
    try:
        d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        d2 = math.copysign(math.sqrt(d1 * d1 - a.slope * b.slope), b.step - a.step)
        step = b.step - (b.step - a.step) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        step = math.nan
    return (least + most) / 2 if math.isnan(step) else min(max(step, least), most)


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, step: float, min_width: float, tries: int
) -> Point:
    """Tries `step`, and then up to `tries` others. It gives up on an interval under `min_width`."""

    def is_too_high(point: Point) -> bool:
        return not point.loss <= start.loss + _DECREASE * point.step * start.slope  # or it is NaN

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    def by_loss(a: Point, b: Point) -> tuple[Point, Point]:
        return (b, a) if b.loss < a.loss else (a, b)

    # Lengthen the step, until the last two enclose a good one.
    last, point, tried = start, evaluate(step), 0
    while tried < tries:
        if is_too_high(point) or (tried > 1 and point.loss >= last.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        bounds = point.step + (point.step - last.step) / 100, point.step * 10
        last, point, tried = point, evaluate(_cubic_minimum(last, point, *bounds)), tried + 1
    else:
        last = start

    # Narrow that interval.
    (low, high), was_near_end = by_loss(last, point), False
    for _ in range(tries - tried):
        least, most = sorted((low.step, high.step))
        if most - least < min_width:
            break
        step, margin = _cubic_minimum(low, high, least, most), (most - least) / 10
        is_near_end = min(most - step, step - least) < margin
        if is_near_end and (was_near_end or step in (least, most)):  # that would barely narrow it
            step, is_near_end = min(max(step, least + margin), most - margin), False
        point, was_near_end = evaluate(step), is_near_end
        if is_too_high(point) or point.loss >= low.loss:
            low, high = by_loss(low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.step - low.step) >= 0 else high
    return low
