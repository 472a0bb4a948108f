"""IOBinding, which ties a session's inputs and outputs to the caller's memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from upslope.onnxruntime import _errors
from upslope.onnxruntime._refusals import RefusesByName
from upslope.onnxruntime._value import (
    OrtValue,
    array_at,
    checked_value,
    require_host,
    value_of_output,
)

if TYPE_CHECKING:
    from upslope.onnxruntime._session import InferenceSession


class IOBinding(RefusesByName):
    """The inputs and outputs for `InferenceSession.run_with_iobinding`.

    Nothing is copied when it is bound: each run reads the inputs as they are then, and writes an
    output straight into its buffer. Memory that is bound by its address must outlive the runs.
    """

    _refused: ClassVar = {"get_outputs_as_ortvaluevector": "call get_outputs"}

    def __init__(self, session: "InferenceSession") -> None:
        self._input_types = session._sess.input_types
        self._output_types = session._sess.output_types
        self._inputs: dict[str, Any] = {}
        # In the order of binding: the buffer, or else what the last run returned.
        self._outputs: dict[str, Any] = {}
        self._buffers: dict[str, NDArray[Any]] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: ArrayLike) -> None:
        """Binds an array to an input."""
        if name not in self._input_types:
            raise _errors.unknown_name("input", name, self._input_types)
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds the contiguous host memory at the address `buffer_ptr` to an input.

        `device_type` must be "cpu". `element_type` is a NumPy type, or ONNX's number for one.
        """
        require_host(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds an `OrtValue` to an input."""
        self.bind_cpu_input(name, checked_value(ortvalue, name)._content)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds memory to an output, as `bind_input` does to an input.

        With no `buffer_ptr`, each run allocates the output in host memory.
        """
        if buffer_ptr is None:
            self._bind_output(name, None)
            return
        require_host(device_type)
        if element_type is None or shape is None:
            raise _errors.InvalidValue(f"output {name!r}: buffer_ptr needs element_type and shape")
        self._bind_output(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Makes runs write an output into the tensor of an `OrtValue`."""
        self._bind_output(name, checked_value(ortvalue, name).numpy())

    def _bind_output(self, name: str, buffer: NDArray[Any] | None) -> None:
        if name not in self._output_types:
            raise _errors.unknown_name("output", name, self._output_types)
        self._outputs[name] = buffer
        if buffer is None:
            self._buffers.pop(name, None)
        else:
            self._buffers[name] = buffer

    def get_outputs(self) -> list[OrtValue]:
        """The bound outputs as the last run left them, in the order in which they were bound."""
        return [value_of_output(x, self._output_types[name]) for name, x in self._outputs.items()]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """A copy of each of `get_outputs`, as an array."""
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Unbinds all inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Unbinds all outputs."""
        self._outputs.clear()
        self._buffers.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing, since all buffers are in host memory."""

    def synchronize_outputs(self) -> None:
        """Does nothing, since a run has written its outputs when it returns."""
