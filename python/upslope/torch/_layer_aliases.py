"""The functions of `torch.nn.functional` that PyTorch also has at its top level."""

from upslope.nn.functional import cosine_similarity, prelu
from upslope.torch._extend import method
from upslope.torch.nn._functions import (
    bilinear,
    celu,
    celu_,
    channel_shuffle,
    hardshrink,
    pairwise_distance,
    pdist,
    relu_,
    rrelu,
    selu,
    selu_,
    threshold,
    threshold_,
)

__all__ = [
    "bilinear",
    "celu",
    "celu_",
    "channel_shuffle",
    "cosine_similarity",
    "hardshrink",
    "pairwise_distance",
    "pdist",
    "prelu",
    "relu_",
    "rrelu",
    "selu",
    "selu_",
    "threshold",
    "threshold_",
]

method(hardshrink)
method(prelu)
