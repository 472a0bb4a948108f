"""Weight norm and spectral norm in their older form: a hook sets the weight before each call."""

from typing import Any, TypeVar

from upslope._core import Error, Tensor
from upslope.nn._module import Module, Parameter
from upslope.nn.utils.parametrizations import _PowerMethod, _WeightNorm

M = TypeVar("M", bound=Module)


class WeightNorm:
    """The hook of `weight_norm`."""

    suffixes = ("g", "v")

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.norm = name, _WeightNorm(dim)

    def compute_weight(self, module: Module) -> Tensor:
        """The weight, from the module's present length and direction."""
        return self.norm.forward(*(getattr(module, f"{self.name}_{s}") for s in self.suffixes))

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))


class SpectralNorm:
    """The hook of `spectral_norm`."""

    suffixes = ("orig", "u", "v")

    def __init__(self, name: str, method: _PowerMethod) -> None:
        self.name, self.method = name, method

    def compute_weight(self, module: Module, do_power_iteration: bool = False) -> Tensor:
        """The normalised weight, perhaps after improving the module's singular vectors."""
        weight, u, v = (getattr(module, f"{self.name}_{s}") for s in self.suffixes)
        if do_power_iteration:
            self.method.iterate(self.method.matrix(weight).T, v, u, self.method.n_power_iterations)
        return self.method.divide(weight, u, v)

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))


def _parameter_of(module: Module, name: str) -> Parameter:
    if not isinstance(weight := module._parameters.get(name), Parameter):
        raise Error(f"{type(module).__name__} has no parameter '{name}', or it is normed already")
    return weight


def _remove(module: M, name: str, kind: type[WeightNorm] | type[SpectralNorm]) -> M:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, kind) and hook.name == name:
            weight = hook.compute_weight(module)
            for suffix in hook.suffixes:
                delattr(module, f"{name}_{suffix}")
            module.register_parameter(name, Parameter(weight))
            del module._forward_pre_hooks[key]
            return module
    # A ValueError too, since code that removes every norm of a model catches that.
    raise _NoSuchNorm(f"'{name}' of {type(module).__name__} has no {kind.__name__}")


class _NoSuchNorm(Error, ValueError):
    pass


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """`parametrizations.weight_norm`, with the parameters `weight_g` and `weight_v`.

    `weight` is a plain attribute, which each call of the module sets. So `jit` cannot trace it.
    """
    weight, hook = _parameter_of(module, name), WeightNorm(name, dim)
    parts = hook.norm.right_inverse(weight.detach())
    delattr(module, name)
    for suffix, part in zip(hook.suffixes, parts, strict=True):
        module.register_parameter(f"{name}_{suffix}", Parameter(part))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undoes `weight_norm`, and returns the module. The weight keeps its present value."""
    return _remove(module, name, WeightNorm)


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """`parametrizations.spectral_norm`, with `weight_orig` and buffers `weight_u` and `weight_v`.

    `weight` is a plain attribute, which each call of the module sets. So `jit` cannot trace it.
    """
    weight, method = _parameter_of(module, name), _PowerMethod(module, n_power_iterations, eps, dim)
    u, v = method.draw(weight)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    setattr(module, name, weight.detach())  # so that an initialiser still reaches it
    module.register_forward_pre_hook(SpectralNorm(name, method))
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Undoes `spectral_norm`, and returns the module. The weight keeps its normalised value."""
    return _remove(module, name, SpectralNorm)
