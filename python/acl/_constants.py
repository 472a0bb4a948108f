"""The named constants that tutorials use, such as `acl.ACL_SUCCESS`. Huawei's module has none."""

import functools
import re

from acl._library import PACKAGE

_ALIASES = {
    "ACL_ERROR_BAD_PARAM": "ACL_ERROR_INVALID_PARAM",
    "ACL_ERROR_DEVICE_UNAVAILABLE": "ACL_ERROR_RT_INVALID_DEVICEID",
    "ACL_ERROR_DRIVER_NOT_FOUND": "ACL_ERROR_DRV_FAILURE",
    "ACL_ERROR_NOT_INIT": "ACL_ERROR_UNINITIALIZE",
    "ACL_ERROR_NOT_INITIALIZED": "ACL_ERROR_UNINITIALIZE",
    "ACL_ERROR_OUT_MEMORY": "ACL_ERROR_RT_MEMORY_ALLOCATION",
}


@functools.cache
def constants() -> dict[str, int]:
    """Reads them from the C headers, so that each number is written in one place."""
    values = {"MDL_INPUT": 0, "MDL_OUTPUT": 1}
    for header in (PACKAGE / "include" / "acl").rglob("*.h"):
        for name, value in re.findall(r"\b(ACL_\w+) = (-?\w+)", header.read_text()):
            values[name] = int(value, 0)
            if name.startswith("ACL_MEMCPY_"):
                values[name.removeprefix("ACL_")] = values[name]
    return values | {alias: values[name] for alias, name in _ALIASES.items()}
