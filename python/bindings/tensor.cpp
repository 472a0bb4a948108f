// The Tensor class, apart from its operators and its autograd.
#include "bindings/tensor.h"

#include "autograd/history.h"
#include "bindings/arrays.h"
#include "bindings/cycles.h"
#include "bindings/memory_order.h"
#include "bindings/modes.h"
#include "bindings/size.h"
#include "core/dtype.h"
#include "core/meta_device.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

nb::handle print_options;  // further keywords for NumPy, which upslope.torch may change

nb::object read_only_array(const Tensor& x) { return to_numpy(x, /*writable=*/false); }

nb::object item(const Tensor& x) {
  const double value = x.item();
  return is_floating(x.dtype()) ? nb::float_(value) : read_only_array(x).attr("item")();
}

nb::object device_object_of(const Tensor& x) {
  // Not set in its declaration, whose lock would be held while the import gives up the GIL.
  static nb::handle cpu;
  if (!cpu) cpu = nb::module_::import_("upslope._devices").attr("device")("cpu").release();
  return is_cpu(device_of(x)) ? nb::borrow(cpu) : cpu.type()(x.device());
}

int64_t to_index(const Tensor& x) {
  if (is_floating(x.dtype()) || x.numel() != 1) {
    throw nb::type_error("only a tensor of one integer can be used as an index");
  }
  return nb::cast<int64_t>(nb::int_(item(x)));
}

bool to_bool(const Tensor& x) {
  if (x.numel() == 1) return x.item() != 0;
  fail("a tensor of shape {} is neither true nor false; use any() or all()", x.shape());
}

std::string describe(const Tensor& x) {
  if (is_traced(x))
    return fmt::format("tensor(<exported>, size={}, dtype=upslope.{})", x.shape(), x.dtype());
  std::string notes;
  if (is_meta(x) || (x.numel() == 0 && x.rank() != 1))
    notes += fmt::format(", size={}", nb::repr(to_tuple(x.sizes())).c_str());
  if (x.dtype() != default_float() &&
      (x.numel() == 0 || (x.dtype() != DType::int64 && x.dtype() != DType::boolean))) {
    notes += fmt::format(", dtype=upslope.{}", x.dtype());
  }
  if (!is_cpu(device_of(x))) notes += fmt::format(", device='{}'", x.device());
  if (const auto& node = x.impl().history.node; x.requires_grad()) {
    notes += node->is_leaf() ? ", requires_grad=True" : ", grad_fn=<" + node->name() + ">";
  }
  if (is_meta(x)) return fmt::format("tensor(...{})", notes);
  const nb::object values = nb::module_::import_("numpy").attr("array2string")(
      read_only_array(x), "separator"_a = ", ", "prefix"_a = "tensor(",
      "floatmode"_a = "maxprec_equal", **print_options);
  return fmt::format("tensor({}{})", nb::cast<std::string>(values), notes);
}

nb::object format(const Tensor& x, const nb::str& specification) {
  const nb::object value = x.rank() == 0 ? item(x) : nb::cast(describe(x));
  const bool formats_number = x.numel() == 1 && nb::len(specification) > 0;
  return (formats_number ? item(x) : value).attr("__format__")(specification);
}

Ints strides_of(const Tensor& x) {
  layout_of(x);  // an export's strides would hold only for its examples
  const Layout layout = apparent_layout(x);
  // A kernel may give an axis of size 1 any stride.
  const bool is_row_major = !x.impl().base && layout.is_contiguous();
  return is_row_major ? contiguous_layout(layout.dtype, layout.sizes).strides : layout.strides;
}

// Another library sees the actual strides.
Tensor in_apparent_order(const Tensor& x) {
  materialize_order(x);
  return x;
}

nb::object to_array(const Tensor& x, nb::handle dtype, std::optional<bool> copy) {
  return to_numpy_as(in_apparent_order(x), dtype, copy);
}

void construct(nb::pointer_and_handle<TensorObject> self, nb::handle data,
               std::optional<DType> dtype, const DeviceName& device, bool requires_grad) {
  // PyTorch's Tensor(3) has three elements that are not set; Tensor([1, 2]) is floating.
  const bool is_array = nb::hasattr(data, "dtype");
  if (!is_array && PyLong_Check(data.ptr()))
    fail("Tensor takes data, not sizes; use tensor(n) or empty(n)");
  if (!is_array && !dtype) dtype = default_float();
  const Tensor* source = find_tensor(data);
  const Tensor values =
      source != nullptr && !dtype ? source->detach() : copy_data(data, dtype, requires_grad);
  new (self.p) TensorObject(as_created(values, device, requires_grad), self.h.ptr());
  track(self.p->tensor());
}

// What identifies the storage, its size in bytes, and the tensor's offset in elements.
nb::tuple describe_storage(const Tensor& x) {
  layout_of(in_apparent_order(x));
  const Storage& storage = *x.impl().storage;
  const void* const start = storage.is_on_cpu() ? storage.address().handle : &storage;
  return nb::make_tuple(reinterpret_cast<uintptr_t>(start), storage.bytes(),
                        x.impl().offset / static_cast<int64_t>(item_size(x.dtype())));
}

// As pickle and copy.deepcopy take it.
nb::tuple reduce(nb::handle self) {
  const auto x = nb::cast<Tensor>(self);
  if (!autograd::is_leaf(x))
    fail("a computed tensor cannot be pickled or deep-copied; detach it first");
  nb::dict state = nb::cast<nb::dict>(self.attr("__dict__").attr("copy")());
  // A meta tensor has no values to keep.
  const Tensor values = is_meta(x) ? expand(zeros({}, x.dtype()), x.shape()) : x;
  return nb::make_tuple(tensor_type(),
                        nb::make_tuple(read_only_array(values), to_string(x.dtype()).data(),
                                       x.device(), x.requires_grad()),
                        state);
}

}  // namespace

Tensor copy_data(nb::handle data, std::optional<DType> dtype, bool requires_grad) {
  nb::handle first = data;
  while ((PyList_Check(first.ptr()) || PyTuple_Check(first.ptr())) && nb::len(first) > 0) {
    first = item_at(first, 0);
    if (first.is(data)) fail("tensor: the list contains itself");
  }
  const Tensor size = dynamic_size_as_tensor(data);
  const Tensor values = size.defined() ? size : borrow_array(data);
  const bool has_own_type = nb::hasattr(first, "dtype") || nb::hasattr(first, "__dlpack__");
  DType inferred = values.dtype();
  if (is_floating(inferred) ? !has_own_type : requires_grad) inferred = default_float();
  if (is_traced(values)) return clone(cast(values, dtype.value_or(inferred)));
  const TracerScope untraced(nullptr);
  Tensor copy = allocate_tensor(contiguous_layout(dtype.value_or(inferred), values.sizes()),
                                device_of(values));
  copy_(copy, values);
  return copy;
}

Tensor as_created(Tensor tensor, const DeviceName& device, bool requires_grad) {
  if (device) tensor = to_device(tensor, *device);
  if (EagerTracer* eager = eager_tracer()) return eager->adopt(tensor);
  if (requires_grad) tensor.set_requires_grad();
  return tensor;
}

void bind_tensor(nb::module_& module) {
  // nanobind's short cut for calling the class would bypass the __init__ that upslope.torch sets.
  constexpr int kVectorcallSlot = 82;  // Py_tp_vectorcall, which Python names only from 3.14 on
  static const PyType_Slot slots[] = {{kVectorcallSlot, nullptr},
                                      {Py_tp_traverse, reinterpret_cast<void*>(traverse_tensor)},
                                      {Py_tp_clear, reinterpret_cast<void*>(clear_tensor)},
                                      {0, nullptr}};
  TensorClass type(module, "Tensor", "An n-dimensional array that can record its gradient.",
                   nb::dynamic_attr(), nb::is_weak_referenceable(), nb::type_slots(slots));
  type.attr("__array_priority__") = 1000;  // so that `array * tensor` is left to the tensor
  type.def("__init__", construct, "data"_a, "dtype"_a = nb::none(), "device"_a = nb::none(),
           "requires_grad"_a = false)
      .def_prop_ro(
          "shape", [](const Tensor& x) { return to_size(x.shape()); },
          nb::sig("def shape(self) -> tuple[int, ...]"),
          "The size of each axis, as a `Size`, which is a tuple.")
      .def_prop_ro(
          "ndim", [](const Tensor& x) { return x.rank(); }, "The number of axes.")
      .def_prop_ro(
          "dtype", [](const Tensor& x) { return x.dtype(); },
          "The type of the elements, such as `upslope.float32`.")
      .def_prop_ro(
          "device", device_object_of, nb::sig("def device(self) -> typing.Any"),
          "The `device` that holds the elements. It is also the string of its name, such as 'cpu'.")
      .def(
          "dim", [](const Tensor& x) { return x.rank(); }, "The number of axes: `ndim`.")
      .def(
          "size", [](const Tensor& x) { return to_size(x.shape()); },
          nb::sig("def size(self) -> tuple[int, ...]"), "The size of each axis: `shape`.")
      .def(
          "size", [](const Tensor& x, int64_t axis) { return x.dim(axis); }, "dim"_a,
          "The size of one axis.")
      .def(
          "stride", [](const Tensor& x) { return strides_of(x); },
          "For each axis, how many elements apart in memory its neighbours are.")
      .def(
          "stride",
          [](const Tensor& x, int64_t axis) {
            return strides_of(x)[wrap_axis("stride", axis, x.rank())];
          },
          "dim"_a, "The stride of one axis.")
      .def(
          "element_size", [](const Tensor& x) { return item_size(x.dtype()); },
          "The size of one element, in bytes.")
      .def(
          "data_ptr",
          [](const Tensor& x) {
            return reinterpret_cast<uintptr_t>(address_of(in_apparent_order(x)).host());
          },
          "The address of the first element, as an integer.")
      .def(
          "is_contiguous", [](const Tensor& x) { return apparent_layout(x).is_contiguous(); },
          "Whether the elements lie in row-major order, with no gaps.")
      .def("item", item, nb::sig("def item(self) -> typing.Any"),
           "The only element of the tensor, as a Python number.")
      .def(
          "tolist", [](const Tensor& x) { return read_only_array(x).attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"),
          "The elements as nested lists of Python numbers. A 0-d tensor gives one number.")
      .def(
          "numpy", [](const Tensor& x) { return to_numpy(in_apparent_order(x)); },
          nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
          "A NumPy array that shares the tensor's memory.\n\n"
          "It is read-only while the tensor is saved for backward. bfloat16 comes as a float32 "
          "copy, and a GPU's tensor as a read-only copy.")
      .def("__array__", to_array, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
                   "numpy.typing.NDArray[typing.Any]"))
      .def("__dlpack__",
           [](const Tensor& x, const nb::kwargs& options) {
             return to_dlpack_capsule(in_apparent_order(x), options);
           })
      .def("__dlpack_device__", dlpack_device)
      .def("__len__",
           [](const Tensor& x) {
             if (x.rank() == 0) throw nb::type_error("a 0-d tensor has no length");
             return x.size(0);
           })
      .def("__bool__", to_bool)
      .def("__float__", [](const Tensor& x) { return x.item(); })
      .def("__int__", [](const Tensor& x) { return nb::int_(item(x)); })
      .def("__index__", to_index)
      .def("__hash__", [](const Tensor& x) { return reinterpret_cast<uintptr_t>(&x.impl()) / 16; })
      .def("__repr__", describe)
      .def("__format__", format, nb::sig("def __format__(self, specification: str, /) -> str"))
      .def("__reduce__", reduce, nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
  module.attr("_print_options") = print_options = nb::dict().release();
  print_options["precision"] = 4;
  module.def("_storage_of", describe_storage,
             nb::sig("def _storage_of(tensor: Tensor, /) -> tuple[int, int, int]"));
  module.def("_base_of", [](const Tensor& x) { return std::optional(Tensor(x.impl().base)); });
  module.def("_promote", promote);
}

}  // namespace upslope::python
