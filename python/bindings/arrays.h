// Tensors to and from NumPy and other libraries' arrays, without a copy.
#pragma once

#include "bindings/casters.h"

namespace upslope::python {

// Takes whatever has DLPack or the buffer protocol, and else whatever numpy.asarray does. Copies
// only if it must, as for another byte order. Refuses an array with masked elements.
Tensor borrow_array(nb::handle object);

// NumPy has no bfloat16, so that comes as a float32 copy. Memory that is saved for backward comes
// read-only.
nb::object to_numpy(const Tensor& tensor, bool writable = true);
// For __array__.
nb::object to_numpy_as(const Tensor& tensor, nb::handle dtype, std::optional<bool> copy);

// DLPack's number for the kind of device, and the device's own.
nb::tuple dlpack_device(const Tensor& tensor);
// For __dlpack__. Memory that is saved for backward comes as a copy.
nb::object to_dlpack_capsule(const Tensor& tensor, const nb::kwargs& options);

}  // namespace upslope::python
