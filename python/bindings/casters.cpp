#include "bindings/casters.h"

#include <array>

#include "bindings/arrays.h"
#include "bindings/memory_order.h"
#include "core/dtype.h"

namespace upslope::python {
namespace {

struct DTypeObject {
  DType dtype;
};

std::array<nb::handle, kDTypeCount> dtype_objects;

const nb::module_& numpy() {
  static const auto* module = new nb::module_(nb::module_::import_("numpy"));
  return *module;
}

Tensor integer_operand(nb::handle integer) {
  int64_t value = 0;
  if (nb::try_cast(integer, value)) return value;
  uint64_t large = 0;
  return nb::try_cast(integer, large) ? Tensor(large) : Tensor(nb::cast<double>(integer));
}

}  // namespace

nb::handle tensor_type() {
  static const nb::handle type = nb::type<TensorObject>();
  return type;
}

PyObject*& attributes_of_tensor(nb::handle tensor) {
  static const DictSlot slot(tensor_type());
  return slot.of(tensor);
}

const Tensor* find_tensor(nb::handle object) {
  auto* type = reinterpret_cast<PyTypeObject*>(tensor_type().ptr());
  if (!PyObject_TypeCheck(object.ptr(), type) || !nb::inst_ready(object)) return nullptr;
  return &nb::inst_ptr<TensorObject>(object)->tensor();
}

nb::object wrap(Tensor tensor) {
  if (!tensor.defined()) return nb::none();
  auto* existing = static_cast<PyObject*>(tensor.impl().wrapper);
  if (existing != nullptr && Py_REFCNT(existing) > 0) return nb::borrow(existing);
  track(tensor);
  nb::object object = nb::inst_alloc(tensor_type());
  new (nb::inst_ptr<TensorObject>(object)) TensorObject(std::move(tensor), object.ptr());
  nb::inst_mark_ready(object);
  return object;
}

Tensor to_operand(nb::handle object) {
  if (const Tensor* tensor = find_tensor(object)) return *tensor;
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyLong_Check(object.ptr())) return integer_operand(object);
  if (nb::isinstance(object, numpy().attr("ndarray"))) return borrow_array(object);
  if (nb::isinstance(object, numpy().attr("generic"))) {
    const nb::object number = object.attr("item")();
    if (PyFloat_Check(number.ptr()) || PyLong_Check(number.ptr())) return to_operand(number);
  }
  return dynamic_size_as_tensor(object);
}

nb::handle wrap(DType dtype) { return dtype_objects.at(static_cast<size_t>(dtype)); }

std::optional<DType> to_dtype(nb::handle object) {
  if (nb::isinstance<DTypeObject>(object)) return nb::cast<const DTypeObject&>(object).dtype;
  if (nb::isinstance<nb::str>(object)) return parse_dtype(nb::cast<std::string>(object));
  if (!object.is_type() && !nb::isinstance(object, numpy().attr("dtype"))) return std::nullopt;
  return to_dtype(nb::object(numpy().attr("dtype")(object).attr("name")));
}

std::optional<Ints> to_ints(nb::handle object) {
  int64_t single = 0;
  if (nb::try_cast(object, single)) return Ints{single};
  std::vector<int64_t> values;
  if (!nb::try_cast(object, values)) return std::nullopt;
  return Ints(values.begin(), values.end());
}

std::optional<Shape> to_dims(nb::handle object) {
  const bool is_list = PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
  if (const std::optional<Dim> single = is_list ? std::nullopt : to_dim(object))
    return Shape{*single};
  std::vector<Dim> values;
  if (!nb::try_cast(object, values)) return std::nullopt;
  return Shape(values.begin(), values.end());
}

Shape shape_from(const nb::args& arguments) {
  std::optional<Shape> values =
      to_dims(arguments.size() == 1 ? nb::handle(arguments[0]) : nb::handle(arguments));
  if (values) return std::move(*values);
  throw nb::type_error(
      fmt::format("expected integers or one sequence of them, not {}", nb::repr(arguments).c_str())
          .c_str());
}

void bind_dtype(nb::module_& module) {
  const auto name_of = [](const DTypeObject& self) { return std::string(to_string(self.dtype)); };
  nb::class_<DTypeObject>(module, "DType",
                          "The type of a tensor's elements, such as `upslope.float32`.\n\n"
                          "It compares equal to NumPy's type and to its name, and an argument that "
                          "takes it takes those too.")
      .def_prop_ro("name", name_of, "NumPy's name for the type, such as 'float32'.")
      .def_prop_ro(
          "itemsize", [](const DTypeObject& self) { return item_size(self.dtype); },
          "The size of one element, in bytes.")
      .def_prop_ro(
          "is_floating_point", [](const DTypeObject& self) { return is_floating(self.dtype); },
          "Whether it is float16, bfloat16, float32 or float64.")
      .def_prop_ro(
          "dtype", [=](const DTypeObject& self) { return numpy().attr("dtype")(name_of(self)); },
          "The same type as NumPy's, which lets NumPy take this object as a `dtype`.")
      .def(
          "__eq__",
          [](const DTypeObject& self, nb::handle other) {
            DType dtype{};
            return try_convert(dtype, [&] { return to_dtype(other); }) && dtype == self.dtype;
          },
          nb::arg("other").none())
      .def("__hash__", [](const DTypeObject& self) { return static_cast<int>(self.dtype); })
      .def("__reduce__", name_of)
      .def("__repr__", [=](const DTypeObject& self) { return "upslope." + name_of(self); })
      .attr("__module__") = "upslope";
  for (int number = 0; number < kDTypeCount; ++number) {
    dtype_objects.at(number) = nb::cast(DTypeObject{static_cast<DType>(number)}).release();
  }
  module.def("_dtype_named", [](const std::string& name) { return parse_dtype(name).value(); });
}

}  // namespace upslope::python
