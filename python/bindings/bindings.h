#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace upslope::python {

namespace nb = nanobind;

// Each adds one part of upslope._core.
void bind_autograd(nb::module_& module);
void bind_dtype(nb::module_& module);
void bind_dynamic_size(nb::module_& module);
void bind_export(nb::module_& module);
void bind_function(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_jit(nb::module_& module);
void bind_model(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_optimizers(nb::module_& module);
void bind_tensor(nb::module_& module);

// Sets Python's error from the exception that is being handled.
void raise_in_python() noexcept;

// For what CPython calls directly, with no nanobind between.
template <typename Action>
PyObject* translating_errors(const Action& action) {
  try {
    return action().release().ptr();
  } catch (const std::exception&) {
    raise_in_python();
    return nullptr;
  }
}

// "list", for messages.
inline std::string type_name_of(nb::handle object) {
  return nb::str(object.type().attr("__name__")).c_str();
}

// A name from a file need not be valid UTF-8.
inline nb::str to_python_text(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

}  // namespace upslope::python
