"""`torch.utils._foreach_utils`, which other packages' optimisers import."""

from collections.abc import Sequence
from typing import Any

from upslope._core import Tensor

__all__ = ["_group_tensors_by_device_and_dtype"]


def _group_tensors_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Tensor]], with_indices: bool = False
) -> dict[Any, tuple[list[list[Tensor]], list[int]]]:
    """Splits parallel lists by the first one's tensors. An empty list stays empty."""
    places: dict[Any, list[int]] = {}
    for index, tensor in enumerate(tensorlistlist[0]):
        places.setdefault((tensor.device, tensor.dtype), []).append(index)
    return {
        key: (
            [[each[i] for i in indices if each] for each in tensorlistlist],
            indices * with_indices,
        )
        for key, indices in places.items()
    }
