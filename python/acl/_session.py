"""Initialization, in pyACL's form and in the tutorial's."""

import ctypes
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from acl._library import FilePath, call, dialect, status, string, text

# A program that gave init a dict is in the tutorial's dialect, and does not check a load's result.
load_raises = False


def _config_value(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def init(config: FilePath | Mapping[str, Any] | None = None, option: int | None = None) -> int:
    """Takes the path of a JSON file, or the tutorial's dict. `option` changes nothing."""
    global load_raises
    if option is not None:
        dialect("acl.init's option", "leave it out")
    if not isinstance(config, Mapping):
        return status("aclInit", None if config is None else text(config))
    dialect("acl.init with a dict", "give the path of a JSON file, or nothing")
    as_json = json.dumps(dict(config), default=_config_value)
    if ret := status("upslopeAclConfigure", as_json.encode()):
        return ret
    load_raises = True
    if "acl.device_id" in config:
        return status("aclrtSetDevice", int(config["acl.device_id"]))
    return 0


def finalize() -> int:
    global load_raises
    load_raises = False
    return status("aclFinalize")


def get_version() -> tuple[int, int, int, int]:
    major, minor, patch = (ctypes.c_int32() for _ in range(3))
    ret = status("aclrtGetVersion", *map(ctypes.byref, (major, minor, patch)))
    return major.value, minor.value, patch.value, ret


def get_soc_name() -> str:
    return string("aclrtGetSocName")


def get_recent_err_msg() -> str | None:
    return string("aclGetRecentErrMsg") or None


def app_log(level: int, message: str) -> None:
    frame = sys._getframe(1)
    place = text(frame.f_code.co_name), text(frame.f_code.co_filename), frame.f_lineno
    call("aclAppLog", None, level, *place, b"%s", text(message))


def warn_of_hidden_cann() -> None:
    call("upslopeAclWarnOfCann", None, os.fsencode(os.pathsep.join(map(str, sys.path))))
