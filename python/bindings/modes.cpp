#include "bindings/modes.h"

#include <algorithm>
#include <array>

#include "core/dtype.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

DType default_float_type = DType::float32;
thread_local DeviceName default_device_name;
// The lower precision on the CPU and on GPUs, while autocast is on there.
thread_local std::array<std::optional<DType>, 2> autocast_types;

// float64 is only ever used on purpose.
bool follows_autocast(const Tensor* x) {
  return x != nullptr && is_floating(x->dtype()) && x->dtype() != DType::float64;
}

}  // namespace

DType default_float() { return default_float_type; }

const DeviceName& default_device() { return default_device_name; }

std::vector<nb::object> autocast_arguments(Autocast policy, Arguments arguments) {
  if (policy == Autocast::none || !(autocast_types[0] || autocast_types[1])) return {};
  std::vector<nb::object> converted;
  for (const nb::handle argument : arguments) {
    converted.push_back(nb::borrow(argument));
    const Tensor* const x = find_tensor(argument);
    if (!follows_autocast(x)) continue;
    const bool is_on_gpu = !is_cpu(device_of(*x));
    const std::optional<DType> lower = autocast_types[is_on_gpu ? 1 : 0];
    if (lower && (is_on_gpu || policy != Autocast::float32_on_gpus))
      converted.back() = wrap(cast(*x, policy == Autocast::lower ? *lower : DType::float32));
  }
  return converted;
}

bool needs_default_float(Inputs inputs) {
  return default_float_type != DType::float32 && std::ranges::none_of(inputs, [](const Tensor* x) {
           return is_floating(x->dtype()) && !x->impl().is_number;
         });
}

// A Python float becomes a tensor, to whose type the integers are then promoted. That spares masks.
std::vector<nb::object> in_default_float(Arguments arguments) {
  const auto is_number = [](PyObject* argument) { return PyFloat_Check(argument) != 0; };
  const bool has_number = std::ranges::any_of(arguments, is_number);
  std::vector<nb::object> converted;
  for (PyObject* argument : arguments) {
    const bool converts = has_number ? is_number(argument) : find_tensor(argument) != nullptr;
    converted.push_back(converts ? wrap(cast(to_operand(argument), default_float_type))
                                 : nb::borrow(argument));
  }
  return converted;
}

void bind_modes(nb::module_& module) {
  using namespace nb::literals;
  module.def("get_default_dtype", default_float,
             "The type that Python's floats and new tensors get. At first it is float32.");
  module.def(
      "set_default_dtype",
      [](DType dtype) {
        if (!is_floating(dtype)) fail("set_default_dtype: needs a floating type, not {}", dtype);
        default_float_type = dtype;
      },
      "d"_a,
      "Sets the floating type of new tensors, and of arithmetic on integers that gives floats, in "
      "all threads.");
  module.def("_default_device", [] { return default_device_name; });
  module.def(
      "_set_default_device",
      [](const DeviceName& name) { default_device_name = name == "cpu" ? std::nullopt : name; },
      "name"_a.none());
  module.def("_autocast_dtype", [](bool on_gpus) { return autocast_types[on_gpus ? 1 : 0]; });
  module.def(
      "_set_autocast_dtype",
      [](bool on_gpus, std::optional<DType> dtype) { autocast_types[on_gpus ? 1 : 0] = dtype; },
      "on_gpus"_a, "dtype"_a.none());
  // For jit to watch, as one call.
  module.def(
      "_modes",
      [](nb::handle) {
        const auto code = [](std::optional<DType> dtype) {
          return dtype ? static_cast<int>(*dtype) : -1;
        };
        return nb::make_tuple(code(default_float_type), code(autocast_types[0]),
                              code(autocast_types[1]), default_device_name);
      },
      nb::arg().none());
}

}  // namespace upslope::python
