#include "bindings/arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include "core/dtype.h"
#include "core/error.h"
#include "core/tensor.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using AnyArray = nb::ndarray<nb::ro>;

nb::dlpack::dtype to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_unsigned(dtype) ? Code::UInt : Code::Int;
  if (is_floating(dtype)) code = dtype == DType::bfloat16 ? Code::Bfloat : Code::Float;
  if (dtype == DType::boolean) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * item_size(dtype)), 1};
}

// Undefined if the array cannot be used where it lies.
Tensor try_to_borrow(nb::handle object) {
  AnyArray array;
  if (!nb::try_cast(object, array, /*convert=*/false) || !array.is_valid()) return {};
  if (array.device_type() != nb::device::cpu::value) {
    fail("the array is not in host memory; move it to the CPU first");
  }
  for (int number = 0; number < kDTypeCount; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (to_dlpack(dtype) != array.dtype()) continue;
    if (reinterpret_cast<uintptr_t>(array.data()) % item_size(dtype) != 0) break;
    Layout layout{dtype, Ints(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                  Ints(array.stride_ptr(), array.stride_ptr() + array.ndim())};
    return borrow_tensor(array.data(), std::move(layout), std::make_shared<AnyArray>(array));
  }
  return {};
}

template <typename... Traits>
nb::object export_array(const Tensor& tensor) {
  const Layout& layout = layout_of(tensor);
  const SmallVector<size_t, 5> sizes(layout.sizes.begin(), layout.sizes.end());
  const nb::capsule owner(
      new std::shared_ptr<Storage>(tensor.impl().storage),
      [](void* held) noexcept { delete static_cast<std::shared_ptr<Storage>*>(held); });
  return nb::ndarray<Traits...>(address_of(tensor).host(), sizes.size(), sizes.data(), owner,
                                layout.strides.data(), to_dlpack(layout.dtype),
                                nb::device::cpu::value)
      .cast();
}

}  // namespace

Tensor borrow_array(nb::handle object) {
  if (Tensor tensor = try_to_borrow(object); tensor.defined()) return tensor;

  const nb::object array = nb::module_::import_("numpy").attr("asarray")(object);
  const auto name = nb::cast<std::string>(array.attr("dtype").attr("name"));
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) {
    fail("an array of numbers is needed, not {}",
         name == "object" ? type_name_of(object) : "one of " + name);
  }
  const bool is_bfloat = *dtype == DType::bfloat16;
  const Tensor copy = try_to_borrow(array.attr("astype")(is_bfloat ? "float32" : name));
  return is_bfloat ? cast(copy, DType::bfloat16) : copy;
}

nb::object to_numpy(const Tensor& tensor, bool writable) {
  if (tensor.dtype() == DType::bfloat16) return to_numpy(cast(tensor, DType::float32));
  return writable ? export_array<nb::numpy>(tensor) : export_array<nb::numpy, nb::ro>(tensor);
}

}  // namespace upslope::python
