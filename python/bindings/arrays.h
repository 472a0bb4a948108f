// Tensors to and from NumPy and other libraries' arrays, without a copy.
#pragma once

#include "bindings/bindings.h"
#include "upslope/tensor.h"

namespace upslope::python {

// Takes whatever has DLPack or the buffer protocol, and else whatever numpy.asarray does. Copies
// only if it must, as for another byte order.
Tensor borrow_array(nb::handle object);

// NumPy has no bfloat16, so that comes as a float32 copy.
nb::object to_numpy(const Tensor& tensor, bool writable = true);

}  // namespace upslope::python
