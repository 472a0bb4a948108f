"""The arguments that many of PyTorch's operators take, and that Upslope's own leave out.

An operator comes here only after it has refused a call, so other calls cost nothing more.
"""

import functools
import warnings
from typing import Any

from upslope import _mismatch
from upslope._core import DType, Error, Tensor
from upslope._devices import device
from upslope._operators import empty
from upslope.torch._extend import F
from upslope.torch._formats import in_memory_format, preserve_format, strided
from upslope.torch._types import can_cast, convert_by_type_name

# These only tune how PyTorch copies.
_TUNING = {"non_blocking", "pin_memory"}


def legacy_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction that a loss's older arguments stand for, if either was given."""
    if size_average is None and reduce is None:
        return reduction
    reduces, averages = (each is None or each for each in (reduce, size_average))
    reduction = "none" if not reduces else "mean" if averages else "sum"
    warnings.warn(f"size_average and reduce are deprecated; pass {reduction=}", stacklevel=3)
    return reduction


def _write_out(name: str, result: Any, out: Any) -> Any:
    if not isinstance(out, Tensor):
        parts = [_write_out(name, *pair) for pair in zip(result, out, strict=True)]
        return getattr(result, "_make", tuple)(parts)
    if not can_cast(result.dtype, out.dtype):
        raise Error(
            f"{name}: its result is {result.dtype}, which an out of {out.dtype} cannot hold"
        )
    if out.shape != result.shape:
        out.data = empty(result.shape, dtype=out.dtype, device=out.device)
    return out.copy_(result)


def takes_out(function: F) -> F:
    """Gives a function that is written in Python the keyword `out`."""

    @functools.wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return result if out is None else _write_out(function.__name__, result, out)

    return call  # type: ignore[return-value]


def _convert(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The forms of `to`, `cuda`, `type` and `copy_` that have a GPU's number or `non_blocking`."""
    name, (input, *rest) = operator.__name__, args
    flags = [each for each in rest if isinstance(each, bool)]
    rest = [each for each in rest if not isinstance(each, bool)]
    if name == "type":
        return convert_by_type_name(input, *rest, **kwargs)
    if name == "cuda":
        target = rest[0] if rest else kwargs.get("device")
        return input.to(device("cuda" if target is None else target))
    if name == "to" and (flags or any(isinstance(each, int) for each in rest)):
        rest = [device(each) if isinstance(each, int) else each for each in rest]
        return operator(input, *rest, **({"copy": flags[1]} if flags[1:] else {}), **kwargs)
    return operator(input, *rest, **kwargs) if flags else NotImplemented


def parse_to(*args: Any, non_blocking: bool = False, **kwargs: Any) -> tuple[Any, Any, bool, Any]:
    """The device, type, `non_blocking` and memory format that these arguments of `to` name."""
    place = dtype = None
    for value in (*args, *map(kwargs.get, ("device", "dtype", "tensor"))):
        if isinstance(value, Tensor):
            place, dtype = value.device, value.dtype
        elif isinstance(value, DType):
            dtype = value
        elif isinstance(value, bool):
            non_blocking = value
        elif value is not None:
            place = device(value)
    return place, dtype, non_blocking, kwargs.get("memory_format")


def _keeps(kind: type, operator: Any) -> bool:
    return any(member is operator for base in kind.__mro__ for member in vars(base).values())


def _adapt(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name, before = operator.__name__, dict(kwargs)
    if (out := kwargs.pop("out", None)) is not None:
        return _write_out(name, operator(*args, **kwargs), out)
    if (memory_format := kwargs.pop("memory_format", None)) not in (None, preserve_format):
        # `contiguous` would first copy into row-major order.
        result = args[0] if name == "contiguous" else operator(*args, **kwargs)
        return in_memory_format(result, memory_format, is_exact=name != "to")
    if kwargs.pop("layout", None) not in (None, strided):
        raise Error(f"{name}: Upslope has no sparse tensors, so the layout must be torch.strided")
    if kwargs.keys() & {"size_average", "reduce"} and name.endswith(
        ("loss", "entropy", "logits", "div")
    ):
        legacy = kwargs.pop("size_average", None), kwargs.pop("reduce", None)
        kwargs["reduction"] = legacy_reduction(*legacy, kwargs.get("reduction", "mean"))
    if isinstance(kwargs.get("device"), int):
        kwargs["device"] = device(kwargs["device"])
    if name == "arange" and "end" in kwargs and not args:
        kwargs.setdefault("start", 0)
    kwargs = {key: value for key, value in kwargs.items() if key not in _TUNING}
    if kwargs.keys() != before.keys() or kwargs.get("device") is not before.get("device"):
        return operator(*args, **kwargs)
    if name.rstrip("_") in ("add", "sub") and len(args) == 3:  # the older x.add_(alpha, y)
        return operator(args[0], args[2], alpha=args[1], **kwargs)
    if name == "batch_norm" and len(args) == 9:  # torch's own, whose last argument is for cuDNN
        return operator(args[0], *args[3:5], *args[1:3], *args[5:8])
    if name in ("group_norm", "layer_norm") and len(args) == 6:
        return operator(*args[:5])
    # PyTorch's functions do not become methods of a class that keeps one as an attribute.
    if args and not isinstance(args[0], Tensor) and _keeps(type(args[0]), operator):
        return operator(*args[1:], **kwargs)
    if name in ("to", "cuda", "type", "copy_") and args:
        return _convert(operator, args, kwargs)
    return NotImplemented


_mismatch.adapters.append(_adapt)
