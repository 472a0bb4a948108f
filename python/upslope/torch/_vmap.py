"""`vmap`, as a loop."""

import functools
from collections.abc import Callable
from typing import Any

import upslope as up
from upslope import _core
from upslope._core import Error, Tensor
from upslope.torch.utils._pytree import tree_flatten


def _axis_for_each_leaf(name: str, axes: Any, tree: Any) -> list[int | None]:
    """An axis in `axes` stands for all the leaves in that part of the tree."""
    given, outline = tree_flatten(axes)
    try:
        parts = outline.flatten_up_to(tree)
    except ValueError:
        raise Error(f"vmap: {name} is {axes}, which is not nested as the values are") from None
    pairs = zip(given, parts, strict=True)
    return [axis for axis, part in pairs for _ in tree_flatten(part)[0]]


def _slices(leaves: list[Any], axes: list[int | None]) -> tuple[list[list[Any]], bool]:
    """The leaves for each call. An empty batch has one call, on zeros, that finds the shapes."""
    mapped = {i: axis for i, axis in enumerate(axes) if axis is not None}
    if not mapped or not all(isinstance(leaves[i], Tensor) for i in mapped):
        raise Error(
            "vmap: in_dims must give an axis for some tensor, and None for what is no tensor"
        )
    sizes = {leaves[i].size(axis) for i, axis in mapped.items()}
    if len(sizes) != 1:
        raise Error(f"vmap: the mapped axes must have one size, not {sorted(sizes)}")
    (size,) = sizes
    parts = {
        i: leaves[i].unbind(axis) if size else [leaves[i].sum(axis).to(leaves[i].dtype)]
        for i, axis in mapped.items()
    }
    calls = [
        [parts[i][index] if i in parts else leaf for i, leaf in enumerate(leaves)]
        for index in range(max(size, 1))
    ]
    return calls, size == 0


def _joined(parts: tuple[Any, ...], axis: int | None, is_empty: bool) -> Any:
    if axis is None:
        if isinstance(parts[0], Tensor) and not all(up.equal(parts[0], x) for x in parts[1:]):
            raise Error("vmap: out_dims is None for a result that differs along the mapped axis")
        return parts[0]
    if not isinstance(parts[0], Tensor):
        raise Error(f"vmap: the function must return tensors, not {type(parts[0]).__name__}")
    return up.stack(parts, axis).narrow(axis, 0, 0) if is_empty else up.stack(parts, axis)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that calls `func` on each slice of its arguments, and stacks the results.

    `in_dims` has the axis of each positional argument, or None for one that is passed whole, and
    `out_dims` that of each result. Drawing random numbers is an error, unless `randomness` is
    "same" or "different". It is a plain loop, so `chunk_size` has no effect.
    """
    if randomness not in ("error", "same", "different"):
        raise Error(f"vmap: randomness must be 'error', 'same' or 'different', not {randomness!r}")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, outline = tree_flatten(args)
        axes = tuple(in_dims) if isinstance(in_dims, list) else in_dims
        calls, is_empty = _slices(leaves, _axis_for_each_leaf("in_dims", axes, args))
        is_checked = randomness == "error" and not _core._is_jit_tracing()
        state = up.get_rng_state() if is_checked or randomness == "same" else None
        results = []
        for call in calls:
            if state is not None and not is_checked:
                up.set_rng_state(state)
            results.append(func(*outline.unflatten(call), **kwargs))
        if state is not None and is_checked and not up.equal(state, up.get_rng_state()):
            raise Error(
                "vmap: the function draws random numbers; pass randomness='different' or 'same'"
            )
        outline = tree_flatten(results[0])[1]
        axes = (
            out_dims[0]
            if outline.is_leaf() and isinstance(out_dims, tuple) and len(out_dims) == 1
            else out_dims
        )
        columns = zip(*map(outline.flatten_up_to, results), strict=True)
        pairs = zip(columns, _axis_for_each_leaf("out_dims", axes, results[0]), strict=True)
        return outline.unflatten(_joined(parts, axis, is_empty) for parts, axis in pairs)

    return mapped


_vmap = vmap  # its name in torch._vmap_internals
