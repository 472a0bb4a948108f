#include "bindings/nests.h"

#include <bit>

#include "bindings/arrays.h"

namespace upslope::python {
namespace {

// An outline lists each value as a tag, and then what the comment here says.
enum class Tag : uint8_t {
  tensor,
  sequence,   // its type and length, then its items
  mapping,    // its type and keys, then its values
  dataclass,  // the same, for its attributes
  real,       // its bits, since 0.0 == -0.0 and NaN != NaN
  value,      // its type and itself
  object,     // its address, and its position in `objects`
};

nb::handle imported(nb::handle& cache, const char* module, const char* name) {
  if (!cache) cache = nb::object(nb::module_::import_(module).attr(name)).release();
  return cache;
}

class Flattener {
 public:
  explicit Flattener(bool takes_arrays) : takes_arrays_(takes_arrays) {}

  FlatNest flatten(std::span<const nb::handle> values) {
    for (const nb::handle value : values) add(value, 0);
    nest_.outline = nb::steal<nb::tuple>(PyTuple_New(std::ssize(tokens_)));
    for (Py_ssize_t i = 0; i < std::ssize(tokens_); ++i)
      PyTuple_SET_ITEM(nest_.outline.ptr(), i, tokens_[i].release().ptr());
    return std::move(nest_);
  }

 private:
  void emit(Tag tag, std::initializer_list<nb::handle> rest) {
    tokens_.push_back(nb::int_(static_cast<int>(tag)));
    for (const nb::handle token : rest) tokens_.push_back(nb::borrow(token));
  }

  void add(nb::handle value, int depth) {
    constexpr int kMaxDepth = 64;
    static nb::handle ndarray;
    static nb::handle ordered_dict;
    if (depth > kMaxDepth) fail("jit: an argument or a result contains itself");
    PyObject* const raw = value.ptr();
    const nb::handle type = value.type();
    if (const Tensor* tensor = find_tensor(value)) {
      emit(Tag::tensor, {});
      nest_.tensors.push_back(*tensor);
    } else if (PyTuple_CheckExact(raw) || PyList_CheckExact(raw) ||
               (PyTuple_Check(raw) && nb::hasattr(type, "_make"))) {
      emit(Tag::sequence, {type, nb::int_(PySequence_Fast_GET_SIZE(raw))});
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(raw); ++i)
        add(PySequence_Fast_GET_ITEM(raw, i), depth + 1);
    } else if (PyDict_CheckExact(raw) ||
               type.is(imported(ordered_dict, "collections", "OrderedDict"))) {
      add_entries(Tag::mapping, type, value, depth);
    } else if (PyFloat_CheckExact(raw)) {
      emit(Tag::real, {nb::int_(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(raw)))});
    } else if (PyLong_CheckExact(raw) || PyBool_Check(raw) || PyUnicode_CheckExact(raw) ||
               value.is_none()) {
      emit(Tag::value, {type, value});
    } else if (is_dynamic_size(value)) {
      add(nb::int_(value), depth);
    } else if (takes_arrays_ && type.is(imported(ndarray, "numpy", "ndarray"))) {
      emit(Tag::tensor, {});
      nest_.tensors.push_back(borrow_array(value));
      nest_.has_arrays = true;
    } else {
      add_object(value, depth);
    }
  }

  void add_entries(Tag tag, nb::handle type, nb::handle entries, int depth) {
    const nb::tuple keys = nb::len(entries) == 0 ? nb::tuple() : nb::tuple(entries);
    emit(tag, {type, keys});
    for (const nb::handle key : keys) add(entries[key], depth + 1);
  }

  // Built-in types compare by all of their value. A class's own __eq__ may leave some out.
  void add_object(nb::handle value, int depth) {
    const nb::handle type = value.type();
    auto* const raw_type = reinterpret_cast<PyTypeObject*>(type.ptr());
    const bool is_class = PyType_HasFeature(raw_type, Py_TPFLAGS_HEAPTYPE) != 0;
    if (is_class && raw_type->tp_call == nullptr && nb::hasattr(type, "__dataclass_fields__") &&
        nb::hasattr(value, "__dict__") && !PyDict_Check(value.ptr())) {
      nest_.objects.push_back(nb::borrow(type));
      return add_entries(Tag::dataclass, type, value.attr("__dict__"), depth);
    }
    if (!is_class && PyObject_Hash(value.ptr()) != -1) {
      emit(Tag::value, {type, value});
    } else {
      PyErr_Clear();
      emit(Tag::object,
           {nb::int_(reinterpret_cast<uintptr_t>(value.ptr())), nb::int_(nest_.objects.size())});
    }
    nest_.objects.push_back(nb::borrow(value));
  }

  bool takes_arrays_;
  FlatNest nest_;
  SmallVector<nb::object, 16> tokens_;
};

class Rebuilder {
 public:
  Rebuilder(const FlatNest& nest, TensorSpan tensors) : nest_(nest), tensors_(tensors) {}

  bool is_done() const { return position_ == nest_.outline.size(); }

  nb::object next() {
    const auto tag = static_cast<Tag>(nb::cast<int>(token()));
    if (tag == Tag::tensor) return wrap(tensors_[used_++]);
    const nb::handle first = token();
    if (tag == Tag::real) return nb::float_(std::bit_cast<double>(nb::cast<int64_t>(first)));
    const nb::handle second = token();
    if (tag == Tag::value) return nb::borrow(second);
    if (tag == Tag::object) return nest_.objects[nb::cast<size_t>(second)];
    if (tag == Tag::sequence) {
      nb::list items;
      for (auto left = nb::cast<size_t>(second); left > 0; --left) items.append(next());
      if (first.is(items.type())) return items;
      return first.ptr() == reinterpret_cast<PyObject*>(&PyTuple_Type) ? nb::tuple(items)
                                                                       : first.attr("_make")(items);
    }
    nb::object result = tag == Tag::mapping ? first() : first.attr("__new__")(first);
    const nb::object entries = tag == Tag::mapping ? result : result.attr("__dict__");
    for (const nb::handle key : second) entries[key] = next();
    return result;
  }

 private:
  nb::handle token() { return PyTuple_GET_ITEM(nest_.outline.ptr(), position_++); }

  const FlatNest& nest_;
  TensorSpan tensors_;
  size_t position_ = 0;
  size_t used_ = 0;
};

}  // namespace

FlatNest flatten_nests(std::span<const nb::handle> values, bool takes_arrays) {
  return Flattener(takes_arrays).flatten(values);
}

nb::tuple rebuild_nests(const FlatNest& nest, TensorSpan tensors) {
  SmallVector<nb::object, 2> values;
  for (Rebuilder rebuilder(nest, tensors); !rebuilder.is_done();)
    values.push_back(rebuilder.next());
  return to_tuple(values);
}

}  // namespace upslope::python
