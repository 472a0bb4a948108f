"""InferenceSession."""

import os
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from upslope.onnxruntime import _errors, _types
from upslope.onnxruntime._background import Callback, run_in_background
from upslope.onnxruntime._binding import IOBinding
from upslope.onnxruntime._interface import ModelMetadata, NodeArg, copies_of, metadata_of
from upslope.onnxruntime._options import RunOptions, SessionOptions
from upslope.onnxruntime._profile import Profile
from upslope.onnxruntime._providers import ProviderOptions, Providers, choose_providers
from upslope.onnxruntime._refusals import RefusesByName
from upslope.onnxruntime._runner import Runner
from upslope.onnxruntime._saved_model import save_model
from upslope.onnxruntime._source import source_of
from upslope.onnxruntime._value import OrtValue, checked_value, value_of_output


class InferenceSession(RefusesByName):
    """A model that is ready to run, from an ONNX or .om file given by its path or as bytes.

    The first of `providers` that this machine has runs the whole model: "CUDAExecutionProvider" on
    the `cuda` device with its option `device_id`, or "CPUExecutionProvider". Any other is skipped
    with a warning. The keyword `enable_fallback=False` acts as `disable_fallback`; other keywords
    tune ONNX Runtime, and have no effect. Any number of threads may run one session at once.
    """

    _refused: ClassVar = {
        "get_input_epdevices": "call get_providers",
        "get_input_memory_infos": "all inputs are in host memory",
        "get_output_memory_infos": "all outputs are in host memory",
        "get_provider_graph_assignment_info": "the first of get_providers runs the whole model",
        "get_tuning_results": "leave the call out",
        "run_with_ortvaluevector": "call run_with_ort_values",
        "set_tuning_results": "leave the call out",
    }

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        model: str | bytes
        if isinstance(path_or_bytes, bytes | bytearray):
            model = bytes(path_or_bytes)
        elif isinstance(path_or_bytes, str | os.PathLike):
            model = os.fsdecode(path_or_bytes)
        else:
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        options = sess_options or SessionOptions()
        if not isinstance(options, SessionOptions):
            raise TypeError(f"sess_options must be Upslope's SessionOptions, not {type(options)}")
        # Applications read these three, under ONNX Runtime's names.
        self._model_path = model if isinstance(model, str) else None
        self._model_bytes = model if isinstance(model, bytes) else None
        self._sess_options = options

        may_fall_back = bool(int(kwargs.get("enable_fallback", True))) and (
            options._entries.get("session.disable_cpu_ep_fallback") != "1"
        )
        try:
            chosen = choose_providers(providers or options._providers, provider_options)
        except ValueError as error:
            if not may_fall_back:
                raise
            warnings.warn(f"the session runs on the CPU: {error}", stacklevel=2)
            chosen = choose_providers(None, None)
        profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        start = time.perf_counter()
        self._sess = Runner(source_of(model, options), chosen, may_fall_back)
        if options.optimized_model_filepath:
            save_model(self._sess.source, options)
        if profile:
            profile.record("session_initialization", start, [])
            self._sess.start_profile(profile)
        # Applications read these too, and subclasses may assign to them.
        self._inputs_meta, self._outputs_meta, self._overridable_initializers = self._sess.interface
        self._model_meta = metadata_of(self._sess.model)
        self._note_providers()

    def _note_providers(self) -> None:
        self._provider_options = dict(self._sess.providers)
        self._providers = list(self._provider_options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Runs the model, and returns the named outputs; with None or an empty list, all of them.

        An input is an array, an `OrtValue`, or a nested list, which is converted to the input's
        type. An array is never converted: a wrong name, shape or type raises `InvalidArgument`.
        A sequence is a list of arrays, and an absent optional is None. As in ONNX Runtime, a
        float8e4m3fn output comes as its bits, in uint8. Other types that NumPy lacks come widened.
        """
        outputs = self._sess.run(input_feed, run_options)
        for name in self._sess.float8_outputs:
            outputs[name] = outputs[name].astype(_types.dtype_of(_types.FLOAT8)).view("uint8")
        try:
            return [outputs[name] for name in output_names or self._sess.output_names]
        except KeyError as error:
            raise _errors.unknown_name("output", error.args[0], outputs) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with an `OrtValue` for each input and output."""
        feed = {name: checked_value(value, name) for name, value in input_dict_ort_values.items()}
        outputs, types = self._sess.run(feed, run_options), self._sess.output_types
        for name in output_names or ():
            if name not in types:
                raise _errors.unknown_name("output", name, types)
        return [
            value_of_output(outputs[name], types[name])
            for name in output_names or self._sess.output_names
        ]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Starts a `run` on another thread, which then calls `callback(outputs, user_data, error)`.

        `error` is "", or else the message of a run that failed; `outputs` is then empty. The arrays
        in the feed must not change until the callback.
        """
        self._sess.require_inputs(input_feed)
        names, feed = list(output_names or ()), dict(input_feed)
        # Not self.run, which a subclass may have built on this method.
        run_in_background(
            lambda: InferenceSession.run(self, names, feed, run_options), callback, user_data
        )

    def io_binding(self) -> IOBinding:
        """A new `IOBinding` for this session, with nothing bound."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs the model on the bound inputs. The binding then holds the outputs."""
        if iobinding._output_types is not self._sess.output_types:
            raise _errors.InvalidArgument("the binding is another session's; call io_binding()")
        if not iobinding._outputs:
            raise _errors.InvalidArgument("no output is bound; call bind_output before the run")
        outputs = self._sess.run(iobinding._inputs, run_options, iobinding._buffers)
        for name in iobinding._outputs:
            iobinding._outputs[name] = outputs[name]

    def get_inputs(self) -> list[NodeArg]:
        """The name, type and shape of each input, apart from those that have a default."""
        return copies_of(self._sess.interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The name, type and shape of each output, in the order in which `run` returns them."""
        return copies_of(self._sess.interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have an initializer as their default, which a feed may replace."""
        return copies_of(self._sess.interface.initializers)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, names, descriptions, version and custom metadata."""
        return metadata_of(self._sess.model)

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with. Changing them now has no effect."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The session's providers. The first runs the model."""
        return list(self._sess.providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options of each of `get_providers`."""
        return {name: dict(options) for name, options in self._sess.providers.items()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Chooses the providers anew. The model is opened again if its device changes."""
        self._sess.use(choose_providers(providers, provider_options))
        self._note_providers()

    def enable_fallback(self) -> None:
        """Lets the session move to the CPU, with a warning, if the GPU fails. It is the default."""
        self._sess.may_fall_back = True

    def disable_fallback(self) -> None:
        """Makes a failure on the GPU raise an error, and not move the session to the CPU."""
        self._sess.may_fall_back = False

    def end_profiling(self) -> str:
        """Stops profiling, writes the Chrome trace and returns its path; "" if none was open."""
        return self._sess.end_profile()

    def get_profiling_start_time_ns(self) -> int:
        """When profiling began, in nanoseconds since 1970, or 0. The trace counts from then."""
        return self._sess.profile_start_ns
