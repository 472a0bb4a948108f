"""Refuses by name the parts of ONNX Runtime that Upslope lacks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from upslope.onnxruntime import _errors


def refusal(name: str, advice: str) -> str:
    return f"Upslope runs in place of ONNX Runtime here, and has no {name}; {advice}"


def placeholder(name: str, advice: str) -> type:
    """Stands for a class or function: it can be imported and subclassed, but not called."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise _errors.NotImplemented(refusal(name, advice))

    return type(name.rpartition(".")[2], (), {"__new__": refuse})


class RefusesByName:
    """A base for classes that lack some of ONNX Runtime's methods."""

    _refused: ClassVar[Mapping[str, str]] = {}  # what to do instead, by the method's name

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> NoReturn:
            owner = type(self).__name__
            if name in self._refused:
                raise _errors.MissingAttribute(refusal(f"{owner}.{name}", self._refused[name]))
            raise AttributeError(f"{owner!r} object has no attribute {name!r}")
