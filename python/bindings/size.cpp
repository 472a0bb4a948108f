#include "bindings/size.h"

namespace upslope::python {
namespace {

PyTypeObject* size_type = nullptr;

template <typename Function>
Function tuple_slot(int slot) {
  return reinterpret_cast<Function>(PyType_GetSlot(&PyTuple_Type, slot));
}

// Takes over the reference to `items`, which may be null after an error.
PyObject* as_size(PyObject* items) {
  const nb::object owned = nb::steal(items);
  return items != nullptr
             ? PyObject_CallFunctionObjArgs(reinterpret_cast<PyObject*>(size_type), items, nullptr)
             : nullptr;
}

PyObject* subscript(PyObject* self, PyObject* key) {
  PyObject* const found = tuple_slot<binaryfunc>(Py_mp_subscript)(self, key);
  return PySlice_Check(key) ? as_size(found) : found;
}

PyObject* concatenate(PyObject* left, PyObject* right) {
  if (!PyTuple_Check(left) || !PyTuple_Check(right)) Py_RETURN_NOTIMPLEMENTED;
  return as_size(tuple_slot<binaryfunc>(Py_sq_concat)(left, right));
}

}  // namespace

nb::object to_size(const Shape& shape) {
  const nb::tuple arguments = nb::make_tuple(to_tuple(shape));
  PyObject* const size = tuple_slot<newfunc>(Py_tp_new)(size_type, arguments.ptr(), nullptr);
  if (size == nullptr) throw nb::python_error();
  return nb::steal(size);
}

bool is_plain_tuple(PyObject* object) {
  return PyTuple_CheckExact(object) || Py_IS_TYPE(object, size_type);
}

void bind_size(nb::module_& module) {
  static PyType_Slot slots[] = {
      {Py_tp_doc, const_cast<char*>("A tensor's shape: a tuple that also has `numel`.")},
      {Py_mp_subscript, reinterpret_cast<void*>(subscript)},
      {Py_nb_add, reinterpret_cast<void*>(concatenate)},
      {0, nullptr}};
  static PyType_Spec specification = {"upslope._core.Size", 0, 0,
                                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  const nb::handle type =
      PyType_FromSpecWithBases(&specification, reinterpret_cast<PyObject*>(&PyTuple_Type));
  if (!type) throw nb::python_error();
  size_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  nb::cpp_function_def([](const Shape& self) { return product(self); }, nb::scope(type),
                       nb::name("numel"), nb::is_method(),
                       "The number of elements in a tensor of this shape.");
  module.attr("Size") = type;
}

}  // namespace upslope::python
