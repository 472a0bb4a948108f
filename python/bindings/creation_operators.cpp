#include <cmath>
#include <functional>

#include "bindings/arrays.h"
#include "bindings/memory_order.h"
#include "bindings/operators.h"
#include "core/dtype.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/random.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;
using OptionalDType = std::optional<DType>;
using Filler = Tensor (*)(const Shape&, DType);

// An exported model draws its own on each run.
template <bool IsNormal>
Tensor random_filler(const Shape& shape, DType dtype) {
  if (eager_tracer() != nullptr) return random_values(shape, dtype, IsNormal, {});
  return (IsNormal ? randn : rand)(to_sizes(shape), dtype);
}

Tensor uniform_like(const Tensor& x, DType dtype) { return random_filler<false>(x.shape(), dtype); }

Tensor filled(const Shape& shape, const Tensor& value, DType dtype) {
  return full(shape, fitting("full", value, dtype), dtype);
}

// True with the probabilities `p`, at each element of `x`. The draws are made in `dtype`.
Tensor bernoulli_like(const Tensor& x, const Tensor& p, DType dtype) {
  if (tracer() == nullptr && all(logical_and(ge(p, 0), le(p, 1))).item() == 0)
    fail("bernoulli: each probability must be from 0 to 1");
  return lt(to_device(uniform_like(x, dtype), device_of(x)), p);
}

// What is made like a tensor goes where that is.
template <typename First, typename... Rest>
DeviceName device_like(const First& first, const Rest&...) {
  if constexpr (std::is_same_v<First, Tensor>) {
    if (!is_cpu(device_of(first))) return first.device();
  }
  return std::nullopt;
}

// `make` takes the type, if one was given, and then the arguments that `names` name.
template <typename... Arguments, typename... Names>
void define_creator(nb::module_& scope, const char* name,
                    const std::function<Tensor(OptionalDType, Arguments...)>& make,
                    const Names&... names) {
  scope.def(
      name,
      [make](Arguments... arguments, OptionalDType dtype, const DeviceName& device,
             bool requires_grad) {
        const GradMode unrecorded(false);
        return as_created(make(dtype, arguments...), device ? device : device_like(arguments...),
                          requires_grad);
      },
      names..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "requires_grad"_a = false);
}

template <typename Make, typename... Names>
void define(nb::module_& scope, const std::string& name, Make make, const Names&... names) {
  define_creator(scope, name.c_str(), std::function(make), names...);
}

void define_filled(Scopes& scopes) {
  const std::pair<std::string, Filler> fillers[] = {
      {"empty",
       [](const Shape& shape, DType dtype) {
         return eager_tracer() != nullptr ? zeros(shape, dtype) : empty(to_sizes(shape), dtype);
       }},
      {"rand", random_filler<false>},
      {"randn", random_filler<true>},
      {"ones", ones},
      {"zeros", zeros}};
  for (const auto& [name, filler] : fillers) {
    const Filler fill = filler;
    define(
        scopes.functions, name,
        [fill](OptionalDType dtype, const Shape& sizes) {
          return fill(sizes, dtype.value_or(DType::float32));
        },
        "size"_a);
    define(
        scopes.functions, name,
        [fill](OptionalDType dtype, const nb::args& sizes) {
          return fill(shape_from(sizes), dtype.value_or(DType::float32));
        },
        "sizes"_a);
    define(
        scopes.functions, name + "_like",
        [fill](OptionalDType dtype, const Tensor& x) {
          return fill(x.shape(), dtype.value_or(x.dtype()));
        },
        "input"_a);
    if (name.starts_with("rand")) continue;
    define(
        scopes.methods, "new_" + name,
        [fill](OptionalDType dtype, const Tensor& x, const nb::args& sizes) {
          return fill(shape_from(sizes), dtype.value_or(x.dtype()));
        },
        "input"_a, "sizes"_a);
  }
  define(
      scopes.functions, "full",
      [](OptionalDType dtype, const Shape& sizes, const Tensor& value) {
        return filled(sizes, value, dtype.value_or(result_type({&value, 1})));
      },
      "size"_a, "fill_value"_a);
  define(
      scopes.functions, "full_like",
      [](OptionalDType dtype, const Tensor& x, const Tensor& value) {
        return filled(x.shape(), value, dtype.value_or(x.dtype()));
      },
      "input"_a, "fill_value"_a);
  define(
      scopes.methods, "new_full",
      [](OptionalDType dtype, const Tensor& x, const Shape& sizes, const Tensor& value) {
        return filled(sizes, value, dtype.value_or(x.dtype()));
      },
      "input"_a, "size"_a, "fill_value"_a);
}

Tensor stepping(OptionalDType dtype, const Tensors& terms) {
  const DType inferred = result_type(terms);
  const DType wide = is_floating(inferred) ? DType::float64 : DType::int64;
  const Tensor start = cast(terms[0], wide);
  const Tensor span = cast(terms[1], wide) - start;
  double count = std::ceil(span.item() / terms[2].item());
  if (!(std::abs(count) < 0x1p56)) fail("arange: the bounds must be finite, and the step not 0");
  // A double cannot tell large integers apart.
  if (wide == DType::int64) count = -floor_divide(-span, cast(terms[2], wide)).item();
  return cast(cast(arange(static_cast<int64_t>(std::max(count, 0.0))), wide) * terms[2] + start,
              dtype.value_or(inferred));
}

// Integers may be dynamic sizes.
Tensor counting(OptionalDType dtype, nb::handle first, nb::handle second, nb::handle stride) {
  const nb::object terms[] = {second.is_none() ? nb::int_(0) : nb::borrow(first),
                              nb::borrow(second.is_none() ? first : second),
                              stride.is_none() ? nb::int_(1) : nb::borrow(stride)};
  const std::optional<Shape> sizes = to_dims(nb::make_tuple(terms[0], terms[1], terms[2]));
  if (sizes && !is_static(*sizes)) {
    const int64_t step = (*sizes)[2].number();
    const Dim span = ((*sizes)[1] - (*sizes)[0]) * (step < 0 ? -1 : 1);
    const Tensor counts =
        arange(ceil_div(surely_not_negative(span) ? span : max(span, 0), std::abs(step)));
    return cast((*sizes)[0] == 0 && step == 1 ? counts : counts * step + size_tensor((*sizes)[0]),
                dtype.value_or(DType::int64));
  }
  Tensors numbers;
  for (const nb::object& term : terms) {
    numbers.push_back(to_operand(term));
    if (!numbers.back().defined()) fail("arange: takes numbers, not {}", type_name_of(term));
  }
  return stepping(dtype, numbers);
}

Tensor linspace(OptionalDType dtype, double start, double end, Dim steps) {
  const Tensor place = arange(steps, DType::float64);
  const Tensor last = cast(size_tensor(max(steps - 1, 1)), DType::float64);
  return cast(where(eq(place, last), end, place * ((end - start) / last) + start),
              dtype.value_or(DType::float32));
}

void define_sequences(nb::module_& scope) {
  define(scope, "arange", counting, "start"_a, "end"_a = nb::none(), "step"_a = nb::none());
  define(scope, "linspace", linspace, "start"_a, "end"_a, "steps"_a);
  define(
      scope, "eye",
      [](OptionalDType dtype, Dim rows, std::optional<Dim> columns) {
        return cast(eq(unsqueeze(arange(rows), 1), arange(columns.value_or(rows))),
                    dtype.value_or(DType::float32));
      },
      "n"_a, "m"_a = nb::none());
}

template <typename Draw, typename... Names>
void define_refill(nb::module_& scope, const char* name, Draw draw, const Names&... names) {
  scope.def(
      name,
      [draw](const Tensor& x, double first, double second) {
        copy_(x, draw(x, first, second));
        return x;
      },
      "input"_a, names...);
}

void define_random(Scopes& scopes) {
  nb::module_& scope = scopes.functions;
  define(
      scope, "randint",
      [](OptionalDType dtype, int64_t low, int64_t high, const Ints& sizes) {
        return randint(low, high, sizes, dtype.value_or(DType::int64));
      },
      "low"_a, "high"_a, "size"_a);
  define(
      scope, "randint",
      [](OptionalDType dtype, int64_t high, const Ints& sizes) {
        return randint(0, high, sizes, dtype.value_or(DType::int64));
      },
      "high"_a, "size"_a);
  define(
      scope, "randperm",
      [](OptionalDType dtype, int64_t count) {
        const Tensor order = randperm(count);
        Tensor result = cast(order, dtype.value_or(DType::int64));
        if (dtype && any(ne(cast(result, DType::int64), order)).item() != 0)
          fail("randperm: {} cannot hold every number below {}; use a wider type", *dtype, count);
        return result;
      },
      "n"_a);
  scopes.both.def(
      "bernoulli",
      [](const Tensor& p) {
        return cast(bernoulli_like(p, p, compute_type(p.dtype())), p.dtype());
      },
      "input"_a);
  define_refill(
      scopes.methods, "uniform_",
      [](const Tensor& x, double low, double high) {
        const Tensor values = uniform_like(x, x.dtype()) * (high - low) + low;
        return where(eq(values, high), low, values);  // a draw may round up to the open end
      },
      "a"_a = 0.0, "b"_a = 1.0);
  define_refill(
      scopes.methods, "normal_",
      [](const Tensor& x, double mean, double spread) {
        return random_filler<true>(x.shape(), x.dtype()) * spread + mean;
      },
      "mean"_a = 0.0, "std"_a = 1.0);
  scopes.methods.def(
      "bernoulli_",
      [](const Tensor& x, double p) {
        copy_(x, bernoulli_like(x, p, DType::float32));
        return x;
      },
      "input"_a, "p"_a = 0.5);
}

// x.to(dtype), x.to(device), x.to(device, dtype) or x.to(other).
Tensor convert(const Tensor& x, const nb::args& targets, OptionalDType dtype, DeviceName device,
               bool copy) {
  for (const nb::handle target : targets) {
    if (const Tensor* other = find_tensor(target)) {
      dtype = other->dtype();
      device = other->device();
    } else if (const OptionalDType named = to_dtype(target)) {
      dtype = named;
    } else {
      device = nb::str(target).c_str();
    }
  }
  const Tensor result = cast(device ? to_device(x, *device) : x, dtype.value_or(x.dtype()));
  return copy && result.shared_impl() == x.shared_impl() ? clone(x) : result;
}

void define_conversions(Scopes& scopes) {
  nb::module_& methods = scopes.methods;
  methods.def("to", convert, "input"_a, "targets"_a, "dtype"_a = nb::none(),
              "device"_a = nb::none(), "copy"_a = false);
  methods.def("type", cast, "input"_a, "dtype"_a);
  methods.def(
      "type_as",
      [](const Tensor& x, const Tensor& other) {
        return cast(to_device(x, device_of(other)), other.dtype());
      },
      "input"_a, "other"_a);
  methods.def("cpu", [](const Tensor& x) { return to_device(x, "cpu"); }, "input"_a);
  methods.def("cuda", [](const Tensor& x) { return to_device(x, "cuda"); }, "input"_a);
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
    methods.def(name, [dtype = dtype](const Tensor& x) { return cast(x, dtype); }, "input"_a);
  }
  scopes.both.def("clone", static_cast<Tensor (*)(const Tensor&)>(clone), "input"_a);
  scopes.both.def("detach", [](const Tensor& x) { return x.detach(); }, "input"_a);
  scopes.both.def("numel", [](const Tensor& x) { return product(x.shape()); }, "input"_a);
  scopes.both.def(
      "is_floating_point", [](const Tensor& x) { return is_floating(x.dtype()); }, "input"_a);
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
      fitting("tensor", extreme.item(), *dtype);
  }
  return copy_data(wrap(values), dtype, requires_grad);
}

Tensor as_tensor(nb::handle data, OptionalDType dtype, const DeviceName& device) {
  const Tensor* tensor = find_tensor(data);
  if (tensor == nullptr && !nb::hasattr(data, "__dlpack__"))
    return as_created(from_data(data, dtype, false), device, false);
  const Tensor shared = tensor != nullptr ? *tensor : borrow_array(data);
  const Tensor result = cast(shared, dtype.value_or(shared.dtype()));
  return device ? to_device(result, *device) : result;
}

void define_from_data(Scopes& scopes) {
  nb::module_& scope = scopes.functions;
  scope.def(
      "tensor",
      [](nb::handle data, OptionalDType dtype, const DeviceName& device, bool requires_grad) {
        return as_created(from_data(data, dtype, requires_grad), device, requires_grad);
      },
      "data"_a, "dtype"_a = nb::none(), "device"_a = nb::none(), "requires_grad"_a = false,
      "A copy of the data. Python's floats give float32, as do integers that require a gradient.");
  scope.def("as_tensor", as_tensor, "data"_a, "dtype"_a = nb::none(), "device"_a = nb::none(),
            "Copies only if it must.");
  for (const char* name : {"from_numpy", "from_dlpack"}) {
    scope.def(name, borrow_array, "array"_a, "A tensor over the array's memory.");
  }
  define(
      scopes.methods, "new_tensor",
      [](OptionalDType dtype, const Tensor& x, nb::handle data) {
        return from_data(data, dtype.value_or(x.dtype()), false);
      },
      "input"_a, "data"_a);
}

}  // namespace

void define_creation(Scopes& scopes) {
  define_from_data(scopes);
  define_filled(scopes);
  define_sequences(scopes.functions);
  define_random(scopes);
  define_conversions(scopes);
}

}  // namespace upslope::python
