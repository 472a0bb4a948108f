"""The ranges of the element types."""

import math

from upslope import _core
from upslope._core import DType

__all__ = ["finfo", "iinfo"]

_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}


class _Limits:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class finfo(_Limits):
    """The limits of a floating type, or of the default one.

    It has `bits`, `eps`, `max`, `min`, `resolution`, `dtype`, and `tiny` or `smallest_normal`.
    """

    def __init__(self, type: DType | None = None) -> None:
        dtype = _core.get_default_dtype() if type is None else type
        if getattr(dtype, "name", None) not in _FRACTION_BITS:
            raise TypeError(f"finfo needs a floating type, not {dtype}; use iinfo for integers")
        self.bits, fraction = 8 * dtype.itemsize, _FRACTION_BITS[dtype.name]
        max_exponent = 2 ** (self.bits - fraction - 2) - 1
        self.eps = math.ldexp(1, -fraction)
        self.max = math.ldexp(2 - self.eps, max_exponent)
        self.min = -self.max
        self.tiny = self.smallest_normal = math.ldexp(1, 1 - max_exponent)
        self.resolution = float(f"1e-{int(fraction * math.log10(2))}")
        self.dtype = dtype.name


class iinfo(_Limits):
    """The limits of an integer type: `bits`, `max`, `min` and `dtype`."""

    def __init__(self, type: DType) -> None:
        if "int" not in getattr(type, "name", ""):
            raise TypeError(f"iinfo needs an integer type, not {type}; use finfo for floats")
        self.bits = 8 * type.itemsize
        self.min: int = 0 if type.name.startswith("u") else -(2 ** (self.bits - 1))
        self.max: int = self.min + 2**self.bits - 1
        self.dtype = type.name
