// What the bindings need of CPython beyond its limited API, which the wheel for Python 3.12 and
// later keeps to.
#pragma once

#include "bindings/bindings.h"
#include "upslope/small_vector.h"

namespace upslope::python {

// Borrowed references.
using Items = SmallVector<PyObject*, 8>;

// Each takes a list or a tuple.
inline PyObject* item_at(nb::handle sequence, Py_ssize_t index) {
  PyObject* const raw = sequence.ptr();
  return PyTuple_Check(raw) ? NB_TUPLE_GET_ITEM(raw, index) : NB_LIST_GET_ITEM(raw, index);
}
inline Py_ssize_t item_count(nb::handle sequence) { return Py_SIZE(sequence.ptr()); }
inline Items items_of(nb::handle sequence) {
  Items items;
  for (Py_ssize_t i = 0; i < item_count(sequence); ++i) items.push_back(item_at(sequence, i));
  return items;
}

// A class of the module `types`, such as "FunctionType".
inline PyTypeObject* interpreter_type(const char* name) {
  const nb::handle type = nb::object(nb::module_::import_("types").attr(name)).release();
  return reinterpret_cast<PyTypeObject*>(type.ptr());
}

// Finds where the instances of a class with nb::dynamic_attr keep their attributes. Unlike
// `__dict__`, it makes no dict for an instance that has none.
class DictSlot {
 public:
  // It makes no object that the garbage collector tracks, so that may call it too.
  explicit DictSlot(nb::handle type) : offset_(nb::cast<Py_ssize_t>(type.attr("__dictoffset__"))) {}

  PyObject*& of(nb::handle instance) const {
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(instance.ptr()) + offset_);
  }

 private:
  Py_ssize_t offset_;
};

// Whether this thread holds the interpreter lock.
inline bool holds_interpreter() {
#ifdef Py_LIMITED_API
  return PyThreadState_GetDict() != nullptr;  // from 3.12 on, the current state is the thread's own
#else
  return PyGILState_Check() != 0;
#endif
}

}  // namespace upslope::python
