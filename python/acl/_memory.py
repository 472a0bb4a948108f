"""Allocating, copying and filling memory."""

import ctypes
import warnings
from typing import Any, NamedTuple

from acl import _host_memory
from acl._library import (
    Handle,
    address_in,
    dialect,
    handle,
    int32,
    produce,
    refuse,
    report,
    status,
)
from acl._library import size as size_t


def malloc(size: int, policy: int = 0, *, device_id: int | None = None) -> tuple[int, int]:
    if device_id is None:
        return produce("aclrtMalloc", ctypes.c_size_t, size_t(size), int32(policy))
    dialect("acl.rt.malloc's device_id", "the second argument is a policy")
    return produce("upslopeAclMallocOn", ctypes.c_size_t, size_t(size), int32(device_id))


def malloc_cached(size: int, policy: int = 0) -> tuple[int, int]:
    return produce("aclrtMallocCached", ctypes.c_size_t, size_t(size), int32(policy))


def malloc_host(size: int) -> tuple[int, int]:
    return produce("aclrtMallocHost", ctypes.c_size_t, size_t(size))


def free(dev_ptr: Handle) -> int:
    return status("aclrtFree", handle(dev_ptr))


def free_host(host_ptr: Handle) -> int:
    return status("aclrtFreeHost", handle(host_ptr))


def mem_flush(dev_ptr: Handle, size: int) -> int:
    return status("aclrtMemFlush", handle(dev_ptr), size_t(size))


def mem_invalidate(dev_ptr: Handle, size: int) -> int:
    return status("aclrtMemInvalidate", handle(dev_ptr), size_t(size))


def get_mem_info(attr: int) -> tuple[int, int, int]:
    unused, total = ctypes.c_size_t(), ctypes.c_size_t()
    ret = status("aclrtGetMemInfo", int32(attr), ctypes.byref(unused), ctypes.byref(total))
    return unused.value, total.value, ret


class _End(NamedTuple):
    """One end of a copy."""

    address: int
    size: int | None  # where Python knows it
    view: memoryview | None  # when the object itself was given

    def is_smaller_than(self, count: int) -> bool:
        return self.size is not None and self.size < count


def _end_of(value: Any) -> _End:
    is_number = isinstance(value, int) or getattr(value, "ndim", None) == 0
    if is_number or value is None or isinstance(value, tuple):
        address = address_in(value)
        return _End(address, _host_memory.size_at(address), None)
    view = memoryview(value)
    dialect("an array or bytes as an address", "use acl.util.bytes_to_ptr or numpy_to_ptr")
    return _End(*_host_memory.span_of(view), view)


def _check_destination(target: _End, count: int) -> int:
    if target.view is not None and target.view.readonly:
        return refuse("aclrtMemcpy", "the destination is read-only; use a bytearray or an array")
    if target.is_smaller_than(count):
        return status(
            "upslopeAclRefuseCopy", b"destination", size_t(count), size_t(target.size or 0)
        )
    return 0


def _copy(dst: Any, dest_max: int, src: Any, count: int, kind: int, *stream: Handle) -> int:
    target, source = _end_of(dst), _end_of(src)
    if ret := _check_destination(target, count):
        return ret
    if source.is_smaller_than(count):
        if source.view is not None:
            return status(
                "upslopeAclRefuseCopy", b"source", size_t(count), size_t(source.size or 0)
            )
        # Public clients copy a model's largest gear out of the bytes of a smaller one.
        finding = f"aclrtMemcpy is to read {count} bytes from an object of {source.size}"
        report(finding)
        warnings.warn(f"{finding}, and copies only those", RuntimeWarning, stacklevel=3)
        count = source.size or 0
    return status(
        "aclrtMemcpyAsync" if stream else "aclrtMemcpy",
        *(handle(target.address), size_t(dest_max), handle(source.address), size_t(count)),
        int32(kind),
        *map(handle, stream),
    )


def memcpy(dst: Any, dest_max: int, src: Any, count: int, kind: int) -> int:
    """Each end is an address; in the tutorial's dialect, it may be an array or bytes."""
    return _copy(dst, dest_max, src, count, kind)


def memcpy_async(dst: Any, dest_max: int, src: Any, count: int, kind: int, stream: Handle) -> int:
    """Host memory that is not from `malloc_host` is copied before the call returns."""
    return _copy(dst, dest_max, src, count, kind, stream)


def _fill(dev_ptr: Handle, max_count: int, value: int, count: int, *stream: Handle) -> int:
    target = _end_of(address_in(dev_ptr))
    return _check_destination(target, count) or status(
        "aclrtMemsetAsync" if stream else "aclrtMemset",
        *(handle(target.address), size_t(max_count), int32(value), size_t(count)),
        *map(handle, stream),
    )


def memset(dev_ptr: Handle, max_count: int, value: int, count: int) -> int:
    return _fill(dev_ptr, max_count, value, count)


def memset_async(dev_ptr: Handle, max_count: int, value: int, count: int, stream: Handle) -> int:
    return _fill(dev_ptr, max_count, value, count, stream)
