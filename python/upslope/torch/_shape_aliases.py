"""PyTorch's other spellings of the operators that reshape, join and index tensors."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import upslope as up
from upslope._core import DType, Error, Tensor
from upslope.torch._extend import method
from upslope.torch._keywords import takes_out

__all__ = [
    "argwhere",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block_diag",
    "broadcast_shapes",
    "cartesian_prod",
    "column_stack",
    "combinations",
    "diagflat",
    "diagonal_scatter",
    "dsplit",
    "dstack",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "index_reduce",
    "moveaxis",
    "narrow_copy",
    "put",
    "ravel",
    "rot90",
    "row_stack",
    "select_scatter",
    "slice_scatter",
    "split_with_sizes",
    "swapdims",
    "take",
    "trace",
    "tril_indices",
    "triu_indices",
    "unravel_index",
    "vsplit",
    "vstack",
]

Axes = int | Sequence[int]


@method
def moveaxis(input: Tensor, source: Axes, destination: Axes) -> Tensor:
    """The same as `movedim`."""
    return input.movedim(source, destination)


@method
def swapdims(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """The same as `transpose`."""
    return input.transpose(dim0, dim1)


@method
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector."""
    return input.contiguous().flatten()


@method
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A copy of what `narrow` gives."""
    return input.narrow(dim, start, length).clone()


@method
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns, which are axis 1, in reverse order."""
    return input.flip(1)


@method
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows, which are axis 0, in reverse order."""
    return input.flip(0)


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy that is turned by `k` right angles, from the first of two axes toward the second."""
    if len(dims) != 2 or dims[0] % max(input.ndim, 1) == dims[1] % max(input.ndim, 1):
        raise Error(f"rot90: needs two different axes of {input.shape}, not {dims}")
    flipped = input.flip([[], dims[1:], dims, dims[:1]][k % 4])
    return flipped.transpose(*dims) if k % 2 else flipped


def _for_each(tensors: tuple[Any, ...], function: Callable[[Tensor], Tensor]) -> Any:
    """One tensor gives one result. Several, or one sequence of them, give a tuple."""
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return function(tensors[0])
    return tuple(map(function, tensors[0] if len(tensors) == 1 else tensors))


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, with a 0-d one as a vector."""
    return _for_each(tensors, lambda x: x if x.ndim else x[None])


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, with axes of size 1 in front until it has two."""
    return _for_each(tensors, lambda x: x if x.ndim > 1 else atleast_1d(x)[None])


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """As `atleast_2d`, and then a matrix gets a last axis of size 1."""
    return _for_each(tensors, lambda x: x if x.ndim > 2 else atleast_2d(x)[..., None])


@takes_out
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along axis 1, or vectors end to end."""
    parts = atleast_1d(tensors)
    return up.cat(parts, int(any(part.ndim > 1 for part in parts)))


@takes_out
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along axis 0, with a vector as one row."""
    return up.cat(atleast_2d(tensors))


row_stack = vstack


@takes_out
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along axis 2, after `atleast_3d`."""
    return up.cat(atleast_3d(tensors), 2)


@takes_out
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along axis 1, with a vector as one column."""
    return up.cat([x if x.ndim > 1 else x[:, None] for x in atleast_1d(tensors)], 1)


def _split_equally(name: str, input: Tensor, cuts: Axes, dim: int) -> tuple[Tensor, ...]:
    parts = input.tensor_split(cuts, dim)
    if isinstance(cuts, int) and input.size(dim) % cuts:
        raise Error(f"{name}: {cuts} does not divide axis {dim} of {input.shape}; use tensor_split")
    return parts


@method
def hsplit(input: Tensor, indices_or_sections: Axes) -> tuple[Tensor, ...]:
    """`tensor_split` along axis 1, or of a vector. A number of parts must divide the size."""
    return _split_equally("hsplit", input, indices_or_sections, int(input.ndim > 1))


@method
def vsplit(input: Tensor, indices_or_sections: Axes) -> tuple[Tensor, ...]:
    """`tensor_split` along axis 0. A number of parts must divide the size."""
    return _split_equally("vsplit", input, indices_or_sections, 0)


@method
def dsplit(input: Tensor, indices_or_sections: Axes) -> tuple[Tensor, ...]:
    """`tensor_split` along axis 2. A number of parts must divide the size."""
    return _split_equally("dsplit", input, indices_or_sections, 2)


@method
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into parts of the given lengths."""
    return input.split(list(split_sizes), dim)


def broadcast_shapes(*shapes: Axes) -> tuple[int, ...]:
    """The shape that tensors of these shapes broadcast to."""
    point = up.zeros((), device="cpu")
    return up.broadcast_tensors(point, *map(point.expand, shapes))[0].shape


@method
@takes_out
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at row-major positions, in the shape of `index`."""
    return input.take_along_dim(index).reshape(index.shape)


@method
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with the elements of `source` written, or added, at row-major positions."""
    flat = input.flatten().index_put([index.flatten()], source.flatten(), accumulate)
    return flat.reshape(input.shape)


@method
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put` in place."""
    return input.copy_(put(input, index, source, accumulate))


@method
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """As `scatter_reduce`, with one index for each slice of `source` along the axis."""
    each = index.expand(source.movedim(dim, -1).shape).movedim(-1, dim)
    return input.scatter_reduce(dim, each, source, reduce, include_self=include_self)


@method
def index_reduce_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`index_reduce` in place."""
    return input.copy_(index_reduce(input.clone(), *args, **kwargs))


def _with_part(input: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    view(result := input.clone()).copy_(src)
    return result


@method
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in the place of what `select` gives."""
    return _with_part(input, src, lambda x: x.select(dim, index))


@method
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in the place of `start:end:step` along an axis."""
    return _with_part(input, src, lambda x: x.movedim(dim, 0)[start:end:step].movedim(0, dim))


@method
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in the place of what `diagonal` gives."""
    return _with_part(input, src, lambda x: x.diagonal(offset, dim1, dim2))


@method
def argwhere(input: Tensor) -> Tensor:
    """The same as `nonzero`."""
    return input.nonzero()


def unravel_index(indices: Tensor, shape: Axes) -> tuple[Tensor, ...]:
    """The coordinates of row-major positions, as a tensor for each axis of the shape."""
    if indices.dtype.is_floating_point:
        raise Error(f"unravel_index: the indices must be integers, not {indices.dtype}")
    sizes = [shape] if isinstance(shape, int) else shape
    return tuple(indices.long() // math.prod(sizes[i + 1 :]) % n for i, n in enumerate(sizes))


@method
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise Error(f"trace: needs a matrix, not {input.shape}; sum what diagonal gives")
    return input.diagonal().sum()


@method
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A square matrix with all the input's elements on a diagonal."""
    return input.flatten().diag(offset)


@method
def fill_diagonal_(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Sets the elements whose indices are all equal, and returns the tensor.

    With `wrap`, the diagonal of a tall matrix skips a row at its end, and starts again.
    """
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise Error(f"fill_diagonal_: needs a matrix, or more axes of one size, not {input.shape}")
    for start in range(0, input.size(0), input.size(1) + 1) if wrap else [0]:
        part = input[start:]
        while part.ndim > 1:
            part = part.diagonal()
        part.fill_(fill_value)
    return input


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the given ones along its diagonal, and zeros elsewhere. A vector is one row."""
    blocks = atleast_2d(tensors)
    if any(block.ndim > 2 for block in blocks):
        raise Error("block_diag: each tensor may have at most two axes")
    before, after, rows = 0, sum(block.size(1) for block in blocks), []
    for block in blocks:
        after -= block.size(1)
        rows.append(up.pad(block, (before, after)))
        before += block.size(1)
    return up.cat(rows) if rows else up.empty(1, 0)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to choose one element of every vector. One vector is returned as it is."""
    grids = up.meshgrid(*tensors)
    return up.stack(grids, -1).flatten(0, -2) if len(grids) > 1 else grids[0]


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in the order that they have there."""
    if input.ndim != 1 or r < 0:
        raise Error(f"combinations: cannot choose {r} of {input.shape}; it needs a vector")
    positions = up.arange(len(input), device=input.device)

    def extend(chosen: Tensor, _: int) -> Tensor:
        rows, added = (positions > chosen[:, -1:] - int(with_replacement)).nonzero(as_tuple=True)
        return up.cat([chosen[rows], added[:, None]], 1)

    return input[functools.reduce(extend, range(1, r), positions[:, None])] if r else input[:0]


def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = up.int64, device: str | None = None
) -> Tensor:
    """The rows and then the columns of the elements that `tril` keeps, with the shape `[2, n]`."""
    kept = up.ones(row, col, dtype=up.bool, device=device).tril(offset)
    return kept.nonzero().t().contiguous().to(dtype)


def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = up.int64, device: str | None = None
) -> Tensor:
    """The rows and then the columns of the elements that `triu` keeps, with the shape `[2, n]`."""
    kept = up.ones(row, col, dtype=up.bool, device=device).triu(offset)
    return kept.nonzero().t().contiguous().to(dtype)
