// Operators that pick or place elements by index or mask.
#include "bindings/results.h"
#include "ops/movement/indexing.h"
#include "ops/movement/rearrange.h"
#include "ops/movement/subscript.h"
#include "ops/selection/arrangement.h"
#include "ops/selection/placement.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

// Writes only the elements that change, where it can.
Tensor scatter_into(std::string_view op, const Tensor& x, const Scatter& scatter) {
  autograd::update_by_scatter(op, scatter, [](FunctionRef<void()> write) { write(); });
  return x;
}

// Defines name(x, dim, index, operand) and the method name_, which `describe` and `combine` give.
void define_scatter(Scopes& scopes, const std::string& name, const char* operand,
                    decltype(&scatter) compute, decltype(&element_scatter) describe,
                    Combine combine, const char* doc = "") {
  scopes.both.def(name.c_str(), compute, "input"_a, "dim"_a, "index"_a, nb::arg(operand), doc);
  scopes.methods.def(
      (name + "_").c_str(),
      [=](const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values) {
        return scatter_into(name + "_", x, describe(x, axis, indices, values, combine));
      },
      "input"_a, "dim"_a, "index"_a, nb::arg(operand));
}

Tensor scatter_combining(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
                         const std::string& how) {
  if (how != "add" && how != "multiply")
    fail("scatter: reduce is 'add' or 'multiply', not '{}'; see scatter_reduce", how);
  return scatter_reduce(x, axis, indices, values, how == "add" ? "sum" : "prod", true);
}

void define_element_scatters(Scopes& scopes) {
  for (const char* operand : {"src", "value"}) {
    define_scatter(scopes, "scatter", operand, scatter, element_scatter, Combine::replace,
                   "A `reduce` of 'add' or 'multiply' combines them with the input's elements.");
    define_with_update(scopes, "scatter", scatter_combining, "dim"_a, "index"_a, nb::arg(operand),
                       nb::kw_only(), "reduce"_a);
  }
  define_scatter(scopes, "scatter_add", "src", scatter_add, element_scatter, Combine::add);
  define_with_update(scopes, "scatter_reduce", scatter_reduce, "dim"_a, "index"_a, "src"_a,
                     "reduce"_a, nb::kw_only(), "include_self"_a = true);
}

void define_slice_scatters(Scopes& scopes) {
  const auto scaled = [](const Tensor& values, const OptionalTensor& alpha) {
    return alpha ? values * *alpha : values;
  };
  for (const char* operand : {"src", "source"}) {
    scopes.both.def(
        "index_add",
        [=](const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
            const OptionalTensor& alpha) {
          return index_add(x, axis, indices, scaled(values, alpha));
        },
        "input"_a, "dim"_a, "index"_a, nb::arg(operand), nb::kw_only(), "alpha"_a = nb::none(),
        "If `alpha` is given, the slices are multiplied by it first.");
    scopes.methods.def(
        "index_add_",
        [=](const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
            const OptionalTensor& alpha) {
          return scatter_into("index_add_", x,
                              slice_scatter(x, axis, indices, scaled(values, alpha), Combine::add));
        },
        "input"_a, "dim"_a, "index"_a, nb::arg(operand), nb::kw_only(), "alpha"_a = nb::none());
  }
  define_scatter(scopes, "index_copy", "source", index_copy, slice_scatter, Combine::replace);
  define_scatter(scopes, "index_fill", "value", index_copy, slice_scatter, Combine::replace,
                 "A copy of the input with `value` in the slices at `index` along an axis.");
  scopes.both.def("index_put", index_put, "input"_a, "indices"_a, "values"_a,
                  "accumulate"_a = false);
  scopes.both.def(
      "index_put_",
      [](const Tensor& x, const std::vector<Tensor>& indices, const Tensor& values, bool adds) {
        return scatter_into("index_put_", x, index_scatter(x, indices, values, adds));
      },
      "input"_a, "indices"_a, "values"_a, "accumulate"_a = false);
}

Tensor repeat_equally(const Tensor& x, Dim times, std::optional<int64_t> axis,
                      std::optional<Dim> total) {
  Tensor result = repeat_interleave(x, times, axis);
  const Dim length = result.dim(axis.value_or(0));
  if (total && surely_differ(*total, length))
    fail("repeat_interleave: output_size must be {}, the sum of the repeats", length);
  return result;
}

Tensor repeat_by_counts(const Tensor& x, const Tensor& counts, std::optional<int64_t> axis,
                        std::optional<Dim> total) {
  const Tensor list = axis ? x : flatten(x);
  const int64_t along = wrap_axis("repeat_interleave", axis.value_or(0), list.rank());
  const Tensor each =
      product(counts.shape()) == 1 ? expand(flatten(counts), {list.dim(along)}) : counts;
  if (!may_be_equal(each.shape(), {list.dim(along)})) {
    fail("repeat_interleave: needs one count, or one for each of {} elements, not {}",
         list.dim(along), counts.shape());
  }
  return index_select(list, along, repeated_positions(each, total));
}

void define_repeats(Scopes& scopes) {
  const auto define = [&](auto function, const char* doc) {
    scopes.both.def("repeat_interleave", function, "input"_a, "repeats"_a, "dim"_a = nb::none(),
                    nb::kw_only(), "output_size"_a = nb::none(), doc);
  };
  define(repeat_equally, "");
  define(repeat_by_counts,
         "`repeats` may be a vector with a count for each element. `output_size` is their sum, "
         "which then need not be read.");
  scopes.both.def("repeat_interleave", repeated_positions, "input"_a, nb::kw_only(),
                  "output_size"_a = nb::none(),
                  "Given only counts, it repeats their positions: `[2, 1]` gives `[0, 0, 1]`.");
}

}  // namespace

void define_indexing(Scopes& scopes) {
  nb::module_& both = scopes.both;
  both.def(
      "index_select",
      [](const Tensor& x, int64_t axis, const Tensor& indices) {
        return contiguous(
            index_select(x, axis, indices.rank() == 0 ? unsqueeze(indices, 0) : indices));
      },
      "input"_a, "dim"_a, "index"_a);
  both.def("gather", gather, "input"_a, "dim"_a, "index"_a);
  both.def("take_along_dim", take_along_dim, "input"_a, "indices"_a, "dim"_a = nb::none());
  both.def("masked_select", masked_select, "input"_a, "mask"_a);
  define_with_update(scopes, "masked_scatter", masked_scatter, "mask"_a, "source"_a);
  both.def("nonzero", nonzero, "input"_a);
  both.def(
      "nonzero",
      [](const Tensor& x, bool is_tuple) -> nb::any {
        if (!is_tuple) return nb::borrow<nb::any>(wrap(nonzero(x)));
        return nb::borrow<nb::any>(to_tuple(unbind(nonzero(x.rank() == 0 ? flatten(x) : x), 1)));
      },
      "input"_a, nb::kw_only(), "as_tuple"_a,
      "With `as_tuple`, the columns come as a tuple, which can serve as a subscript.");
  define_element_scatters(scopes);
  define_slice_scatters(scopes);
  define_repeats(scopes);
}

}  // namespace upslope::python
