"""Gives out the addresses of Python objects, and remembers the objects behind the latest ones."""

import ctypes
import os
import threading
from collections import OrderedDict
from typing import Any

# Programs use an address after dropping its object, so the latest objects are kept alive.
_MAX_KEPT = 64
_MAX_KEPT_BYTES = 128 << 20

_kept: OrderedDict[int, tuple[object, int]] = OrderedDict()
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class _Buffer(ctypes.Structure):
    """CPython's Py_buffer. ctypes' own `from_buffer` refuses read-only objects such as bytes."""

    _fields_ = (
        ("address", ctypes.c_size_t),
        ("owner", ctypes.c_void_p),
        ("size", ctypes.c_ssize_t),
        ("item_size", ctypes.c_ssize_t),
        ("is_read_only", ctypes.c_int),
        ("rest", ctypes.c_void_p * 6),
    )


def span_of(holder: Any) -> tuple[int, int]:
    """The address and size of a bytes object, an array or the like."""
    if not memoryview(holder).c_contiguous:
        raise ValueError("the array is not contiguous; use numpy.ascontiguousarray first")
    buffer = _Buffer()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(holder), ctypes.byref(buffer), 0)
    span = buffer.address, buffer.size
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(buffer))
    return span


def lend(holder: Any) -> int:
    """Returns the object's address, and keeps the object alive for a while."""
    address, size = span_of(holder)
    with _lock:
        # Several views of one array may start at this address, so keep the largest.
        earlier = _kept.pop(address, (None, -1))
        _kept[address] = earlier if earlier[1] > size else (holder, size)
        total = sum(kept_size for _, kept_size in _kept.values())
        while len(_kept) > _MAX_KEPT or (total > _MAX_KEPT_BYTES and len(_kept) > 1):
            total -= _kept.popitem(last=False)[1][1]
    return address


def size_at(address: int) -> int | None:
    """The size of the object at that address; None if it is unknown, or may be part of more."""
    holder, size = _kept.get(address, (None, None))
    is_view = isinstance(holder, memoryview) or getattr(holder, "base", None) is not None
    return None if is_view or isinstance(holder, bytearray) else size


def holder_at(address: int) -> object:
    return _kept.get(address, (None, 0))[0]
