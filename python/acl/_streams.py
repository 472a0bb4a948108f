"""Devices, contexts, streams and events."""

import ctypes

from acl._library import Handle, dialect, handle, int32, produce, status


def set_device(device_id: int) -> int:
    return status("aclrtSetDevice", int32(device_id))


def reset_device(device_id: int) -> int:
    return status("aclrtResetDevice", int32(device_id))


def get_device() -> tuple[int, int]:
    return produce("aclrtGetDevice", ctypes.c_int32)


def get_device_count() -> tuple[int, int]:
    return produce("aclrtGetDeviceCount", ctypes.c_uint32)


def get_run_mode() -> tuple[int, int]:
    return produce("aclrtGetRunMode", ctypes.c_int)


def synchronize_device(device_id: int | None = None) -> int:
    """Waits for the current context's device, whatever id a client passes."""
    return status("aclrtSynchronizeDevice")


def create_context(device_id: int) -> tuple[int, int]:
    return produce("aclrtCreateContext", ctypes.c_size_t, int32(device_id))


def destroy_context(context: Handle) -> int:
    return status("aclrtDestroyContext", handle(context))


def set_context(context: Handle) -> int:
    return status("aclrtSetCurrentContext", handle(context))


def get_context(device_id: int | None = None) -> tuple[int, int]:
    """This thread's context, whatever id a client passes."""
    return produce("aclrtGetCurrentContext", ctypes.c_size_t)


def create_stream(context: Handle = None) -> tuple[int, int]:
    """The tutorial gives a context, which then becomes this thread's."""
    if context is not None:
        dialect("acl.rt.create_stream with a context", "call set_context, and give nothing")
        if ret := set_context(context):
            return 0, ret
    return produce("aclrtCreateStream", ctypes.c_size_t)


def destroy_stream(stream: Handle) -> int:
    return status("aclrtDestroyStream", handle(stream))


def synchronize_stream(stream: Handle) -> int:
    return status("aclrtSynchronizeStream", handle(stream))


def synchronize_stream_with_timeout(stream: Handle, timeout: int) -> int:
    return status("aclrtSynchronizeStreamWithTimeout", handle(stream), int32(timeout))


def stream_wait_event(stream: Handle, event: Handle) -> int:
    return status("aclrtStreamWaitEvent", handle(stream), handle(event))


def create_event() -> tuple[int, int]:
    return produce("aclrtCreateEvent", ctypes.c_size_t)


def create_event_with_flag(flag: int) -> tuple[int, int]:
    return produce("aclrtCreateEventWithFlag", ctypes.c_size_t, int32(flag))


def destroy_event(event: Handle) -> int:
    return status("aclrtDestroyEvent", handle(event))


def record_event(event: Handle, stream: Handle) -> int:
    return status("aclrtRecordEvent", handle(event), handle(stream))


def reset_event(event: Handle, stream: Handle) -> int:
    return status("aclrtResetEvent", handle(event), handle(stream))


def synchronize_event(event: Handle) -> int:
    return status("aclrtSynchronizeEvent", handle(event))


def query_event(event: Handle) -> tuple[int, int]:
    """0 is complete."""
    return produce("aclrtQueryEvent", ctypes.c_int, handle(event), position=1)


def query_event_status(event: Handle) -> tuple[int, int]:
    """1 is complete."""
    return produce("aclrtQueryEventStatus", ctypes.c_int, handle(event), position=1)


def event_elapsed_time(start: Handle, end: Handle) -> tuple[float, int]:
    return produce("aclrtEventElapsedTime", ctypes.c_float, handle(start), handle(end))
