"""The `_foreach_` functions, which apply an operator to each tensor of a list."""

from collections.abc import Callable, Sequence
from typing import Any

from upslope._core import Error, Tensor

_WITH_BOTH_FORMS = """abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div
    erf erfc exp expm1 floor frac lerp lgamma log log10 log1p log2 maximum minimum mul neg pow
    reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc"""
_NAMES = [name + suffix for name in _WITH_BOTH_FORMS.split() for suffix in ("", "_")]
_NAMES += ["clone", "copy_", "max", "mm", "norm", "zero_"]

__all__ = [f"_foreach_{name}" for name in _NAMES]

_METHODS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}


def _for_each(name: str) -> Callable[..., Sequence[Tensor]]:
    method = _METHODS.get(name, name)

    def apply(*args: Any, **kwargs: Any) -> Sequence[Tensor]:
        lengths = {len(each) for each in args if isinstance(each, list | tuple)}
        if len(lengths) != 1:
            raise Error(f"_foreach_{name} needs lists of one length, not of {sorted(lengths)}")
        (count,) = lengths
        if name.startswith("addc") and args[3:]:
            args, kwargs["value"] = args[:3], args[3]
        if isinstance(kwargs.get("value"), Tensor):  # it has a number for each tensor
            kwargs["value"] = kwargs["value"].tolist()
        if "ord" in kwargs:
            kwargs["p"] = kwargs.pop("ord")

        results = []
        for index in range(count):
            first, *rest = (_item(each, index) for each in args)
            options = {key: _item(each, index) for key, each in kwargs.items()}
            if (dtype := options.pop("dtype", None)) is not None:
                first = first.to(dtype)
            is_number = not isinstance(first, Tensor)  # as the base of a power may be
            results.append(
                first ** rest[0] if is_number else getattr(first, method)(*rest, **options)
            )
        return tuple(results)

    apply.__name__ = apply.__qualname__ = f"_foreach_{name}"
    apply.__doc__ = f"Calls `{name}` on each tensor of a list. Other operands may be lists too."
    return apply


def _item(operand: Any, index: int) -> Any:
    return operand[index] if isinstance(operand, list | tuple) else operand


globals().update({f"_foreach_{name}": _for_each(name) for name in _NAMES})
