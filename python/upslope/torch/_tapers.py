"""The window functions of signal processing."""

import math
from collections.abc import Callable
from typing import Any

import upslope as up
from upslope import Tensor

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window"]


def _window(
    shape: Callable[[Tensor], Tensor], length: int, periodic: bool, options: dict[str, Any]
) -> Tensor:
    """Samples `shape` from -1 to 1. A periodic window is one longer by 1, without its end."""
    window = up.ones(length, **options)
    if not window.dtype.is_floating_point:
        raise up.Error(f"a window's dtype must be floating, not {window.dtype}")
    if length > 1:
        places = up.linspace(-1, 1, length + periodic, dtype=up.float64, device="cpu")[:length]
        window.detach().copy_(shape(places))
    return window


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle."""
    return _window(lambda x: 1 - x.abs(), window_length, periodic, options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """One period of a cosine of amplitude `beta`, raised by `alpha`."""
    return _window(lambda x: alpha + beta * (math.pi * x).cos(), window_length, periodic, options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """One period of a cosine, from 0 up to 1 and back."""
    return hamming_window(window_length, periodic, 0.5, 0.5, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised sum of two cosines, with lower side lobes than `hann_window`."""

    def shape(x: Tensor) -> Tensor:
        return 0.42 + 0.5 * (math.pi * x).cos() + 0.08 * (2 * math.pi * x).cos()

    return _window(shape, window_length, periodic, options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Tensor:
    """`i0(beta * sqrt(1 - x * x)) / i0(beta)` for x from -1 to 1. A larger `beta` narrows it."""

    def shape(x: Tensor) -> Tensor:
        return (beta * (1 - x * x).sqrt()).i0() / up.full_like(x, beta).i0()

    return _window(shape, window_length, periodic, options)
