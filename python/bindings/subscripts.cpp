// x[...] and x[...] = value.
#include "autograd/writes.h"
#include "bindings/arrays.h"
#include "bindings/kept_values.h"
#include "bindings/memory_order.h"
#include "bindings/operators.h"
#include "core/dtype.h"
#include "core/jit_tracer.h"
#include "ops/elementwise/selection.h"
#include "ops/movement/subscript.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

// An integer that is beyond the range of int64 is clamped to it.
int64_t to_position(nb::handle object) {
  const Py_ssize_t position = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (position == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return position;
}

Range to_range(nb::handle slice) {
#ifdef Py_LIMITED_API
  const nb::object start = slice.attr("start");
  const nb::object stop = slice.attr("stop");
  const nb::object step = slice.attr("step");
#else
  const auto& [head, start, stop, step] = *reinterpret_cast<PySliceObject*>(slice.ptr());
#endif
  const auto bound = [](nb::handle object) {
    if (object.is_none()) return std::optional<Dim>();
    return is_dynamic_size(object) ? to_dim(object) : std::optional<Dim>(to_position(object));
  };
  return {bound(start), bound(stop), nb::handle(step).is_none() ? 1 : to_position(step)};
}

Subscript to_subscript(nb::handle key) {
  if (key.is_none()) return NewAxis{};
  if (key.is(Py_Ellipsis)) return Ellipsis{};
  if (PySlice_Check(key.ptr())) return to_range(key);
  if (PyLong_Check(key.ptr()) && !PyBool_Check(key.ptr())) return Dim(to_position(key));
  if (is_dynamic_size(key)) return to_dim(key).value_or(0);
  Tensor indices = borrow_array(key);
  if (product(indices.shape()) == 0 && is_floating(indices.dtype()))
    return cast(indices, DType::int64);  // x[[]]
  if (is_floating(indices.dtype()))
    fail("indices must be integers or bools, not {}", indices.dtype());
  // A NumPy scalar, which has no __len__, is a position even if its type is uint8.
  if (indices.dtype() == DType::uint8 && nb::hasattr(key, "__len__")) return indices;
  if (indices.rank() == 0 && is_integer(indices.dtype()) && has_values(known(indices)))
    return Dim(to_position(key));
  return indices;
}

// Set once Upslope runs under PyTorch's name.
bool unpacks_nested_lists = false;

// Older programs build a list of subscripts, and do not make it a tuple. One that holds a slice,
// None or an ellipsis cannot be meant as indices. One that holds sequences or tensors is a single
// index to NumPy, but a tuple to PyTorch if it is short.
bool holds_subscripts(nb::handle key) {
  constexpr size_t kTooLongToUnpack = 32;
  if (!PyList_Check(key.ptr())) return PyTuple_Check(key.ptr());
  const bool unpacks = unpacks_nested_lists && nb::len(key) < kTooLongToUnpack;
  for (const nb::handle item : key) {
    if (PySlice_Check(item.ptr()) || item.is_none() || item.is(Py_Ellipsis)) return true;
    if (unpacks && nb::hasattr(item, "__len__")) return true;
  }
  return false;
}

Selection select_by(const Tensor& x, nb::handle key) {
  return raising_index_error([&] {
    std::vector<Subscript> subscripts;
    if (!holds_subscripts(key)) {
      subscripts.push_back(to_subscript(key));
    } else {
      for (const nb::handle item : key) subscripts.push_back(to_subscript(item));
    }
    return Selection(x, subscripts);
  });
}

Tensor get_item(const Tensor& x, nb::handle key) {
  const Selection selection = select_by(x, key);
  const Tensor result = raising_index_error([&] { return selection.read(); });
  const Tensor replacement = present(result, ResultOrder::row_major, std::array{&x});
  return replacement.defined() ? replacement : result;
}

void set_item(const Tensor& x, nb::handle key, nb::handle value) {
  Tensor values = to_operand(value);
  if (!values.defined()) {
    values = copy_data(value, x.dtype(), false);
    if (holds_tensor_needing_gradient(value))
      fail("cannot assign a list of tensors that require gradients; stack them first");
  }
  check_representable("index assignment", values, x.dtype());
  // One value under a mask needs no list of positions, whose length would depend on the data.
  if (const Tensor* mask = find_tensor(key); mask != nullptr && is_mask(*mask) &&
                                             values.rank() == 0 && mask->shape() == x.shape() &&
                                             &device_of(*mask) == &device_of(x)) {
    return autograd::update_elementwise("index assignment", x,
                                        [&] { return where(*mask, cast(values, x.dtype()), x); });
  }
  const Selection selection = select_by(x, key);
  const Tensor& target = selection.view();
  if (selection.has_indices()) {
    return autograd::update_by_scatter(
        "index assignment", raising_index_error([&] { return selection.assignment(values); }),
        [](FunctionRef<void()> write) { raising_index_error(write); });
  }
  while (values.rank() > target.rank() && values.dim(0) == 1) values = squeeze(values, {0});
  copy_(target, values);
}

}  // namespace

void raise_index_error(const Error& error) {
  const nb::object type = nb::module_::import_("upslope._results").attr("SubscriptError");
  PyErr_SetObject(type.ptr(), to_python_text(error.what()).ptr());
  throw nb::python_error();
}

void define_subscripts(Scopes&) {
  tensor_class()
      .def("__getitem__", get_item, nb::arg().none(),
           "Selects elements as NumPy does. Integers, slices, None and `...` give a view; a tensor "
           "or a list of indices, or a mask, gives a copy.")
      .def("__setitem__", set_item, nb::arg().none(), nb::arg(),
           "Writes a value, which is broadcast, to the elements that the subscript selects.")
      .def_static("_unpack_nested_lists", [](bool unpacks) { unpacks_nested_lists = unpacks; });
}

}  // namespace upslope::python
