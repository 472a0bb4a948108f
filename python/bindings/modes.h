// The settings that choose types and devices for Python's calls: the defaults, and autocast.
#pragma once

#include <span>
#include <vector>

#include "bindings/operator_traits.h"
#include "bindings/tensor.h"

namespace upslope::python {

// The type of a floating result that no argument decides.
DType default_float();
// Where this thread makes tensors; nothing for the CPU.
const DeviceName& default_device();

using Arguments = std::span<PyObject* const>;

// An operator's arguments in the types that autocast gives them. Empty if it leaves them alone.
std::vector<nb::object> autocast_arguments(Autocast policy, Arguments arguments);

// The library gives float32 for a float that is computed from integers and plain numbers alone.
// Whether that may be wrong for these inputs, since the default is another type.
bool needs_default_float(Inputs inputs);
// The arguments with which such a call gives the default type instead.
std::vector<nb::object> in_default_float(Arguments arguments);

void bind_modes(nb::module_& module);

}  // namespace upslope::python
