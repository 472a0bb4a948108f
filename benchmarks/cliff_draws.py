"""What the search for cliffs draws at random: shapes, types, layouts and values."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

# A type is listed once for each chance of drawing it.
WIDE_FLOATS = ("float32",) * 5 + ("float64",)
FLOATS = (*WIDE_FLOATS, "float32", "float16", "bfloat16")
NUMBERS = (*FLOATS, "int64", "int32", "uint8")


class Draw(random.Random):
    """The choices of one case, which all follow from its seed."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.values = np.random.default_rng(seed)

    def chance(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def size(self, low: int, high: int) -> int:
        """Uniform in its logarithm. Half of the sizes are round, as in networks."""
        size = math.exp(self.uniform(math.log(low), math.log(max(low, high) + 1)))
        if self.chance() and size >= 8:
            step = 2 ** (int(math.log2(size)) - 1)
            size = round(size / step) * step
        return max(low, min(int(size), high))

    def shape(self, ranks: Sequence[int] = (1, 2, 2, 3, 3, 4), most: int = 2**21) -> Shape:
        """From a thousand to `most` elements, shared unevenly among the axes."""
        left, sizes = self.size(1000, most), []
        for _ in range(self.choice(ranks) - 1):
            sizes.append(self.size(1, int(left**0.7)))
            left //= sizes[-1]
        sizes.append(left)
        self.shuffle(sizes)
        return tuple(sizes)

    def axis(self, shape: Shape) -> int:
        return self.randrange(len(shape))

    def axes(self, shape: Shape) -> Shape:
        count = 1 if self.chance(0.6) else self.randint(1, len(shape))
        return tuple(sorted(self.sample(range(len(shape)), count)))

    def broadcast(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`, and half of the time is that."""
        return shape if self.chance() else tuple(n if self.chance() else 1 for n in shape)

    def images(self, channels: int, rank: int, most: int = 2**20) -> Shape:
        """[batch, channels, ...], with `rank` spatial axes of at least 8."""
        batch = self.choice((1, 1, 2, 4, 8, 16))
        longest = int((most / batch / channels) ** (1 / rank))
        side = self.size(8, min(longest, 2**15))
        return batch, channels, *(side + self.choice((0, 0, 0, 1, 5)) for _ in range(rank))

    def channels(self) -> int:
        return self.choice((1, 3, self.size(2, 16), self.size(16, 256), self.size(16, 256)))

    def array(self, shape: Shape, dtype: str = "float32", positive: bool = False) -> Array:
        """NumPy has no bfloat16, so those values come as float32."""
        if dtype == "bool":
            return np.asarray(self.values.random(shape) < self.choice((0.05, 0.5, 0.5, 0.95)))
        if "int" in dtype:
            return self.values.integers(int(positive), 100, shape).astype(dtype)
        values = (
            self.values.uniform(0.1, 0.9, shape) if positive else self.values.normal(0, 1, shape)
        )
        return np.asarray(values).astype(dtype.replace("bfloat16", "float32"))

    def tensor(self, shape: Shape, dtype: str, positive: bool = False) -> "Operand":
        """Values in a layout: row-major, with its axes in another order, or cut from wider rows."""
        order, margin = list(range(len(shape))), 0
        if self.chance(0.2):
            self.shuffle(order)
        elif shape and self.chance(0.1):
            margin = self.size(1, shape[-1])
        return Operand(self.array(shape, dtype, positive), dtype, tuple(order), margin)

    def feature_map(self, shape: Shape, dtype: str) -> "Operand":
        """Channels-first or channels-last."""
        order = (0, *range(2, len(shape)), 1) if self.chance(0.3) else ()
        return Operand(self.array(shape, dtype), dtype, order)

    def weights(self, shape: Shape, dtype: str) -> "Operand":
        return Operand(self.array(shape, dtype), dtype)

    def indices(self, limit: int, shape: Shape) -> "Operand":
        return Operand(self.values.integers(0, limit, shape), "int64")


@dataclass
class Operand:
    """An input of an eager call."""

    values: Array
    dtype: str
    order: Shape = ()  # of the axes in memory, the outermost first
    margin: int = 0  # unused elements after each row

    def is_permuted(self) -> bool:
        return list(self.order) != sorted(self.order)

    def to(self, library: Any) -> Any:
        stored = self.values.transpose(self.order) if self.is_permuted() else self.values
        if self.margin:
            stored = np.pad(stored, [(0, 0)] * (stored.ndim - 1) + [(0, self.margin)])
        tensor = library.tensor(stored.copy()).to(getattr(library, self.dtype))
        if self.is_permuted():
            return tensor.permute(*np.argsort(self.order).tolist())
        return tensor[..., : -self.margin] if self.margin else tensor

    def __repr__(self) -> str:
        order = f" in order {''.join(map(str, self.order))}" if self.is_permuted() else ""
        margin = f" of rows {self.margin} wider" if self.margin else ""
        return f"{self.dtype}{list(self.values.shape)}{order}{margin}"


@dataclass
class Race:
    """One computation on both sides. Each call returns a list of arrays or tensors."""

    description: str
    ours: Callable[[], Sequence[Any]]
    theirs: Callable[[], Sequence[Any]]
    tolerance: float  # relative to the largest result; infinite if the results are random


# Draws a case of the operator that is named.
Generator = Callable[[Draw, str], Race]


class Catalog(dict[str, tuple[str, Generator]]):
    """The family and the generator of each operator."""

    def add(self, family: str, names: str) -> Callable[[Generator], Generator]:
        """A decorator. The names are separated by spaces."""

        def register(generator: Generator) -> Generator:
            self.update(dict.fromkeys(names.split(), (family, generator)))
            return generator

        return register
