#pragma once

#include "bindings/casters.h"

namespace upslope::python {

using TensorClass = nb::class_<TensorObject>;
using DeviceName = std::optional<std::string>;

inline TensorClass tensor_class() { return nb::borrow<TensorClass>(tensor_type()); }

// A new tensor with the values of a number, nested lists, an array or a tensor. Python's floats
// give float32, and so do integers that are to require a gradient.
Tensor copy_data(nb::handle data, std::optional<DType> dtype, bool requires_grad);

// The same, but it shares the memory of an array or a tensor where it can.
Tensor as_tensor(nb::handle data, std::optional<DType> dtype, const DeviceName& device);

// Applies the keywords that every creation function takes.
Tensor as_created(Tensor tensor, const DeviceName& device, bool requires_grad);

}  // namespace upslope::python
