// Reductions and sorting.
#include <nanobind/stl/variant.h>

#include "bindings/results.h"
#include "ops/linalg/matrix_functions.h"
#include "ops/reduce/sequences.h"
#include "ops/reduce/vector_norms.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;
using Binary = Tensor (*)(const Tensor&, const Tensor&);
using Reducer = Tensor (*)(const Tensor&, const Ints&, bool);
using Finder = Tensor (*)(const Tensor&, std::optional<int64_t>, bool);

constexpr const char* kDTypeNote = "If `dtype` is given, the input is converted to it first.";

Tensor cast_if_given(const Tensor& x, std::optional<DType> dtype) {
  return dtype ? cast(x, *dtype) : x;
}

void define_plain_reductions(Scopes& scopes) {
  const std::pair<const char*, Reducer> plain[] = {
      {"all", all}, {"amax", amax}, {"amin", amin}, {"any", any}, {"logsumexp", logsumexp}};
  for (const auto& [name, reducer] : plain) {
    scopes.both.def(
        name,
        [reducer = reducer](const Tensor& x, const Axes& axes, bool keepdim) {
          // In PyTorch, dim=() reduces nothing in any and all, but every axis in the others.
          if (axes && axes->empty() && (reducer == Reducer(all) || reducer == Reducer(any)))
            return ne(x, false);
          return reducer(x, axes.value_or(Ints{}), keepdim);
        },
        "input"_a, "dim"_a = nb::none(), "keepdim"_a = false);
  }
  const std::pair<const char*, Reducer> typed[] = {{"mean", mean}, {"prod", prod}, {"sum", sum}};
  for (const auto& [name, reducer] : typed) {
    scopes.both.def(
        name,
        [reducer = reducer](const Tensor& x, const Axes& axes, bool keepdim,
                            std::optional<DType> dtype) {
          return cast_if_given(reducer(cast_if_given(x, dtype), axes.value_or(Ints{}), keepdim),
                               dtype);
        },
        "input"_a, "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(), "dtype"_a = nb::none(),
        kDTypeNote);
  }
  for (const auto& [name, function] :
       {std::pair("softmax", &softmax), std::pair("log_softmax", &log_softmax)}) {
    scopes.both.def(
        name,
        [name = name, function = function](const Tensor& x, int64_t axis,
                                           std::optional<DType> dtype) {
          if (dtype && !is_floating(*dtype))
            fail("{}: the dtype must be floating, not {}", name, *dtype);
          return function(cast_if_given(x, dtype), axis);
        },
        "input"_a, "dim"_a = -1, "dtype"_a = nb::none(), kDTypeNote);
  }
}

// `stable` and `sorted` are not read: the results always are so, which satisfies False too.
void define_sequences(Scopes& scopes) {
  scopes.both.def(
      "sort",
      [](const Tensor& x, int64_t axis, bool descending, std::optional<bool>) {
        return to_extremes(sort(x, axis, descending));
      },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a.none() = true);
  scopes.both.def(
      "argsort",
      [](const Tensor& x, int64_t axis, bool descending, bool) {
        if (x.rank() == 0) return sort(x.detach(), axis, descending).indices;
        return argsort(x.detach(), axis, x.dim(axis), descending);
      },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a = true,
      "The indices that put the elements in order along an axis: the second result of `sort`.");
  scopes.both.def(
      "topk",
      [](const Tensor& x, Dim k, int64_t axis, bool largest, bool) {
        return to_extremes(topk(x, k, axis, largest));
      },
      "input"_a, "k"_a, "dim"_a = -1, "largest"_a = true, "sorted"_a = true);
}

// The three forms of max or min, and argmax or argmin.
void define_extreme(Scopes& scopes, const std::string& name, Reducer of_all,
                    decltype(&max_along) along_axis, Binary pairwise, Finder finder) {
  const std::string doc = fmt::format(
      "The {0}imum of all elements, along one axis, or of two tensors.\n\n"
      "- `{0}(x)` is `a{0}(x)`.\n"
      "- `{0}(x, dim)` gives `(values, indices)`. The first of a tie wins, and gets the gradient.\n"
      "- `{0}(x, other)` is `{0}imum(x, other)`.",
      name);
  scopes.both.def(
      name.c_str(),
      [=](const Tensor& x, std::monostate, bool keepdim) { return of_all(x, {}, keepdim); },
      "input"_a, "dim"_a = nb::none(), "keepdim"_a = false, doc.c_str());
  scopes.both.def(
      name.c_str(),
      [=](const Tensor& x, int64_t axis, bool keepdim) {
        return to_extremes(along_axis(x, axis, keepdim));
      },
      "input"_a, "dim"_a, "keepdim"_a = false);
  scopes.both.def(
      name.c_str(), [=](const Tensor& a, const TensorObject& b) { return pairwise(a, b.tensor()); },
      "input"_a, "other"_a);
  scopes.both.def(("arg" + name).c_str(), finder, "input"_a, "dim"_a = nb::none(),
                  "keepdim"_a = false);
}

// var or std.
void define_spread(Scopes& scopes, const char* name, decltype(&var) spread, const char* doc) {
  scopes.both.def(
      name,
      [=](const Tensor& x, const nb::bool_& unbiased) {
        return spread(x, {}, static_cast<bool>(unbiased) ? 1 : 0, false);
      },
      "input"_a, "unbiased"_a, doc);
  scopes.both.def(
      name,
      [=](const Tensor& x, const Axes& axes, bool unbiased, bool keepdim,
          std::optional<double> correction) {
        if (!unbiased && correction.value_or(0) != 0)
          fail("{}: unbiased=False contradicts correction={}; give only one", name, *correction);
        return spread(x, axes.value_or(Ints{}), correction.value_or(unbiased ? 1 : 0), keepdim);
      },
      "input"_a, "dim"_a = nb::none(), "unbiased"_a = true, "keepdim"_a = false, nb::kw_only(),
      "correction"_a = nb::none(), "`unbiased=False` is the same as `correction=0`.");
}

Tensor norm_of_order(const Tensor& input, const std::optional<NormOrder>& p, const Axes& axes,
                     bool keepdim, std::optional<DType> dtype) {
  if (dtype && !is_floating(*dtype)) fail("norm: the dtype must be floating, not {}", *dtype);
  const Tensor x = cast_if_given(input, dtype);
  const auto order = p.value_or(2.0);
  const auto* name = std::get_if<std::string>(&order);
  if (name == nullptr || *name == "fro")
    return norm(x, name == nullptr ? std::get<double>(order) : 2, axes.value_or(Ints{}), keepdim);
  if (*name != "nuc") fail("norm: p is a number, 'fro' or 'nuc', not '{}'", *name);
  return matrix_norm(x, order, axes.value_or(axis_range(0, x.rank())), keepdim);
}

}  // namespace

void define_reductions(Scopes& scopes) {
  define_plain_reductions(scopes);
  define_extreme(scopes, "max", amax, max_along, maximum, argmax);
  define_extreme(scopes, "min", amin, min_along, minimum, argmin);
  define_sequences(scopes);
  define_spread(scopes, "var", var, "");
  define_spread(scopes, "std", standard_deviation, "@copydoc standard_deviation");
  scopes.both.def("norm", norm_of_order, "input"_a, "p"_a.none() = 2, "dim"_a = nb::none(),
                  "keepdim"_a = false, nb::kw_only(), "dtype"_a = nb::none(),
                  "A `p` of None or 'fro' is 2, and 'nuc' sums a matrix's singular values. If "
                  "`dtype` is given, the input is converted to it first.");
}

}  // namespace upslope::python
