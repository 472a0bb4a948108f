"""Memory formats and layouts."""

import enum

from upslope._core import Error, Tensor

__all__ = [
    "channels_last",
    "channels_last_3d",
    "contiguous_format",
    "layout",
    "legacy_contiguous_format",
    "memory_format",
    "preserve_format",
    "sparse_coo",
    "sparse_csr",
    "strided",
]


class _Named(enum.Enum):
    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


class memory_format(_Named):
    """The order of a tensor's axes in memory. Kernels choose their own, so it gains no speed."""

    contiguous_format = 0
    preserve_format = 1
    channels_last = 2
    channels_last_3d = 3


class layout(_Named):
    """How a tensor's elements are stored. Every tensor is `strided`."""

    strided = 0
    sparse_coo = 1
    sparse_csr = 2


contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format
legacy_contiguous_format = contiguous_format
strided, sparse_coo, sparse_csr = layout
_RANKS = {channels_last: 4, channels_last_3d: 5}


def in_memory_format(x: Tensor, wanted: memory_format, is_exact: bool = True) -> Tensor:
    """Unless `is_exact`, a tensor of another rank than the format's is left as it is."""
    if wanted is contiguous_format:
        return x.contiguous()
    if x.ndim != _RANKS[wanted] and is_exact:
        raise Error(f"{wanted} needs {_RANKS[wanted]} axes, but the tensor has shape {x.shape}")
    if x.ndim != _RANKS[wanted] or has_memory_format(x, wanted):
        return x
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def has_memory_format(x: Tensor, wanted: memory_format) -> bool:
    if wanted not in _RANKS:
        return x.is_contiguous()
    return x.ndim == _RANKS[wanted] and x.movedim(1, -1).is_contiguous()
