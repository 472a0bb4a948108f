// New tensors, and conversions of type and device.
#include <algorithm>

#include "bindings/arrays.h"
#include "bindings/creators.h"
#include "bindings/memory_order.h"
#include "bindings/operators.h"
#include "core/dtype.h"
#include "core/jit_tracer.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/selection.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;
using Filler = Tensor (*)(const Shape&, DType);

// The type that Python's numbers give a new tensor.
DType type_of_numbers(const Tensors& numbers) {
  const DType dtype = result_type(numbers);
  const bool are_plain =
      std::ranges::all_of(numbers, [](const Tensor& x) { return x.impl().is_number; });
  return is_floating(dtype) && are_plain ? default_float() : dtype;
}

Tensor filled(const Shape& shape, const Tensor& value, DType dtype) {
  return full(shape, check_representable("full", value, dtype), dtype);
}

std::string new_doc(std::string_view name) {
  return fmt::format("As `upslope.{}`, but by default with this tensor's type and device.", name);
}

void define_filled(Scopes& scopes) {
  const std::pair<std::string, Filler> fillers[] = {{"empty",
                                                     [](const Shape& shape, DType dtype) {
                                                       return eager_tracer() != nullptr ||
                                                                      jit_tracer() != nullptr
                                                                  ? zeros(shape, dtype)
                                                                  : empty(to_sizes(shape), dtype);
                                                     }},
                                                    {"ones", ones},
                                                    {"zeros", zeros}};
  for (const auto& [name, filler] : fillers) {
    const Filler fill = filler;
    const char* const doc =
        name == "empty" ? "A new tensor of the given shape, whose values are not set." : "";
    define(
        scopes.functions, name, doc,
        [fill](OptionalDType dtype, const Shape& sizes) {
          return fill(sizes, dtype.value_or(default_float()));
        },
        "size"_a);
    define(
        scopes.functions, name, "",
        [fill](OptionalDType dtype, const nb::args& sizes) {
          return fill(shape_from(sizes), dtype.value_or(default_float()));
        },
        "sizes"_a);
    define(
        scopes.functions, name + "_like", like_doc(name),
        [fill](OptionalDType dtype, const Tensor& x) {
          return fill(x.shape(), dtype.value_or(x.dtype()));
        },
        "input"_a);
    define(
        scopes.methods, "new_" + name, new_doc(name),
        [fill](OptionalDType dtype, const Tensor& x, const Shape& sizes) {
          return fill(sizes, dtype.value_or(x.dtype()));
        },
        "input"_a, "size"_a);
    define(
        scopes.methods, "new_" + name, "",
        [fill](OptionalDType dtype, const Tensor& x, const nb::args& sizes) {
          return fill(shape_from(sizes), dtype.value_or(x.dtype()));
        },
        "input"_a, "sizes"_a);
  }
  define(
      scopes.functions, "full", "By default the type is that of the value: bool, int64 or float32.",
      [](OptionalDType dtype, const Shape& sizes, const Tensor& value) {
        return filled(sizes, value, dtype.value_or(type_of_numbers({value})));
      },
      "size"_a, "fill_value"_a);
  define(
      scopes.functions, "full_like", like_doc("full"),
      [](OptionalDType dtype, const Tensor& x, const Tensor& value) {
        return filled(x.shape(), value, dtype.value_or(x.dtype()));
      },
      "input"_a, "fill_value"_a);
  define(
      scopes.methods, "new_full", new_doc("full"),
      [](OptionalDType dtype, const Tensor& x, const Shape& sizes, const Tensor& value) {
        return filled(sizes, value, dtype.value_or(x.dtype()));
      },
      "input"_a, "size"_a, "fill_value"_a);
}

// arange(end) or arange(start, end, step). Integers may be the dynamic sizes of an export.
Tensor arange_from_python(OptionalDType dtype, nb::handle first, nb::handle second,
                          nb::handle stride) {
  const nb::object terms[] = {second.is_none() ? nb::int_(0) : nb::borrow(first),
                              nb::borrow(second.is_none() ? first : second),
                              stride.is_none() ? nb::int_(1) : nb::borrow(stride)};
  const std::optional<Shape> sizes = to_dims(nb::make_tuple(terms[0], terms[1], terms[2]));
  if (sizes && !is_static(*sizes))
    return arange_of_sizes((*sizes)[0], (*sizes)[1], (*sizes)[2].number(),
                           dtype.value_or(DType::int64));
  Tensors numbers;
  for (const nb::object& term : terms) {
    numbers.push_back(to_operand(term));
    if (!numbers.back().defined()) fail("arange: takes numbers, not {}", type_name_of(term));
  }
  return arange_of_numbers(numbers[0], numbers[1], numbers[2],
                           dtype.value_or(type_of_numbers(numbers)));
}

void define_sequences(nb::module_& scope) {
  define(scope, "arange",
         "`arange(start, end, step)` counts from `start` in steps of `step`, which may be negative "
         "or a fraction. Integers give int64, and floats float32.",
         arange_from_python, "start"_a, "end"_a = nb::none(), "step"_a = nb::none());
  define(
      scope, "linspace", "",
      [](OptionalDType dtype, double start, double end, Dim steps) {
        return linspace(start, end, steps, dtype.value_or(default_float()));
      },
      "start"_a, "end"_a, "steps"_a);
  define(
      scope, "eye", "",
      [](OptionalDType dtype, Dim rows, std::optional<Dim> columns) {
        return eye(rows, columns.value_or(rows), dtype.value_or(default_float()));
      },
      "n"_a, "m"_a = nb::none());
}

Tensor convert(const Tensor& x, const nb::args& targets, OptionalDType dtype, DeviceName device,
               bool copy) {
  for (const nb::handle target : targets) {
    if (const Tensor* other = find_tensor(target)) {
      dtype = other->dtype();
      device = other->device();
    } else if (const OptionalDType named = to_dtype(target)) {
      dtype = named;
    } else if (nb::isinstance<nb::int_>(target) || nb::isinstance<nb::bool_>(target)) {
      throw nb::next_overload();
    } else if (!target.is_none()) {
      device = nb::str(target).c_str();
    }
  }
  const Tensor result = cast(device ? to_device(x, *device) : x, dtype.value_or(x.dtype()));
  return copy && result.shared_impl() == x.shared_impl() ? clone(x) : result;
}

void define_conversions(Scopes& scopes) {
  nb::module_& methods = scopes.methods;
  methods.def("to", convert, "input"_a, "targets"_a, "dtype"_a = nb::none(),
              "device"_a = nb::none(), "copy"_a = false,
              "The tensor in another type, on another device, or both.\n\n"
              "It takes `x.to(dtype)`, `x.to(device)`, `x.to(device, dtype)`, or `x.to(other)` for "
              "those of another tensor. If nothing changes, the result is the tensor itself, "
              "unless `copy` is set.");
  methods.def("type", cast, "input"_a, "dtype"_a, "@copydoc cast");
  methods.def(
      "type_as",
      [](const Tensor& x, const Tensor& other) {
        return cast(to_device(x, device_of(other)), other.dtype());
      },
      "input"_a, "other"_a, "The tensor in the type of `other`, and on its device.");
  methods.def(
      "cpu", [](const Tensor& x) { return to_device(x, "cpu"); }, "input"_a,
      "The tensor on the CPU: `to('cpu')`.");
  methods.def(
      "cuda", [](const Tensor& x) { return to_device(x, "cuda"); }, "input"_a,
      "The tensor on the first CUDA device: `to('cuda')`.");
  methods.def("contiguous", apparent_contiguous, "input"_a);
  for (const auto& [name, dtype] : {std::pair("bool", DType::boolean),
                                    {"byte", DType::uint8},
                                    {"short", DType::int16},
                                    {"int", DType::int32},
                                    {"long", DType::int64},
                                    {"half", DType::float16},
                                    {"bfloat16", DType::bfloat16},
                                    {"float", DType::float32},
                                    {"double", DType::float64}}) {
    methods.def(
        name, [dtype = dtype](const Tensor& x) { return cast(x, dtype); }, "input"_a,
        fmt::format("The tensor as {0}: `to(upslope.{0})`.", dtype).c_str());
  }
  scopes.both.def("clone", static_cast<Tensor (*)(const Tensor&)>(clone), "input"_a);
  scopes.both.def(
      "detach", [](const Tensor& x) { return x.detach(); }, "input"_a,
      "A tensor that shares the input's memory but has no history, so no gradient flows through "
      "it.");
  scopes.both.def(
      "numel", [](const Tensor& x) { return product(x.shape()); }, "input"_a,
      "The number of elements.");
  scopes.both.def(
      "is_floating_point", [](const Tensor& x) { return is_floating(x.dtype()); }, "input"_a,
      "Whether the elements are floats, of any width.");
}

// Python's numbers must fit the type that they are given. An array is cast, as by `to`.
Tensor from_data(nb::handle data, OptionalDType dtype, bool requires_grad) {
  PyObject* const raw = data.ptr();
  const bool is_plain =
      PyList_Check(raw) || PyTuple_Check(raw) || PyLong_Check(raw) || PyFloat_CheckExact(raw);
  if (!is_plain || !dtype || !is_integer(*dtype)) return copy_data(data, dtype, requires_grad);
  const Tensor values = borrow_array(data);
  if (values.dtype() != *dtype && values.numel() > 0) {
    const TracerScope untraced(nullptr);
    for (const Tensor& extreme : {amin(values), amax(values)})
      check_representable("tensor", extreme.item(), *dtype);
  }
  return copy_data(wrap(values), dtype, requires_grad);
}

void define_from_data(Scopes& scopes) {
  nb::module_& scope = scopes.functions;
  scope.def(
      "tensor",
      [](nb::handle data, OptionalDType dtype, const DeviceName& device, bool requires_grad) {
        return as_created(from_data(data, dtype, requires_grad), device ? device : default_device(),
                          requires_grad);
      },
      "data"_a, "dtype"_a = nb::none(), "device"_a = nb::none(), "requires_grad"_a = false,
      "A new tensor with a copy of the data: a number, nested lists, an array or a tensor.\n\n"
      "An array keeps its type. Python's integers give int64, and its floats float32, as do "
      "integers that require a gradient.");
  scope.def("as_tensor", as_tensor, "data"_a, "dtype"_a = nb::none(), "device"_a = nb::none(),
            "The data as a tensor, which shares the memory of an array or a tensor unless the type "
            "or the device must change.");
  scope.def("from_numpy", borrow_array, "array"_a,
            "A tensor that shares the memory of a NumPy array.");
  scope.def("from_dlpack", borrow_array, "array"_a,
            "A tensor that shares the memory of any library's array that supports DLPack.");
  define(
      scopes.methods, "new_tensor", new_doc("tensor"),
      [](OptionalDType dtype, const Tensor& x, nb::handle data) {
        return from_data(data, dtype.value_or(x.dtype()), false);
      },
      "input"_a, "data"_a);
}

}  // namespace

Tensor as_tensor(nb::handle data, OptionalDType dtype, const DeviceName& device) {
  const Tensor* tensor = find_tensor(data);
  if (tensor == nullptr && !nb::hasattr(data, "__dlpack__"))
    return as_created(from_data(data, dtype, false), device ? device : default_device(), false);
  const Tensor shared = tensor != nullptr ? *tensor : borrow_array(data);
  const Tensor result = cast(shared, dtype.value_or(shared.dtype()));
  return device ? to_device(result, *device) : result;
}

void define_creation(Scopes& scopes) {
  define_from_data(scopes);
  define_filled(scopes);
  define_sequences(scopes.functions);
  define_conversions(scopes);
}

}  // namespace upslope::python
