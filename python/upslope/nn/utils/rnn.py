"""Batches of sequences that differ in length, padded or packed."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from upslope import _operators as ops
from upslope._core import Error, Tensor

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Sequences without their padding, which the recurrent layers take in place of a tensor.

    `data` has the first element of each sequence, longest first, then the second of each that has
    one, and so on. `batch_sizes` counts the elements of each time, and is always on the CPU.
    `sorted_indices` says where each sequence was in the batch, unless they came sorted, and
    `unsorted_indices` is the inverse permutation.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> "PackedSequence":
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *targets: Any, **options: Any) -> "PackedSequence":
        """The same sequences, with `data` converted by `Tensor.to`."""
        data = self.data.to(*targets, **options)
        orders = self.sorted_indices, self.unsorted_indices
        moved = (order if order is None else order.to(data.device) for order in orders)
        return type(self)(data, self.batch_sizes, *moved)


def _places(is_live: Tensor, order: Tensor | None, device: str) -> tuple[Tensor, Tensor]:
    """The time and the place in the batch of each row of packed data."""
    times, ranks = is_live.nonzero().to(device).unbind(1)
    return times, ranks if order is None else order[ranks]


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Packs `[time, batch, ...]`, or `[batch, time, ...]`, whose sequences have those `lengths`.

    They must come longest first, unless `enforce_sorted` is False.
    """
    padded = input.transpose(0, 1) if batch_first else input
    given = ops.as_tensor(lengths).long().cpu()
    if padded.ndim < 2 or given.shape != padded.shape[1:2] or not len(given):
        raise Error(
            f"pack_padded_sequence: {list(input.shape)} needs one length for each sequence, and at "
            f"least one, not {list(given.shape)}"
        )
    ordered, order = given.sort(descending=True)
    if ordered[-1] < 1 or ordered[0] > len(padded):
        raise Error(
            f"pack_padded_sequence: the lengths must be from 1 to {len(padded)}, not from "
            f"{ordered[-1]} to {ordered[0]}"
        )
    if enforce_sorted and not given.equal(ordered):
        raise Error("pack_padded_sequence: sort longest first, or pass enforce_sorted=False")
    indices = None if enforce_sorted else order.to(input.device)
    is_live = ops.arange(int(ordered[0]), device="cpu")[:, None] < ordered
    return PackedSequence(padded[_places(is_live, indices, input.device)], is_live.sum(1), indices)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the padded sequences, and their lengths on the CPU.

    They are padded to `total_length`, by default to the longest.
    """
    data, batch_sizes, order, inverse = sequence
    longest, batch = len(batch_sizes), int(batch_sizes[0])
    if total_length is not None and total_length < longest:
        raise Error(f"pad_packed_sequence: total_length is {total_length}, but one has {longest}")
    is_live = ops.arange(batch, device="cpu") < batch_sizes[:, None]
    padded = data.new_full((total_length or longest, batch, *data.shape[1:]), padding_value)
    padded[_places(is_live, order, data.device)] = data
    lengths = is_live.sum(0) if inverse is None else is_live.sum(0)[inverse.cpu()]
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors of `[length, ...]` as `[longest, batch, ...]`, or `[batch, longest, ...]`.

    The padding goes after each, or with `padding_side="left"` before it.
    """
    if padding_side not in ("left", "right"):
        raise Error(f"pad_sequence: the padding_side '{padding_side}' is not 'left' or 'right'")
    if not (listed := list(sequences)):
        raise Error("pad_sequence: there are no sequences")
    first, longest = listed[0], max(map(len, listed))
    filler = first.new_full((1, *first.shape[1:]), padding_value)
    pieces = []
    for each in listed:
        pair = [each.to(first.dtype), filler.expand(longest - len(each), *first.shape[1:])]
        pieces += pair if padding_side == "right" else pair[::-1]
    padded = ops.cat(pieces).view(len(listed), longest, *first.shape[1:])
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """The inverse of `pad_sequence`: a view of each sequence, cut to its length."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    ends = ops.as_tensor(lengths).long().tolist()
    return [each[:end] for each, end in zip(sequences, ends, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors of `[length, ...]`, which come longest first unless `enforce_sorted` is off."""
    padded = pad_sequence(sequences, batch_first=True)
    return pack_padded_sequence(padded, list(map(len, sequences)), True, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
