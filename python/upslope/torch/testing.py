"""`torch.testing`: comparing tensors in tests, and making inputs for them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import upslope as up
from upslope._core import DType, Tensor

__all__ = ["assert_allclose", "assert_close", "make_tensor"]

# The relative and absolute tolerances. Other types must be equal.
_TOLERANCES = {
    up.float16: (1e-3, 1e-5),
    up.bfloat16: (1.6e-2, 1e-5),
    up.float32: (1.3e-6, 1e-5),
    up.float64: (1e-7, 1e-7),
}


def _pairs(actual: Any, expected: Any, path: str = "") -> Iterator[tuple[Any, Any, str]]:
    """The values that lie in the same places of two nests, and a description of each place."""
    keys: list[list[Any]]
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        keys = [sorted(each, key=repr) for each in (actual, expected)]
    elif all(isinstance(x, Sequence) and not isinstance(x, str) for x in (actual, expected)):
        keys = [list(range(len(each))) for each in (actual, expected)]
    else:
        yield actual, expected, path
        return
    if keys[0] != keys[1]:
        raise AssertionError(f"the keys or indices{path} differ: {keys[0]} and {keys[1]}")
    for key in keys[0]:
        yield from _pairs(actual[key], expected[key], f"{path or ' at '}[{key!r}]")


def _as_tensor(value: Any) -> Tensor:
    if not isinstance(value, Tensor | np.ndarray | np.generic | int | float):
        raise TypeError(f"assert_close cannot compare a {type(value).__name__}")
    return value.detach() if isinstance(value, Tensor) else up.tensor(np.array(value))


def _difference(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> str | None:
    actual, expected = (x.cpu().numpy().ravel() for x in (a, b))
    wrong = actual != expected  # exactly, since float64 cannot hold every integer
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    if rtol or atol or equal_nan:
        wrong &= ~np.isclose(actual, expected, rtol, atol, equal_nan)
    if not wrong.any():
        return None
    places = np.flatnonzero(wrong)
    with np.errstate(invalid="ignore"):
        worst = places[np.argmax(np.abs(actual[places] - expected[places]))]
    index = tuple(int(i) for i in np.unravel_index(worst, a.shape))
    return (
        f"{len(places)} of {wrong.size} elements are not close ({rtol=}, {atol=}); the furthest, "
        f"at {index}, is {actual[worst]:.9g} rather than {expected[worst]:.9g}"
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises `AssertionError` unless `abs(actual - expected) <= atol + rtol * abs(expected)`.

    Both are tensors, arrays or numbers, or equal nests of sequences and mappings of them. By
    default the tolerances follow from the type. `msg` replaces the message, or is a function of it.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close takes both rtol and atol, or neither")
    for first, second, path in _pairs(actual, expected):
        if first is None and second is None:
            continue
        if not allow_subclasses and type(first) is not type(second):
            raise TypeError(f"the classes{path} differ: {type(first)} and {type(second)}")
        a, b = _as_tensor(first), _as_tensor(second)
        traits = {
            "shapes": (True, a.shape, b.shape),
            "devices": (check_device, a.device, b.device),
            "types": (check_dtype and not isinstance(first, int | float), a.dtype, b.dtype),
            "strides": (check_stride, a.stride(), b.stride()),
        }
        problems = [
            f"the {name} differ: {x} and {y}"
            for name, (is_checked, x, y) in traits.items()
            if is_checked and x != y
        ]
        loosest = max(_TOLERANCES.get(x.dtype, (0, 0)) for x in (a, b))
        tolerances = loosest if rtol is None or atol is None else (rtol, atol)
        if problem := problems[0] if problems else _difference(a, b, *tolerances, equal_nan):
            problem += path and f",{path}"
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    """The older form of `assert_close`. It is looser, and gives `expected` `actual`'s type."""
    actual = up.as_tensor(actual)
    if rtol is None and atol is None:
        older = {up.float16: (1e-3, 1e-3), up.float32: (1e-4, 1e-5), up.float64: (1e-5, 1e-8)}
        rtol, atol = older.get(actual.dtype, (0, 0))
    expected = up.as_tensor(expected, dtype=actual.dtype)
    assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, msg=msg)


def make_tensor(
    *shape: Any,
    dtype: DType,
    device: Any,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
) -> Tensor:
    """A tensor of uniform random numbers from `low` to below `high`, by default from -9 to 9.

    `noncontiguous` leaves a gap after each element. `exclude_zero` replaces zeros with the smallest
    positive normal number.
    """
    sizes = tuple(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
    low, high = -9 if low is None else low, 9 + (dtype not in _TOLERANCES) if high is None else high
    if not low < high:
        raise ValueError(f"make_tensor: low must be below high, but they are {low} and {high}")
    if dtype in _TOLERANCES:
        limits = up.finfo(dtype)
        share, smallest = up.rand(sizes, dtype=up.float64), limits.tiny
        values = max(low, limits.min) * (1 - share) + min(high, limits.max) * share
    else:
        least, most = (0, 1) if dtype == up.bool else (up.iinfo(dtype).min, up.iinfo(dtype).max)
        bounds = int(np.ceil(max(low, least))), int(np.ceil(min(high, most + 1)))
        values, smallest = up.randint(*bounds, sizes), 1
    result = values.to(device, dtype)
    if exclude_zero:
        result.masked_fill_(result == 0, smallest)
    if noncontiguous and result.numel() > 1:
        result = up.stack([result, result], -1)[..., 0]
    return result.requires_grad_(requires_grad)
