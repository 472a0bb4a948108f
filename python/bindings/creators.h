// Defines the operators that make a new tensor, and so take a dtype, a device and requires_grad.
#pragma once

#include <functional>

#include "bindings/modes.h"
#include "bindings/operators.h"
#include "upslope/grad_mode.h"

namespace upslope::python {

using OptionalDType = std::optional<DType>;

// The default device of a creator: that of its first argument, if this is a tensor.
template <typename First, typename... Rest>
DeviceName device_like(const First& first, const Rest&...) {
  if constexpr (std::is_same_v<First, Tensor>) {
    return is_cpu(device_of(first)) ? std::nullopt : DeviceName(first.device());
  } else {
    return default_device();
  }
}

// Defines an operator with the keywords dtype, device and requires_grad. `make` takes the dtype, if
// one was given, and then the arguments that `names` name.
template <typename... Given, typename... Names>
void define_creator(nb::module_& scope, const char* name, const char* doc,
                    const std::function<Tensor(OptionalDType, Given...)>& make,
                    const Names&... names) {
  scope.def(
      name,
      [make](Given... arguments, OptionalDType dtype, const DeviceName& device,
             bool requires_grad) {
        const GradMode unrecorded(false);
        return as_created(make(dtype, arguments...), device ? device : device_like(arguments...),
                          requires_grad);
      },
      names..., nb::kw_only(), nb::arg("dtype") = nb::none(), nb::arg("device") = nb::none(),
      nb::arg("requires_grad") = false, doc);
}

template <typename Make, typename... Names>
void define(nb::module_& scope, const std::string& name, const std::string& doc, Make make,
            const Names&... names) {
  define_creator(scope, name.c_str(), doc.c_str(), std::function(make), names...);
}

inline std::string like_doc(std::string_view name) {
  return fmt::format("As `{}`, with the input's shape, and by default its type and device.", name);
}

}  // namespace upslope::python
