"""`torch._higher_order_ops`, as far as state-space models use it."""

from collections.abc import Callable
from typing import Any

from upslope import cat
from upslope.torch.utils._pytree import tree_leaves, tree_map

__all__ = ["associative_scan"]


def associative_scan(
    combine_fn: Callable[[Any, Any], Any],
    xs: Any,
    dim: int,
    reverse: bool = False,
    combine_mode: str = "pointwise",
) -> Any:
    """The running combinations of a tree of tensors along `dim`, in log2(length) steps.

    `combine_fn` gets many slices at once, stacked along a first axis.
    """

    def part(tree: Any, start: int, stop: int) -> Any:
        return tree_map(lambda x: x[start:stop], tree)

    xs = tree_map(lambda x: (x.flip(dim) if reverse else x).movedim(dim, 0), xs)
    length, reach = len(tree_leaves(xs)[0]), 1
    while reach < length:
        combined = combine_fn(part(xs, 0, length - reach), part(xs, reach, length))
        xs = tree_map(lambda done, rest: cat([done, rest]), part(xs, 0, reach), combined)
        reach *= 2
    return tree_map(lambda x: (x.flip(0) if reverse else x).movedim(0, dim), xs)
