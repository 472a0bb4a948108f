"""Types that the bindings return or raise, kept where pickle can find them."""

from typing import NamedTuple

from upslope._core import Error, Tensor


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


class SubscriptError(Error, IndexError):
    """Python code expects IndexError from a subscript, and Upslope's users expect Error."""
