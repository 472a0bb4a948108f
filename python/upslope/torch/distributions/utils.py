"""`torch.distributions.utils`."""

from upslope.distributions.utils import (
    broadcast_all,
    clamp_probs,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from upslope.distributions.utils import sum_rightmost as _sum_rightmost

__all__ = [
    "_sum_rightmost",
    "broadcast_all",
    "clamp_probs",
    "lazy_property",
    "logits_to_probs",
    "probs_to_logits",
]
