"""The losses of `torch.nn` that Upslope's own `nn` lacks, or checks more strictly."""

from collections.abc import Callable
from typing import Any

from upslope import nn
from upslope._core import Tensor
from upslope.nn._losses import _Loss, _WeightedLoss
from upslope.torch.nn import _loss_functions as functions
from upslope.torch.nn._loss_functions import broadcast_pair, with_legacy_reduction

__all__ = [
    "CosineEmbeddingLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
    "_Loss",
    "_WeightedLoss",
]

_kind: Any
for _kind in (
    _Loss,
    _WeightedLoss,
    nn.BCEWithLogitsLoss,
    nn.CrossEntropyLoss,
    nn.KLDivLoss,
    nn.NLLLoss,
    nn.SmoothL1Loss,
):
    _kind.__init__ = with_legacy_reduction(_kind.__init__)


class _Broadcasting(_Loss):
    def forward(self, input: Tensor, target: Tensor) -> Any:
        return super().forward(*broadcast_pair(input, target))


class HuberLoss(_Broadcasting, nn.HuberLoss):
    """`upslope.nn.HuberLoss`, but it broadcasts a target of another shape, with a warning."""


class KLDivLoss(_Broadcasting, nn.KLDivLoss):
    """`upslope.nn.KLDivLoss`, but it broadcasts a target of another shape, with a warning."""


class L1Loss(_Broadcasting, nn.L1Loss):
    """`upslope.nn.L1Loss`, but it broadcasts a target of another shape, with a warning."""


class MSELoss(_Broadcasting, nn.MSELoss):
    """`upslope.nn.MSELoss`, but it broadcasts a target of another shape, with a warning."""


class SmoothL1Loss(_Broadcasting, nn.SmoothL1Loss):
    """`upslope.nn.SmoothL1Loss`, but it broadcasts a target of another shape, with a warning."""


class MarginRankingLoss(_Loss):
    """`functional.margin_ranking_loss` as a layer."""

    @with_legacy_reduction
    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.margin = margin

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return functions.margin_ranking_loss(
            input1, input2, target, self.margin, reduction=self.reduction
        )


class HingeEmbeddingLoss(_Loss):
    """`functional.hinge_embedding_loss` as a layer."""

    @with_legacy_reduction
    def __init__(self, margin: float = 1.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.margin = margin

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functions.hinge_embedding_loss(input, target, self.margin, reduction=self.reduction)


class CosineEmbeddingLoss(_Loss):
    """`functional.cosine_embedding_loss` as a layer."""

    @with_legacy_reduction
    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.margin = margin

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return functions.cosine_embedding_loss(
            input1, input2, target, self.margin, reduction=self.reduction
        )


class SoftMarginLoss(_Loss):
    """`functional.soft_margin_loss` as a layer."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functions.soft_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(_WeightedLoss):
    """`functional.multilabel_soft_margin_loss` as a layer."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functions.multilabel_soft_margin_loss(
            input, target, self.weight, reduction=self.reduction
        )


class MultiMarginLoss(_WeightedLoss):
    """`functional.multi_margin_loss` as a layer."""

    @with_legacy_reduction
    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.p, self.margin = p, margin

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functions.multi_margin_loss(
            input, target, self.p, self.margin, self.weight, reduction=self.reduction
        )


class TripletMarginLoss(_Loss):
    """`functional.triplet_margin_loss` as a layer."""

    @with_legacy_reduction
    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        *,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        self.margin, self.p, self.eps, self.swap = margin, p, eps, swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return functions.triplet_margin_loss(
            anchor,
            positive,
            negative,
            self.margin,
            self.p,
            self.eps,
            self.swap,
            reduction=self.reduction,
        )


class TripletMarginWithDistanceLoss(_Loss):
    """`functional.triplet_margin_with_distance_loss` as a layer."""

    def __init__(
        self,
        *,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        self.distance_function, self.margin, self.swap = distance_function, margin, swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return functions.triplet_margin_with_distance_loss(
            anchor,
            positive,
            negative,
            distance_function=self.distance_function,
            margin=self.margin,
            swap=self.swap,
            reduction=self.reduction,
        )


class PoissonNLLLoss(_Loss):
    """`functional.poisson_nll_loss` as a layer."""

    @with_legacy_reduction
    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        *,
        eps: float = 1e-8,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        self.log_input, self.full, self.eps = log_input, full, eps

    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        return functions.poisson_nll_loss(
            log_input, target, self.log_input, self.full, eps=self.eps, reduction=self.reduction
        )


class GaussianNLLLoss(_Loss):
    """`functional.gaussian_nll_loss` as a layer."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.full, self.eps = full, eps

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        return functions.gaussian_nll_loss(
            input, target, var, self.full, self.eps, reduction=self.reduction
        )
