"""Types that the bindings return or raise, kept where pickle can find them."""

from typing import NamedTuple

from upslope._core import Error, Tensor


class Extremes(NamedTuple):
    """What `max`, `min`, `sort` and `topk` return along an axis: values, and their positions."""

    values: Tensor
    indices: Tensor


class SubscriptError(Error, IndexError):
    """A bad subscript. Python's protocols expect an IndexError, and Upslope's users an Error."""
