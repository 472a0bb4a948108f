"""Element types that libraries name as they are imported, though no tensor here can have them."""

from typing import Any

from upslope import _limits, _mismatch, float64
from upslope._core import Error
from upslope._drop_in.placeholder import Placeholder
from upslope.torch._deferred import stand_in

__all__ = ["finfo"]

# The largest value, eps, and the smallest normal value.
_FLOAT8_LIMITS = {
    stand_in("torch", "float8_e4m3fn"): (448.0, 2**-3, 2**-6),
    stand_in("torch", "float8_e5m2"): (57344.0, 2**-2, 2**-14),
}


class finfo(_limits.finfo):
    """Upslope's `finfo`, which also knows the limits of the 8-bit floating types."""

    def __init__(self, type: Any = None) -> None:
        if type in _FLOAT8_LIMITS:
            self.max, self.eps, self.tiny = _FLOAT8_LIMITS[type]
            self.min, self.smallest_normal = -self.max, self.tiny
            self.bits, self.resolution, self.dtype = 8, 1.0, type.__name__
        else:
            super().__init__(float64 if type is float else type)


def _refuse_placeholders(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    for value in (*args, *kwargs.values()):
        if isinstance(value, Placeholder):
            raise Error(f"{operator.__name__}: Upslope lacks {value}")
    return NotImplemented


_mismatch.adapters.append(_refuse_placeholders)
