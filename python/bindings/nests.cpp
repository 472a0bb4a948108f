#include "bindings/nests.h"

#include <bit>

#include "bindings/arrays.h"
#include "bindings/size.h"

namespace upslope::python {
namespace {

// An outline lists each value as a tag, and then what the comment here says.
enum class Tag : uint8_t {
  tensor,  // its class, or its address if it has attributes
  size,
  sequence,  // its type and length, then its items
  mapping,   // its length, then each key and its value
  record,    // the tuple that upslope/_records.py takes it apart into
  real,      // its bits, since 0.0 == -0.0 and NaN != NaN
  value,     // its type and itself
  object,    // its address, and its position in `objects`
};

nb::handle imported(nb::handle& cache, const char* module, const char* name) {
  if (!cache) cache = nb::object(nb::module_::import_(module).attr(name)).release();
  return cache;
}

class Flattener {
 public:
  // `older` is null for arguments.
  explicit Flattener(nb::handle older) : older_(older) {}

  FlatNest flatten(std::span<const nb::handle> values) {
    for (const nb::handle value : values) add(value, 0);
    nest_.outline = nb::steal<nb::tuple>(PyTuple_New(std::ssize(tokens_)));
    for (Py_ssize_t i = 0; i < std::ssize(tokens_); ++i)
      NB_TUPLE_SET_ITEM(nest_.outline.ptr(), i, tokens_[i].release().ptr());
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
    static nb::handle device;
    if (depth > kMaxDepth) fail("jit: an argument or a result contains itself");
    PyObject* const raw = value.ptr();
    const nb::handle type = value.type();
    if (const Tensor* tensor = find_tensor(value)) {
      add_tensor(value, *tensor);
    } else if (is_plain_tuple(raw) || PyList_CheckExact(raw) ||
               (PyTuple_Check(raw) && nb::hasattr(type, "_make"))) {
      emit(Tag::sequence, {type, nb::int_(item_count(raw))});
      for (Py_ssize_t i = 0; i < item_count(raw); ++i) add(item_at(raw, i), depth + 1);
    } else if (PyDict_CheckExact(raw)) {
      emit(Tag::mapping, {nb::int_(nb::len(value))});
      for (const auto [key, item] : nb::borrow<nb::dict>(value)) {
        add(key, depth + 1);
        add(item, depth + 1);
      }
    } else if (PyFloat_CheckExact(raw)) {
      emit(Tag::real, {nb::int_(std::bit_cast<int64_t>(PyFloat_AsDouble(raw)))});
    } else if (PyLong_CheckExact(raw) || PyBool_Check(raw) || PyUnicode_CheckExact(raw) ||
               value.is_none() || type.is(imported(device, "upslope._devices", "device"))) {
      emit(Tag::value, {type, value});
    } else if (is_dynamic_size(value) && older_) {
      emit(Tag::size, {});
      nest_.sizes.push_back(to_dim(value).value_or(0));
    } else if (is_dynamic_size(value)) {
      add(nb::int_(value), depth);
    } else if (!older_ && type.is(imported(ndarray, "numpy", "ndarray"))) {
      emit(Tag::tensor, {tensor_type()});
      nest_.tensors.push_back(borrow_array(value));
      nest_.has_arrays = true;
    } else {
      add_object(value, depth);
    }
  }

  // Code may ask for a tensor's class, and for attributes that a user has given it.
  void add_tensor(nb::handle value, const Tensor& tensor) {
    emit(Tag::tensor, {value.type()});
    nest_.tensors.push_back(tensor);
    PyObject* const attributes = attributes_of_tensor(value);
    if (attributes == nullptr || PyDict_Size(attributes) == 0) return;
    nest_.with_attributes.push_back(tensor);
    if (older_) return;
    tokens_.back() = nb::int_(reinterpret_cast<uintptr_t>(value.ptr()));
    nest_.objects.push_back(nb::borrow(value));
  }

  // Built-in types compare by all of their value. A class's own __eq__ may leave some out.
  void add_object(nb::handle value, int depth) {
    static nb::handle take_apart;
    const nb::handle type = value.type();
    if (PyCallable_Check(value.ptr()) == 0) {
      const nb::object parts = imported(take_apart, "upslope._records", "take_apart")(
          value, older_ ? older_ : nb::handle(Py_None));
      if (!parts.is_none()) {
        emit(Tag::record, {});
        return add(parts, depth + 1);
      }
    }
    const bool is_class =
        PyType_HasFeature(reinterpret_cast<PyTypeObject*>(type.ptr()), Py_TPFLAGS_HEAPTYPE) != 0;
    if (!is_class && PyObject_Hash(value.ptr()) != -1) {
      emit(Tag::value, {type, value});
    } else {
      PyErr_Clear();
      emit(Tag::object,
           {nb::int_(reinterpret_cast<uintptr_t>(value.ptr())), nb::int_(nest_.objects.size())});
    }
    nest_.objects.push_back(nb::borrow(value));
  }

  nb::handle older_;
  FlatNest nest_;
  SmallVector<nb::object, 16> tokens_;
};

class Rebuilder {
 public:
  Rebuilder(const FlatNest& nest, TensorSpan tensors, const Shape& sizes)
      : nest_(nest), tensors_(tensors), sizes_(sizes) {}

  bool is_done() const { return position_ == nest_.outline.size(); }

  nb::object next() {
    const auto tag = static_cast<Tag>(nb::cast<int>(token()));
    static nb::handle put_together;
    if (tag == Tag::size) return wrap(sizes_[used_sizes_++]);
    if (tag == Tag::record)
      return imported(put_together, "upslope._records", "put_together")(*next());
    const nb::handle first = token();
    if (tag == Tag::tensor) return wrap(tensors_[used_++]);
    if (tag == Tag::real) return nb::float_(std::bit_cast<double>(nb::cast<int64_t>(first)));
    if (tag == Tag::mapping) {
      nb::dict entries;
      for (auto left = nb::cast<size_t>(first); left > 0; --left) {
        const nb::object key = next();
        entries[key] = next();
      }
      return entries;
    }
    const nb::handle second = token();
    if (tag == Tag::value) return nb::borrow(second);
    if (tag == Tag::object) return nest_.objects[nb::cast<size_t>(second)];
    nb::list items;
    for (auto left = nb::cast<size_t>(second); left > 0; --left) items.append(next());
    if (first.is(items.type())) return items;
    if (first.ptr() == reinterpret_cast<PyObject*>(&PyTuple_Type)) return nb::tuple(items);
    return nb::getattr(first, "_make", first)(items);  // a named tuple, or a Size
  }

 private:
  nb::handle token() { return item_at(nest_.outline, position_++); }

  const FlatNest& nest_;
  TensorSpan tensors_;
  const Shape& sizes_;
  size_t used_sizes_ = 0;
  size_t position_ = 0;
  size_t used_ = 0;
};

}  // namespace

FlatNest flatten_arguments(nb::handle args, nb::handle kwargs) {
  return Flattener({}).flatten(std::array{args, kwargs});
}

FlatNest flatten_result(nb::handle result, nb::handle older) {
  return Flattener(older).flatten({&result, 1});
}

nb::tuple rebuild_nests(const FlatNest& nest, TensorSpan tensors, const Shape& sizes) {
  SmallVector<nb::object, 2> values;
  for (Rebuilder rebuilder(nest, tensors, sizes); !rebuilder.is_done();)
    values.push_back(rebuilder.next());
  return to_tuple(values);
}

}  // namespace upslope::python
