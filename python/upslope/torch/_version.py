"""The release of PyTorch whose interface this package follows."""

import operator
import re
from collections.abc import Callable
from typing import Any

VERSION = "2.16.0"


def _numbers(version: Any) -> tuple[int, ...] | None:
    """The numbers of "2.1", of (2, 1) or of packaging's Version, without zeros at the end."""
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    found = re.match(r"(\d+(\.\d+)*?)(\.0+)*(?!\.?\d)", text)
    return tuple(map(int, found[1].split("."))) if found else None


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[str, Any], Any]:
    def method(self: str, other: Any) -> Any:
        numbers = _numbers(other)
        return compare(_numbers(self), numbers) if numbers else compare(str(self), other)

    return method


class TorchVersion(str):
    """A string that compares as a version does, with "2.9" or (2, 9)."""

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
