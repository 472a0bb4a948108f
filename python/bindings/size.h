// upslope.Size, the tuple that Tensor.shape is.
#pragma once

#include "bindings/casters.h"

namespace upslope::python {

nb::object to_size(const Shape& shape);
// Whether it is a tuple or a Size, and not of a subclass that may hold more than its items.
bool is_plain_tuple(PyObject* object);

void bind_size(nb::module_& module);

}  // namespace upslope::python
