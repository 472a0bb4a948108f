"""`torch.nn.utils.prune`: keeps some of a module's weights at zero.

A pruned `weight` becomes the parameter `weight_orig` and the buffer `weight_mask`. A hook sets
`weight` to their product before each call. An `amount` is a count, or as a float a share, of the
elements or slices that are still kept.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import upslope as up
from upslope._core import Error, Tensor
from upslope.nn import Module
from upslope.nn.utils import parameters_to_vector

__all__ = [
    "BasePruningMethod",
    "L1Unstructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]


class _Masking:
    def __init__(self, name: str) -> None:
        self._tensor_name = name

    def __call__(self, module: Module, args: Any) -> None:
        name = self._tensor_name
        setattr(module, name, getattr(module, f"{name}_orig") * getattr(module, f"{name}_mask"))


def _hook_of(module: Module, name: str) -> Any:
    """Its key, or None."""
    hooks = module._forward_pre_hooks.items()
    return next((k for k, h in hooks if isinstance(h, _Masking) and h._tensor_name == name), None)


def _mask_of(module: Module, name: str) -> Any:
    return getattr(module, f"{name}_mask", up.ones_like(getattr(module, name)))


def _scores_of(module: Module, name: str, given: Tensor | None) -> Any:
    weight = getattr(module, name)
    if given is not None and given.shape != weight.shape:
        raise Error(f"the importance_scores are {given.shape}, but {name} is {weight.shape}")
    return (weight if given is None else given).detach()


def _without_lowest(scores: Tensor, amount: float) -> Tensor:
    """A mask for a vector."""
    count = amount if isinstance(amount, int) else round(amount * len(scores))
    if not 0 <= count <= len(scores):
        raise Error(f"cannot prune the amount {amount} of {len(scores)}")
    return up.ones_like(scores).index_fill(0, scores.topk(count, largest=False)[1], 0)


class BasePruningMethod:
    """A subclass defines `compute_mask(t, default_mask)`, for the elements that are still kept."""

    PRUNING_TYPE = "unstructured"
    compute_mask: Any

    def _narrowed(self, scores: Tensor, mask: Tensor) -> Tensor:
        if self.PRUNING_TYPE != "unstructured":
            raise Error("only an 'unstructured' method can be applied; use custom_from_mask")
        is_kept = mask != 0
        if is_kept.all():  # a method may then rely on the shape
            return up.as_tensor(self.compute_mask(scores, mask.clone()))
        return mask.masked_scatter(is_kept, self.compute_mask(scores[is_kept], mask[is_kept]))

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any
    ) -> Any:
        """Prunes a module's parameter with an instance made of the other arguments."""
        method, scores = cls(*args, **kwargs), _scores_of(module, name, importance_scores)
        custom_from_mask(module, name, method._narrowed(scores, _mask_of(module, name)))
        return method


class L1Unstructured(BasePruningMethod):
    """Prunes the elements nearest to zero."""

    def __init__(self, amount: float) -> None:
        self.amount = amount

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """The mask, less the lowest elements of `t`."""
        return default_mask * _without_lowest(t.abs().flatten(), self.amount).view(t.shape)


class RandomUnstructured(L1Unstructured):
    """Prunes random elements."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return super().compute_mask(up.rand_like(t), default_mask)


def custom_from_mask(module: Module, name: str, mask: Tensor) -> Module:
    """Also prunes the elements at which `mask` is 0."""
    mask = _mask_of(module, name) * mask.to(getattr(module, name))
    if _hook_of(module, name) is None:
        module.register_parameter(f"{name}_orig", getattr(module, name))
        delattr(module, name)
        module.register_forward_pre_hook(_Masking(name))
    module.register_buffer(f"{name}_mask", mask)
    _Masking(name)(module, ())
    return module


def identity(module: Module, name: str) -> Module:
    """Adds the mask, but prunes nothing."""
    return custom_from_mask(module, name, up.ones(()))


def l1_unstructured(
    module: Module, name: str, amount: float, importance_scores: Any = None
) -> Module:
    """Prunes the elements that are, or whose scores are, nearest to zero."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_unstructured(module: Module, name: str, amount: float) -> Module:
    """Prunes random elements."""
    RandomUnstructured.apply(module, name, amount)
    return module


def ln_structured(
    module: Module, name: str, amount: float, n: float, dim: int, importance_scores: Any = None
) -> Module:
    """Prunes the slices along `dim` that have the lowest `n`-norms."""
    scores, mask = _scores_of(module, name, importance_scores), _mask_of(module, name)
    norms = scores.movedim(dim, 0).flatten(1).norm(n, 1)
    is_kept = (mask.movedim(dim, 0).flatten(1) != 0).any(1)
    slices = up.zeros_like(norms).masked_scatter(is_kept, _without_lowest(norms[is_kept], amount))
    return custom_from_mask(module, name, slices.view(-1, *[1] * (mask.ndim - 1)).movedim(0, dim))


def random_structured(module: Module, name: str, amount: float, dim: int) -> Module:
    """Prunes random slices along `dim`."""
    return ln_structured(module, name, amount, 1, dim, up.rand_like(getattr(module, name)))


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[Any, Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prunes several parameters as if they were one vector."""
    places, given = list(parameters), importance_scores or {}
    scores = [_scores_of(module, name, given.get((module, name))) for module, name in places]
    masks = [_mask_of(module, name) for module, name in places]
    whole = pruning_method(**kwargs)._narrowed(*map(parameters_to_vector, (scores, masks)))
    for (module, name), like, part in zip(
        places, masks, whole.split([*map(up.numel, masks)]), strict=True
    ):
        custom_from_mask(module, name, part.view(like.shape))


def remove(module: Module, name: str) -> Module:
    """Makes the pruned weight an ordinary parameter again. Its zeros stay."""
    if (key := _hook_of(module, name)) is None:
        raise ValueError(f"'{name}' of {type(module).__name__} is not pruned")
    del module._forward_pre_hooks[key]
    weight = getattr(module, f"{name}_orig")
    weight.data = weight.detach() * _mask_of(module, name)
    for suffix in ("", "_orig", "_mask"):
        delattr(module, name + suffix)
    module.register_parameter(name, weight)
    return module


def is_pruned(module: Module) -> bool:
    """Whether it, or a module in it, has a pruned parameter."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, _Masking) for hook in hooks)
