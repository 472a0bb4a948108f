"""Weight norm and spectral norm, as parametrizations: see `parametrize`."""

import functools
from typing import Any, TypeVar

from upslope._core import Error, Tensor
from upslope._modes import no_grad
from upslope.nn._module import Module
from upslope.nn.functional import normalize
from upslope.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]
M = TypeVar("M", bound=Module)
# Before training starts, so that the first estimate is of some use.
_FIRST_ITERATIONS = 15


def _norm_of_slices(v: Tensor, dim: int | None) -> Tensor:
    if dim is None or dim == -1:  # PyTorch's files have one norm for -1 too
        return v.norm()
    if not -v.ndim <= dim < v.ndim:
        raise Error(f"weight_norm: a weight of {list(v.shape)} has no axis {dim}")
    axes = [axis for axis in range(v.ndim) if axis != dim % v.ndim]
    return v.norm(2, axes, keepdim=True) if axes else v.abs()


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / _norm_of_slices(weight_v, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norm_of_slices(weight, self.dim), weight


def _rename_keys(name: str, module: Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for index, suffix in enumerate("gv"):
        if (key := f"{prefix}{name}_{suffix}") in state:
            state[f"{prefix}parametrizations.{name}.original{index}"] = state.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Trains a weight as a length and a direction, `g * v / norm(v)`, and returns the module.

    Each slice along `dim` has its own length; with None or -1 the whole weight has one. The module
    also loads states that were saved with `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_keys, name))
    return module


class _PowerMethod:
    """Estimates a weight's largest singular value, from estimates of its singular vectors."""

    def __init__(self, module: Module, iterations: int, eps: float, dim: int | None) -> None:
        if iterations < 1:
            raise Error(f"spectral_norm: n_power_iterations must be positive, not {iterations}")
        self.n_power_iterations, self.eps = iterations, eps
        self.dim = int(getattr(module, "transposed", False)) if dim is None else dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def draw(self, weight: Tensor) -> list[Tensor]:
        vectors = [weight.new_zeros(size).normal_() for size in self.matrix(weight).shape]
        return [normalize(vector, dim=0, eps=self.eps) for vector in vectors]

    def iterate(self, matrix: Tensor, left: Tensor, right: Tensor, times: int) -> None:
        with no_grad():
            for _ in range(times):
                left.copy_(normalize(matrix @ right, dim=0, eps=self.eps))
                right.copy_(normalize(left @ matrix, dim=0, eps=self.eps))

    def divide(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        # Copies, since a GAN calls its discriminator again before backward.
        return weight / (u.clone() @ (self.matrix(weight) @ v.clone()))


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, method: _PowerMethod) -> None:
        super().__init__()
        self._method = method
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), method.draw(weight), strict=True):
                self.register_buffer(name, vector)
            method.iterate(method.matrix(weight), self._u, self._v, _FIRST_ITERATIONS)

    def forward(self, weight: Tensor) -> Tensor:
        method = self._method
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=method.eps)
        if self.training:
            method.iterate(method.matrix(weight), self._u, self._v, method.n_power_iterations)
        return method.divide(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divides a weight by its largest singular value, and returns the module.

    The weight is taken as a matrix whose rows lie along `dim`, by default the output channels. In
    training mode, each read of it improves the estimate by `n_power_iterations` steps.
    """
    method = _PowerMethod(module, n_power_iterations, eps, dim)
    return register_parametrization(module, name, _SpectralNorm(getattr(module, name), method))
