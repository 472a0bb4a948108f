"""Calls into libascendcl through ctypes, and converts Python's values to C's safely."""

import ctypes
import importlib.util
import operator
import os
import sys
from pathlib import Path
from typing import Any, NoReturn, SupportsIndex

# A tuple is a tutorial form: the `(handle, ret)` of create_context, passed on without unpacking.
Handle = SupportsIndex | tuple[int, int] | None
FilePath = str | bytes | os.PathLike[str]

INVALID_PARAM = 100000


def _find_package() -> Path:
    spec = importlib.util.find_spec("upslope")
    if spec is None or spec.origin is None:
        raise ImportError("acl needs the upslope package beside it; install Upslope again")
    return Path(spec.origin).parent


PACKAGE = _find_package()
_library = ctypes.CDLL(str(PACKAGE / "lib" / "libascendcl.so"))
_functions: dict[str, Any] = {}
IS_CHECKING = bool(_library.upslopeAclIsChecking())


def _caller() -> bytes:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return os.fsencode(f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}")


def call(name: str, result_type: Any, *arguments: Any) -> Any:
    """Calls the named C function, with the GIL released."""
    function = _functions.get(name)
    if function is None:
        function = _library[name]
        function.restype = result_type
        _functions[name] = function
    if not IS_CHECKING:
        return function(*arguments)
    _library.upslopeAclSetCaller(_caller())
    try:
        return function(*arguments)
    finally:
        _library.upslopeAclSetCaller(b"")


def status(name: str, *arguments: Any) -> int:
    """Calls a function that returns an `int`: a status code or an enumerator."""
    return int(call(name, ctypes.c_int, *arguments))


def number(name: str, *arguments: Any) -> int:
    """Calls a function that returns a size, an address or a handle."""
    return int(call(name, ctypes.c_size_t, *arguments))


def string(name: str, *arguments: Any) -> str:
    return (call(name, ctypes.c_char_p, *arguments) or b"").decode(errors="replace")


def call_with_output(name: str, kind: Any, *arguments: Any, position: int = 0) -> tuple[Any, int]:
    """Calls a function with one out-parameter of type `kind`, and returns `(value, ret)`."""
    result = kind()
    ret = status(name, *arguments[:position], ctypes.byref(result), *arguments[position:])
    return result.value, ret


def refuse(function: str, message: str, code: int = INVALID_PARAM) -> int:
    """Fails as the C function would: logs the message, keeps it, and returns the code."""
    return status("upslopeAclRefuse", text(function), code, text(message))


def last_error() -> str:
    return string("upslopeAclPeekError")


def fail(message: str) -> NoReturn:
    from upslope import Error  # slow to import, and seldom needed

    raise Error(message)


def report(finding: str) -> None:
    """Reports something that would fail on a board, if UPSLOPE_ACL_CHECK is set."""
    if IS_CHECKING:
        call("upslopeAclReport", None, text(finding))


def report_tutorial_form(form: str, real_form: str) -> None:
    report(f"{form} exists only in the tutorial's dialect; on a board, {real_form}")


def _clamped(value: SupportsIndex, lowest: int, highest: int) -> int:
    """Clamps to a C type's range. ctypes would wrap a large number to one that looks valid."""
    return max(lowest, min(operator.index(value), highest))


def int32(value: SupportsIndex) -> int:
    return _clamped(value, -(2**31), 2**31 - 1)


def int64(value: SupportsIndex) -> int:
    return _clamped(value, -(2**63), 2**63 - 1)


def size(value: SupportsIndex) -> ctypes.c_size_t:
    return ctypes.c_size_t(_clamped(value, -(2**63), 2**64 - 1))


def address_in(value: Handle) -> int:
    if isinstance(value, tuple) and len(value) == 2:
        report_tutorial_form("passing (handle, ret) as a handle", "unpack it first")
        value = value[0]
    return 0 if value is None else size(value).value


def handle(value: Handle) -> ctypes.c_void_p:
    return ctypes.c_void_p(address_in(value))


def text(value: FilePath) -> bytes:
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise ValueError(f"{value!r} contains a null character")
    return encoded
