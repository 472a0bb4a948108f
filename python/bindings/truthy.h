#pragma once

#include "bindings/bindings.h"

namespace upslope::python {

// A bool argument that takes any object by its truth, as a Python function's does.
struct Truthy {
  bool is_true = false;
};

}  // namespace upslope::python

namespace nanobind::detail {

template <>
struct type_caster<upslope::python::Truthy> {
  NB_TYPE_CASTER(upslope::python::Truthy, const_name("bool"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    const int truth = PyObject_IsTrue(source.ptr());
    if (truth < 0) PyErr_Clear();
    value.is_true = truth > 0;
    return truth >= 0;
  }
};

}  // namespace nanobind::detail
