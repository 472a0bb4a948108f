"""`torch.random`, and the rarer random draws."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import upslope as up
from upslope import Error, Generator, Tensor, get_rng_state, manual_seed, set_rng_state
from upslope._core import _default_generator as default_generator
from upslope.distributions._gamma import standard_dirichlet as _sample_dirichlet
from upslope.distributions._gamma import standard_gamma as _standard_gamma
from upslope.torch._extend import extends

__all__ = [
    "Generator",
    "_sample_dirichlet",
    "_standard_gamma",
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]


def seed() -> int:
    """Restarts the random numbers from a seed that differs from run to run, and returns that."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed from which the random numbers started."""
    return default_generator.initial_seed()


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[Any] | None = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """Puts the random numbers back as they were when the block ends. All devices share them."""
    with contextlib.ExitStack() as stack:
        if enabled:
            stack.callback(set_rng_state, get_rng_state())
        yield


@extends(Generator)
class _GeneratorMembers:
    def clone_state(self: Any) -> Generator:
        """A new generator that draws the numbers that this one would."""
        return Generator(self.device).set_state(self.get_state())


def _wide_like(name: str, tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        raise Error(f"{name}: needs a floating type, not {tensor.dtype}")
    return up.empty_like(tensor, dtype=up.float64)


@extends(Tensor)
class _Draws:
    def cauchy_(
        self: Any, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
    ) -> Any:
        """Fills the tensor with Cauchy random numbers, and returns it."""
        if not sigma > 0:
            raise Error(f"cauchy_: sigma must be above 0, not {sigma}")
        angles = _wide_like("cauchy_", self).uniform_(
            -math.pi / 2, math.pi / 2, generator=generator
        )
        return self.copy_(median + sigma * angles.tan())

    def log_normal_(
        self: Any, mean: float = 1, std: float = 2, *, generator: Generator | None = None
    ) -> Any:
        """Fills the tensor with the exponentials of normal random numbers, and returns it."""
        if not std > 0:
            raise Error(f"log_normal_: std must be above 0, not {std}")
        return self.copy_(
            _wide_like("log_normal_", self).normal_(mean, std, generator=generator).exp()
        )

    def geometric_(self: Any, p: float, *, generator: Generator | None = None) -> Any:
        """Fills the tensor with counts of the trials up to the first success, and returns it."""
        if not 0 < p < 1:
            raise Error(f"geometric_: p must be between 0 and 1, not {p}")
        times = up.empty_like(self, dtype=up.float64).exponential_(
            -math.log1p(-p), generator=generator
        )
        return self.copy_(times.floor() + 1)
