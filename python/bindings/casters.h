// How tensors, types and lists of axes cross between Python and C++.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python_api.h"
#include "core/error.h"
#include "core/tensor.h"

namespace upslope::python {

// Python's Tensor. A tensor has at most one at a time, so `is` works as it does in PyTorch.
class TensorObject {
 public:
  TensorObject(Tensor tensor, PyObject* self) : tensor_(std::move(tensor)) {
    tensor_.impl().wrapper = self;
  }
  TensorObject(const TensorObject&) = delete;
  TensorObject& operator=(const TensorObject&) = delete;
  ~TensorObject() { tensor_.impl().wrapper = nullptr; }

  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

nb::handle tensor_type();
// The attributes that a user has given a Tensor; null if it has none.
PyObject*& attributes_of_tensor(nb::handle tensor);
// Null if the object is not a Tensor.
const Tensor* find_tensor(nb::handle object);
// None for an undefined tensor.
nb::object wrap(Tensor tensor);
// Also takes numbers and NumPy arrays. Undefined for anything else.
Tensor to_operand(nb::handle object);

nb::handle wrap(DType dtype);
// Also takes NumPy's types, their names, and Python's bool, int and float.
std::optional<DType> to_dtype(nb::handle object);

// An integer, or a size that is symbolic in an export or under jit.
std::optional<Dim> to_dim(nb::handle object);
nb::object wrap(Dim dim);
bool is_dynamic_size(nb::handle object);
// Undefined unless the object is a dynamic size.
Tensor dynamic_size_as_tensor(nb::handle object);

// Each takes one integer, or a sequence of them.
std::optional<Ints> to_ints(nb::handle object);
std::optional<Shape> to_dims(nb::handle object);
// The arguments of zeros(2, 3), or of zeros((2, 3)).
Shape shape_from(const nb::args& arguments);

template <typename Range>
nb::tuple to_tuple(const Range& items) {
  auto result = nb::steal<nb::tuple>(PyTuple_New(std::ssize(items)));
  Py_ssize_t index = 0;
  for (const auto& item : items)
    NB_TUPLE_SET_ITEM(result.ptr(), index++, nb::cast(item).release().ptr());
  return result;
}

// Sets `value` if `convert` gives one. An exception counts as no match, since a caster may not
// throw.
template <typename Value, typename Convert>
bool try_convert(Value& value, const Convert& convert) noexcept {
  try {
    std::optional<Value> converted = convert();
    if (converted) value = std::move(*converted);
    return converted.has_value();
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace upslope::python

namespace nanobind::detail {

template <>
struct type_caster<upslope::Tensor> {
  NB_TYPE_CASTER(upslope::Tensor, io_name("upslope._core.Tensor | float", "upslope._core.Tensor"))

  bool from_python(handle source, uint32_t flags, cleanup_list*) noexcept {
    if (const upslope::Tensor* tensor = upslope::python::find_tensor(source)) {
      value = *tensor;
    } else if ((flags & static_cast<uint32_t>(cast_flags::convert)) != 0) {
      upslope::python::try_convert(value, [&] { return upslope::python::to_operand(source); });
    }
    return value.defined();
  }

  static handle from_cpp(upslope::Tensor tensor, rv_policy, cleanup_list*) noexcept {
    return upslope::python::wrap(std::move(tensor)).release();
  }
};

template <>
struct type_caster<upslope::DType> {
  NB_TYPE_CASTER(upslope::DType, const_name("upslope._core.DType"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return upslope::python::try_convert(value, [&] { return upslope::python::to_dtype(source); });
  }

  static handle from_cpp(upslope::DType dtype, rv_policy, cleanup_list*) noexcept {
    return upslope::python::wrap(dtype).inc_ref();
  }
};

template <>
struct type_caster<upslope::Ints> {
  NB_TYPE_CASTER(upslope::Ints, io_name("int | collections.abc.Sequence[int]", "tuple[int, ...]"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return upslope::python::try_convert(value, [&] { return upslope::python::to_ints(source); });
  }

  static handle from_cpp(const upslope::Ints& values, rv_policy, cleanup_list*) noexcept {
    return upslope::python::to_tuple(values).release();
  }
};

template <>
struct type_caster<upslope::Dim> {
  NB_TYPE_CASTER(upslope::Dim, const_name("int"))

  bool from_python(handle source, uint32_t flags, cleanup_list*) noexcept {
    // A tensor of one integer converts, but must first be offered to the other overloads.
    if ((flags & static_cast<uint32_t>(cast_flags::convert)) == 0 &&
        upslope::python::find_tensor(source) != nullptr) {
      return false;
    }
    return upslope::python::try_convert(value, [&] { return upslope::python::to_dim(source); });
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): only if Python cannot allocate an int
  static handle from_cpp(upslope::Dim dim, rv_policy, cleanup_list*) noexcept {
    return upslope::python::wrap(dim).release();
  }
};

template <>
struct type_caster<upslope::Shape> {
  NB_TYPE_CASTER(upslope::Shape, io_name("int | collections.abc.Sequence[int]", "tuple[int, ...]"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return upslope::python::try_convert(value, [&] { return upslope::python::to_dims(source); });
  }

  static handle from_cpp(const upslope::Shape& values, rv_policy, cleanup_list*) noexcept {
    return upslope::python::to_tuple(values).release();
  }
};

}  // namespace nanobind::detail
