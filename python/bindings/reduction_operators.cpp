#include <nanobind/stl/variant.h>

#include <cmath>

#include "bindings/operators.h"
#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/einsum.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;
using Binary = Tensor (*)(const Tensor&, const Tensor&);
using Reducer = Tensor (*)(const Tensor&, const Ints&, bool);
using Finder = Tensor (*)(const Tensor&, std::optional<int64_t>, bool);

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
          // In PyTorch an empty list is no axes to any and all, but every axis to the others.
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
        "input"_a, "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(),
        "dtype"_a = nb::none());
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
        "input"_a, "dim"_a = -1, "dtype"_a = nb::none());
  }
}

nb::typed<nb::tuple, Tensor, Tensor> with_indices(const Tensor& values, const Tensor& indices) {
  static const nb::handle pair_type =
      nb::object(nb::module_::import_("upslope._results").attr("Extremes")).release();
  return nb::cast<nb::typed<nb::tuple, Tensor, Tensor>>(pair_type(values, indices));
}

// Sorting is always stable.
void define_sequences(Scopes& scopes) {
  const auto first = [](const Tensor& x, std::optional<Dim> count, int64_t axis, bool descending) {
    const Tensor list = x.rank() == 0 ? unsqueeze(x, 0) : x;
    if (count && surely_less(*count, 0)) fail("topk: k cannot be {}", *count);
    const Tensor indices = argsort(list, axis, count.value_or(list.dim(axis)), descending);
    const Ints dropped = x.rank() == 0 ? Ints{0} : Ints{};
    return std::pair(squeeze(gather(list, axis, indices), dropped), squeeze(indices, dropped));
  };
  scopes.both.def(
      "sort",
      [first](const Tensor& x, int64_t axis, bool descending, bool) {
        return std::apply(with_indices, first(x, {}, axis, descending));
      },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a = true);
  scopes.both.def(
      "argsort",
      [first](const Tensor& x, int64_t axis, bool descending, bool) {
        return first(x.detach(), {}, axis, descending).second;
      },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a = true);
  scopes.both.def(
      "topk",
      [first](const Tensor& x, Dim count, int64_t axis, bool largest, bool) {
        return std::apply(with_indices, first(x, count, axis, largest));
      },
      "input"_a, "k"_a, "dim"_a = -1, "largest"_a = true, "sorted"_a = true);
  scopes.both.def(
      "cumsum",
      [](const Tensor& x, int64_t axis, std::optional<DType> dtype) {
        const Tensor terms =
            cast(x, dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::int64));
        return x.rank() == 0 ? clone(terms) : scan(ScanKind::sum, terms, axis);
      },
      "input"_a, "dim"_a, nb::kw_only(), "dtype"_a = nb::none());
}

// max(x), max(x, y), and max(x, dim), which also gives the positions.
void define_extreme(Scopes& scopes, const std::string& name, Reducer extreme, Finder finder,
                    Binary pairwise) {
  const auto along_axis = [finder](const Tensor& x, int64_t axis, bool keepdim) {
    const Tensor indices = finder(x, axis, true);
    const Tensor values = x.rank() == 0 ? clone(x) : gather(x, axis, indices);
    const Ints dropped = keepdim || x.rank() == 0 ? Ints{} : Ints{axis};
    return with_indices(squeeze(values, dropped), squeeze(indices, dropped));
  };
  scopes.both.def(
      name.c_str(),
      [extreme](const Tensor& x, std::monostate, bool keepdim) { return extreme(x, {}, keepdim); },
      "input"_a, "dim"_a = nb::none(), "keepdim"_a = false);
  scopes.both.def(name.c_str(), along_axis, "input"_a, "dim"_a.noconvert(), "keepdim"_a = false);
  scopes.both.def(
      name.c_str(),
      [pairwise](const Tensor& a, const TensorObject& b) { return pairwise(a, b.tensor()); },
      "input"_a, "other"_a);
  scopes.both.def(("arg" + name).c_str(), finder, "input"_a, "dim"_a = nb::none(),
                  "keepdim"_a = false);
}

// With a gradient of 0 at 0, as in PyTorch, where the formula's could be infinite.
Tensor power_flat_at_zero(const Tensor& x, double exponent) {
  const auto raised = [&](const Tensor& base) {
    return exponent == 0.5 ? sqrt(base) : pow(base, exponent);
  };
  if (exponent > 1 || !is_recorded({&x, 1})) return raised(x);
  const Tensor is_zero = eq(x, 0);
  return where(is_zero, std::pow(0.0, exponent), raised(where(is_zero, 1, x)));
}

Tensor general_norm(const Tensor& magnitudes, double p, const Ints& axes, bool keepdim) {
  const auto plain = [&](const Tensor& terms) {
    return power_flat_at_zero(sum(power_flat_at_zero(terms, p), axes, keepdim), 1 / p);
  };
  if (std::abs(p) <= 1) return plain(magnitudes);
  // High powers soon leave the type's range, so the element that counts most is scaled to 1.
  const Ints reduced = reduction_axes("norm", axes, magnitudes.rank());
  const Tensor lead = reduce(p > 0 ? Reduction::max : Reduction::min, magnitudes.detach(), reduced,
                             true, magnitudes.dtype());
  const Tensor unit = where(logical_and(isfinite(lead), ne(lead, 0)), lead, 1);
  return plain(magnitudes / unit) * (keepdim ? unit : squeeze(unit, reduced));
}

Tensor norm(const Tensor& x, double p, const Axes& listed, bool keepdim) {
  const Ints axes = listed.value_or(Ints{});
  const DType dtype = floating_type(x.dtype());
  const Tensor wide = cast(x, compute_type(dtype));
  if (std::isinf(p)) return cast((p > 0 ? amax : amin)(abs(wide), axes, keepdim), dtype);
  if (p == 2) return cast(power_flat_at_zero(sum(square(wide), axes, keepdim), 0.5), dtype);
  if (p != 0 && p != 1) return cast(general_norm(abs(wide), p, axes, keepdim), dtype);
  // A count in a floating type keeps its history, with a gradient of 0.
  const Tensor terms =
      p == 1 ? abs(wide) : elementwise(program_of(ScalarOp::ne), {wide, 0}, wide.dtype());
  return cast(sum(terms, axes, keepdim), dtype);
}

void define_spreads(Scopes& scopes) {
  for (const bool is_root : {false, true}) {
    const auto spread = [is_root](const Tensor& x, const Axes& axes, bool unbiased, bool keepdim,
                                  std::optional<double> correction) {
      if (!unbiased && correction.value_or(0) != 0)
        fail("{}: unbiased=False contradicts correction={}; give only one", is_root ? "std" : "var",
             *correction);
      const DType dtype = floating_type(x.dtype());
      const Tensor variance = var(is_root ? cast(x, compute_type(dtype)) : x, axes.value_or(Ints{}),
                                  correction.value_or(unbiased ? 1 : 0), keepdim);
      return is_root ? cast(power_flat_at_zero(variance, 0.5), dtype) : variance;
    };
    scopes.both.def(
        is_root ? "std" : "var",
        [spread](const Tensor& x, const nb::bool_& unbiased) {
          return spread(x, {}, static_cast<bool>(unbiased), false, {});
        },
        "input"_a, "unbiased"_a);
    scopes.both.def(is_root ? "std" : "var", spread, "input"_a, "dim"_a = nb::none(),
                    "unbiased"_a = true, "keepdim"_a = false, nb::kw_only(),
                    "correction"_a = nb::none());
  }
  scopes.both.def("norm", norm, "input"_a, "p"_a = 2, "dim"_a = nb::none(), "keepdim"_a = false);
}

void define_products(Scopes& scopes) {
  scopes.both.def("matmul", matmul, "input"_a, "other"_a);
  scopes.functions.def(
      "einsum",
      [](const std::string& equation, const nb::args& given) {
        const bool is_listed =
            given.size() == 1 && (PyList_Check(given[0].ptr()) || PyTuple_Check(given[0].ptr()));
        std::vector<Tensor> operands;
        if (!nb::try_cast(is_listed ? nb::handle(given[0]) : nb::handle(given), operands))
          throw nb::type_error("einsum takes an equation and then tensors");
        return widening_einsum(equation, operands);
      },
      "equation"_a, "operands"_a);
  for (const auto& [name, rank] : {std::pair("dot", 1), std::pair("mm", 2), std::pair("bmm", 3)}) {
    const auto multiply = [name = name, rank = rank](const Tensor& a, const Tensor& b) {
      if (a.rank() == rank && b.rank() == rank) return matmul(a, b);
      fail("{}: needs two tensors with {} axes, not {} and {}; use matmul", name, rank, a.shape(),
           b.shape());
    };
    scopes.both.def(name, multiply, "input"_a, nb::arg(rank == 1 ? "tensor" : "mat2"));
  }
  scopes.both.def(
      "outer",
      [](const Tensor& a, const Tensor& b) {
        if (a.rank() == 1 && b.rank() == 1) return unsqueeze(a, 1) * b;
        fail("outer: needs two vectors, not {} and {}", a.shape(), b.shape());
      },
      "input"_a, "vec2"_a);
}

}  // namespace

void define_reductions(Scopes& scopes) {
  define_plain_reductions(scopes);
  define_extreme(scopes, "max", amax, argmax, maximum);
  define_extreme(scopes, "min", amin, argmin, minimum);
  define_sequences(scopes);
  define_spreads(scopes);
  define_products(scopes);
}

}  // namespace upslope::python
