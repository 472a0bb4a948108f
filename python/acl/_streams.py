"""Devices, contexts, streams and events."""

import ctypes

from acl._library import Handle, call_with_output, handle, int32, report_tutorial_form, status


def set_device(device_id: int) -> int:
    """Makes the device's default context this thread's current one (`aclrtSetDevice`)."""
    return status("aclrtSetDevice", int32(device_id))


def reset_device(device_id: int) -> int:
    """Undoes one `set_device`. The last one destroys the default context (`aclrtResetDevice`)."""
    return status("aclrtResetDevice", int32(device_id))


def get_device() -> tuple[int, int]:
    """Returns `(device_id, ret)` for this thread's context (`aclrtGetDevice`)."""
    return call_with_output("aclrtGetDevice", ctypes.c_int32)


def get_device_count() -> tuple[int, int]:
    """Returns `(count, ret)`: how many device ids are valid (`aclrtGetDeviceCount`)."""
    return call_with_output("aclrtGetDeviceCount", ctypes.c_uint32)


def get_run_mode() -> tuple[int, int]:
    """Returns `(mode, ret)`: 1 if device memory is separate, 0 if shared (`aclrtGetRunMode`)."""
    return call_with_output("aclrtGetRunMode", ctypes.c_int)


def synchronize_device(device_id: int | None = None) -> int:
    """Waits for all streams of the current device, whatever the id (`aclrtSynchronizeDevice`)."""
    return status("aclrtSynchronizeDevice")


def create_context(device_id: int) -> tuple[int, int]:
    """Makes a new context this thread's, and returns `(context, ret)` (`aclrtCreateContext`)."""
    return call_with_output("aclrtCreateContext", ctypes.c_size_t, int32(device_id))


def destroy_context(context: Handle) -> int:
    """Waits for the context's streams, and destroys it with them (`aclrtDestroyContext`)."""
    return status("aclrtDestroyContext", handle(context))


def set_context(context: Handle) -> int:
    """Makes the context this thread's. Each new thread needs one (`aclrtSetCurrentContext`)."""
    return status("aclrtSetCurrentContext", handle(context))


def get_context(device_id: int | None = None) -> tuple[int, int]:
    """Returns `(context, ret)` for this thread, whatever the id (`aclrtGetCurrentContext`)."""
    return call_with_output("aclrtGetCurrentContext", ctypes.c_size_t)


def create_stream(context: Handle = None) -> tuple[int, int]:
    """Returns `(stream, ret)`: a new queue of work in the current context (`aclrtCreateStream`).

    Passing a context is a tutorial form, which first makes that context this thread's.
    """
    if context is not None:
        report_tutorial_form(
            "acl.rt.create_stream with a context", "call set_context, and give nothing"
        )
        if ret := set_context(context):
            return 0, ret
    return call_with_output("aclrtCreateStream", ctypes.c_size_t)


def destroy_stream(stream: Handle) -> int:
    """Waits for the stream's work, and destroys it (`aclrtDestroyStream`)."""
    return status("aclrtDestroyStream", handle(stream))


def synchronize_stream(stream: Handle) -> int:
    """Waits for the stream's work, and returns its first failure (`aclrtSynchronizeStream`)."""
    return status("aclrtSynchronizeStream", handle(stream))


def synchronize_stream_with_timeout(stream: Handle, timeout: int) -> int:
    """As `synchronize_stream`, for at most `timeout` ms (`aclrtSynchronizeStreamWithTimeout`)."""
    return status("aclrtSynchronizeStreamWithTimeout", handle(stream), int32(timeout))


def stream_wait_event(stream: Handle, event: Handle) -> int:
    """Holds the stream's later work until the event is complete (`aclrtStreamWaitEvent`)."""
    return status("aclrtStreamWaitEvent", handle(stream), handle(event))


def create_event() -> tuple[int, int]:
    """Returns `(event, ret)`: a new marker for a point in a stream (`aclrtCreateEvent`)."""
    return call_with_output("aclrtCreateEvent", ctypes.c_size_t)


def create_event_with_flag(flag: int) -> tuple[int, int]:
    """The same as `create_event`: the flag has no effect (`aclrtCreateEventWithFlag`)."""
    return call_with_output("aclrtCreateEventWithFlag", ctypes.c_size_t, int32(flag))


def destroy_event(event: Handle) -> int:
    """Destroys the event. Streams that already wait for it are unaffected (`aclrtDestroyEvent`)."""
    return status("aclrtDestroyEvent", handle(event))


def record_event(event: Handle, stream: Handle) -> int:
    """Makes the event complete once the stream has done its work so far (`aclrtRecordEvent`)."""
    return status("aclrtRecordEvent", handle(event), handle(stream))


def reset_event(event: Handle, stream: Handle) -> int:
    """Queues on the stream a return of the event to its unrecorded state (`aclrtResetEvent`)."""
    return status("aclrtResetEvent", handle(event), handle(stream))


def synchronize_event(event: Handle) -> int:
    """Waits until the event is complete, if it was recorded (`aclrtSynchronizeEvent`)."""
    return status("aclrtSynchronizeEvent", handle(event))


def query_event(event: Handle) -> tuple[int, int]:
    """Returns `(status, ret)`, with the status 0 if the event is complete (`aclrtQueryEvent`)."""
    return call_with_output("aclrtQueryEvent", ctypes.c_int, handle(event), position=1)


def query_event_status(event: Handle) -> tuple[int, int]:
    """Returns `(status, ret)`, with the status 1 if it is complete (`aclrtQueryEventStatus`)."""
    return call_with_output("aclrtQueryEventStatus", ctypes.c_int, handle(event), position=1)


def event_elapsed_time(start: Handle, end: Handle) -> tuple[float, int]:
    """Returns `(milliseconds, ret)` between two complete events (`aclrtEventElapsedTime`)."""
    return call_with_output("aclrtEventElapsedTime", ctypes.c_float, handle(start), handle(end))
