"""Runs a session's model on ONNX Runtime's kinds of feeds, and raises its kinds of errors."""

import time
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from upslope import _core
from upslope.onnxruntime import _errors, _sequences, _types
from upslope.onnxruntime._interface import interface_of
from upslope.onnxruntime._options import RunOptions
from upslope.onnxruntime._profile import Layer, Profile
from upslope.onnxruntime._providers import CPU, Chosen, device_of
from upslope.onnxruntime._source import Source
from upslope.onnxruntime._value import OrtValue

Buffers = dict[str, NDArray[Any]]


def _from_list(name: str, rows: list[Any], kind: str) -> Any:
    """Keeps the masks of masked rows, so that the run can refuse them."""
    make = np.ma.array if any(map(np.ma.isMaskedArray, rows)) else np.array
    try:
        return make(rows, _types.dtype_of(_types.tensor_type_in(kind)))
    except (ValueError, TypeError, OverflowError) as error:
        raise _errors.InvalidValue(f"input {name!r}: the list is no {kind}: {error}") from None


class Runner:
    """A session's state. It is apart because programs subclass sessions, and add attributes."""

    def __init__(self, source: Source, providers: Chosen, may_fall_back: bool) -> None:
        self.source = source
        self.may_fall_back = may_fall_back
        self.profile: Profile | None = None
        self.profile_start_ns = 0
        self.device = ""
        self.use(providers)
        self.interface = inputs, outputs, initializers = interface_of(self.model)
        self.input_types = {arg.name: arg.type for arg in inputs + initializers}
        self.output_types = {arg.name: arg.type for arg in outputs}
        self.output_names = [arg.name for arg in outputs]  # a model may list one twice
        self._required = [arg for arg in inputs if not _sequences.is_optional(arg.type)]
        self._takes_only_tensors = all(map(_sequences.is_tensor, self.input_types.values()))
        self._gives_only_tensors = all(map(_sequences.is_tensor, self.output_types.values()))
        self.float8_outputs = [arg.name for arg in outputs if arg.type == _types.FLOAT8]
        self._narrow_outputs = {arg.name for arg in outputs if arg.type in _types.NARROW_TYPES}

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.source, self.providers, self.may_fall_back)

    def use(self, providers: Chosen) -> None:
        """Opens the model on the first provider's device, unless it is there already."""
        device = device_of(providers)
        if device != self.device:
            try:
                self.model = self.source.open(device)
            except _core.Error as error:
                if device == "cpu":
                    raise
                model = self.source.open("cpu")  # raises if the model is at fault, not the GPU
                if not self.may_fall_back:
                    raise _errors.EPFail(str(error)) from None
                self._fall_back_to(model, error)
                return
        self.device, self.providers = device, providers

    def _fall_back_to(self, model: _core.Model, cause: Exception) -> None:
        warnings.warn(f"the session runs on the CPU, since the GPU failed: {cause}", stacklevel=2)
        self.model, self.device, self.providers = model, "cpu", {CPU: {}}

    def start_profile(self, profile: Profile) -> None:
        self.profile, self.profile_start_ns = profile, profile.start_time_ns
        self._write_profile_at_end = weakref.finalize(self, profile.write_unless_forked)

    def end_profile(self) -> str:
        profile, self.profile = self.profile, None
        if profile is None:
            return ""
        self._write_profile_at_end.detach()
        return profile.write()

    def require_inputs(self, feed: Mapping[str, Any]) -> None:
        for arg in self._required:
            if arg.name not in feed and f"{arg.name}:0" not in feed:  # as TensorFlow names it
                raise _errors.InvalidValue(
                    f"input {arg.name!r} ({arg.type}) is missing; the feed has: "
                    + (", ".join(map(repr, feed)) or "nothing")
                ) from None

    def run(
        self, feed: Mapping[str, Any], options: RunOptions | None, buffers: Buffers | None = None
    ) -> dict[str, Any]:
        """Returns all outputs. A run of a small model takes microseconds, so this does little."""
        tensors = feed
        for value in feed.values():
            if type(value) is not ndarray:
                tensors = self._converted(feed)
                break
        if not self._takes_only_tensors:
            tensors = _sequences.flatten_inputs(tensors, self.input_types)
        stop_flag = None
        if options is not None:
            if options.terminate:
                raise _errors.Fail("the run was stopped, because RunOptions.terminate is set")
            stop_flag = getattr(options, "_stop_flag", None)
        if buffers and not self._narrow_outputs.isdisjoint(buffers):
            return self._run_and_narrow(feed, options, buffers)
        try:
            if self.profile is None:
                outputs = _core._run(self.model, tensors, stop_flag, buffers, None)
            else:
                outputs = self._run_profiled(self.profile, tensors, stop_flag, buffers)
        except _core.Error as error:
            self.require_inputs(feed)  # ONNX Runtime reports this before any other fault
            outputs = self._retry_on_cpu(_errors.run_error(error), tensors, stop_flag, buffers)
        if self._gives_only_tensors:
            return outputs
        return _sequences.gather_outputs(outputs, self.output_types)

    def _converted(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        converted = dict(feed)
        for name, value in feed.items():
            if isinstance(value, OrtValue):
                converted[name] = value._content
            elif isinstance(value, list) and (kind := self.input_types.get(name)):
                if _sequences.is_sequence(kind):
                    converted[name] = [
                        _from_list(name, item, kind) if isinstance(item, list) else item
                        for item in value
                    ]
                else:
                    converted[name] = _from_list(name, value, kind)
        return converted

    def _run_profiled(
        self,
        profile: Profile,
        tensors: Mapping[str, Any],
        stop_flag: bytearray | None,
        buffers: Buffers | None,
    ) -> Buffers:
        layers: list[Layer] = []
        start = time.perf_counter()
        outputs = _core._run(self.model, tensors, stop_flag, buffers, layers)
        profile.record("model_run", start, layers, next(iter(self.providers)))
        return outputs

    def _run_and_narrow(
        self, feed: Mapping[str, Any], options: RunOptions | None, buffers: Buffers
    ) -> dict[str, Any]:
        """An output of a type that NumPy lacks comes in a wider one, so it has to be copied."""
        narrow = {name: x for name, x in buffers.items() if name in self._narrow_outputs}
        outputs = self.run(feed, options, {n: x for n, x in buffers.items() if n not in narrow})
        for name, buffer in narrow.items():
            kind, shape = self.output_types[name], outputs[name].shape
            if (_types.type_of(buffer.dtype), buffer.shape) != (kind, shape):
                raise _errors.InvalidArgument(
                    f"output {name!r} is {kind} {list(shape)}, but its buffer is "
                    f"{_types.type_of(buffer.dtype)} {list(buffer.shape)}"
                )
            buffer[...] = outputs[name]
        return outputs | narrow

    def _retry_on_cpu(
        self,
        error: _core.Error,
        tensors: Mapping[str, Any],
        stop_flag: bytearray | None,
        buffers: Buffers | None,
    ) -> Buffers:
        """Raises `error` unless the GPU was at fault. Otherwise the session moves to the CPU."""
        is_callers = not isinstance(error, _errors.Fail | MemoryError) or (
            stop_flag and stop_flag[0]
        )
        # The failed run may have written to a buffer that is also an input.
        if self.device == "cpu" or not self.may_fall_back or is_callers or buffers:
            raise error from None
        model = self.source.open("cpu")
        try:
            outputs = _core._run(model, tensors, stop_flag, None, None)
        except _core.Error:
            raise error from None
        self._fall_back_to(model, error)
        return outputs
