"""The adaptive softmax (Grave et al., 2017)."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import upslope as up
from upslope import nn
from upslope._core import Error, Tensor

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _Scored(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(nn.Module):
    """A softmax over many classes, the commonest first, which `cutoffs` cuts into clusters.

    The head scores the first cluster's classes, and each other cluster as a whole. Each of those
    has a tail of its own, `div_value` times narrower than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        **device_and_dtype: Any,
    ) -> None:
        super().__init__()
        self.in_features, self.n_classes, self.cutoffs = (
            in_features,
            n_classes,
            [*cutoffs, n_classes],
        )
        if not cutoffs or any(a >= b for a, b in itertools.pairwise([0, *self.cutoffs])):
            raise Error(f"the cutoffs must rise from above 0 to below {n_classes}, not {cutoffs}")
        self.head = nn.Linear(in_features, cutoffs[0] + len(cutoffs), head_bias, **device_and_dtype)
        self.tail = nn.ModuleList()
        for index, (start, end) in enumerate(itertools.pairwise(self.cutoffs), 1):
            sizes = itertools.pairwise(
                [in_features, int(in_features // div_value**index), end - start]
            )
            self.tail.append(
                nn.Sequential(*(nn.Linear(a, b, False, **device_and_dtype) for a, b in sizes))
            )

    def forward(self, input_: Tensor, target_: Tensor) -> _Scored:
        """Each target's log-probability, and minus their mean. A tail gets only its own rows."""
        rows, targets = input_.reshape(-1, self.in_features), target_.reshape(-1)
        if len(rows) != len(targets) or ((targets < 0) | (targets >= self.n_classes)).any():
            raise Error(f"each row needs one target, from 0 to {self.n_classes - 1}")
        output, in_head = rows.new_zeros(len(rows)), targets.clone()
        for index, (start, end) in enumerate(itertools.pairwise(self.cutoffs)):
            if len(places := ((targets >= start) & (targets < end)).nonzero()[:, 0]):
                scores = self.tail[index](rows[places]).log_softmax(1)
                output[places] = scores.gather(1, targets[places, None] - start)[:, 0]
                in_head[places] = self.cutoffs[0] + index
        output = output + self.head(rows).log_softmax(1).gather(1, in_head[:, None])[:, 0]
        return _Scored(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes."""
        first, *clusters = (
            self.head(input).log_softmax(-1).split([self.cutoffs[0]] + [1] * len(self.tail), -1)
        )
        pairs = zip(clusters, self.tail, strict=True)
        return up.cat([first, *(share + tail(input).log_softmax(-1) for share, tail in pairs)], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The most likely class of each row."""
        return self.log_prob(input).argmax(-1)
