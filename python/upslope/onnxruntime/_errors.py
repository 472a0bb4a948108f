"""ONNX Runtime's exception classes, and which of them stands for each of Upslope's errors."""

import re
from collections.abc import Iterable

from upslope._core import Error


class Fail(Error):
    """A run failed or was stopped, or a model cannot be loaded for a reason with no other class."""


class InvalidArgument(Error):
    """An input or output has a wrong name, type or shape."""


class NoSuchFile(Error):
    """The model's file does not exist."""


class InvalidProtobuf(Error):
    """The file is not a model, or is damaged."""


class InvalidGraph(Error):
    """The model uses an operator that Upslope does not know."""


class NotImplemented(Error):
    """The model or the program needs a type or a feature that Upslope lacks."""


class NoModel(Error):
    """Never raised. It exists for programs that catch it."""


class EngineError(Error):
    """Never raised. It exists for programs that catch it."""


class RuntimeException(Error):
    """Never raised. It exists for programs that catch it."""


class ModelLoaded(Error):
    """Never raised. It exists for programs that catch it."""


class EPFail(Error):
    """The model cannot be opened on the GPU, and falling back to the CPU is turned off."""


class ModelLoadCanceled(Error):
    """Never raised. It exists for programs that catch it."""


class ModelRequiresCompilation(Error):
    """Never raised. It exists for programs that catch it."""


class NotFound(Error):
    """Never raised. It exists for programs that catch it."""


class DeviceReset(Error):
    """Never raised. It exists for programs that catch it."""


class InvalidValue(Error, ValueError):
    """Raised where ONNX Runtime raises ValueError, as for a missing input."""


class MissingEntry(Error, KeyError):
    """No config entry has this key."""

    __str__ = Error.__str__  # KeyError would put the message in quotes


class MissingAttribute(NotImplemented, AttributeError):
    """A part of ONNX Runtime that Upslope lacks. `hasattr` is False for it."""


def unknown_name(role: str, name: str, known: Iterable[str]) -> InvalidArgument:
    names = ", ".join(map(repr, known))
    return InvalidArgument(f"the model has no {role} {name!r}; its {role}s are: {names}")


# The first pattern that an error's message holds decides its class.
_LOAD_ERRORS = (
    (r": external data ", Fail),
    (r": no such file$", NoSuchFile),
    (r"the file is empty$", InvalidArgument),
    (r"not an ONNX model|truncated or damaged|a folder, not a file", InvalidProtobuf),
    (r"uses unsupported operators", InvalidGraph),
    (r"is not an input, a weight or any node's output", InvalidArgument),
    (r"not supported", NotImplemented),
)
_RUN_ERRORS = (
    (r"^input '.* is missing$", InvalidValue),
    (r"^(input '|output '|the buffer for |the model has no (in|out)put)", InvalidArgument),
)


def _classify(error: Error, patterns: tuple[tuple[str, type[Error]], ...]) -> Error:
    if type(error) is not Error:
        return error  # it has a class already, as one that is also a MemoryError does
    message = str(error)
    return next((kind for text, kind in patterns if re.search(text, message)), Fail)(message)


def load_error(error: Error) -> Error:
    """An error from opening a model, in the class that ONNX Runtime would raise."""
    return _classify(error, _LOAD_ERRORS)


def run_error(error: Error) -> Error:
    """An error from running a model, in the class that ONNX Runtime would raise."""
    return _classify(error, _RUN_ERRORS)
