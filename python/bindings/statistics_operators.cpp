// Scans, searches and order statistics.
#include "bindings/results.h"
#include "core/jit_tracer.h"
#include "ops/statistics/order_statistics.h"
#include "ops/statistics/scans.h"
#include "ops/statistics/searching.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

void define_scans(Scopes& scopes) {
  for (const auto& [name, scan] : {std::pair("cumsum", &cumsum), std::pair("cumprod", &cumprod)})
    define_with_update(scopes, name, scan, "dim"_a, nb::kw_only(), "dtype"_a = nb::none());
  scopes.both.def("logcumsumexp", logcumsumexp, "input"_a, "dim"_a);
  for (const auto& [name, scan] : {std::pair("cummax", &cummax), std::pair("cummin", &cummin)}) {
    scopes.both.def(
        name, [scan = scan](const Tensor& x, int64_t axis) { return to_extremes(scan(x, axis)); },
        "input"_a, "dim"_a);
  }
  scopes.both.def(
      "diff",
      [](const Tensor& x, int64_t times, int64_t axis, const OptionalTensor& prepend,
         const OptionalTensor& append) {
        return diff(x, times, axis, or_undefined(prepend), or_undefined(append));
      },
      "input"_a, "n"_a = 1, "dim"_a = -1, "prepend"_a = nb::none(), "append"_a = nb::none());
}

Tensor search_sequence(const Tensor& sequence, const Tensor& values, bool gives_int32, bool right,
                       const std::optional<std::string>& side, const OptionalTensor& sorter) {
  if (side && side != "left" && side != "right")
    fail("searchsorted: side is 'left' or 'right', not '{}'", *side);
  if (right && side == "left") fail("searchsorted: right=True contradicts side='left'");
  if (sorter && !may_be_equal(sorter->shape(), sequence.shape())) {
    fail("searchsorted: the sorter {} must have the sequence's shape, {}", sorter->shape(),
         sequence.shape());
  }
  const Tensor sorted = sorter ? gather(sequence, -1, *sorter) : sequence;
  return cast(searchsorted(sorted, values, right || side == "right"),
              gives_int32 ? DType::int32 : DType::int64);
}

void define_searches(Scopes& scopes) {
  scopes.functions.def("searchsorted", search_sequence, "sorted_sequence"_a, "input"_a,
                       nb::kw_only(), "out_int32"_a = false, "right"_a = false,
                       "side"_a = nb::none(), "sorter"_a = nb::none(),
                       "`side='right'` is `right=True`. `sorter` has the indices that sort a "
                       "sequence which is not sorted. The result is int64 unless `out_int32`.");
  scopes.functions.def(
      "bucketize",
      [](const Tensor& x, const Tensor& boundaries, bool gives_int32, bool right) {
        if (boundaries.rank() != 1)
          fail("bucketize: the boundaries must be a vector, not {}", boundaries.shape());
        return search_sequence(boundaries, x, gives_int32, right, {}, {});
      },
      "input"_a, "boundaries"_a, nb::kw_only(), "out_int32"_a = false, "right"_a = false,
      "For each element, the bucket between sorted boundaries that it falls in: "
      "`searchsorted(boundaries, input)`.");
  scopes.functions.def(
      "isin",
      [](const Tensor& x, const Tensor& candidates, bool, bool inverts) {
        return inverts ? logical_not(isin(x, candidates)) : isin(x, candidates);
      },
      "elements"_a, "test_elements"_a, nb::kw_only(), "assume_unique"_a = false, "invert"_a = false,
      "`invert` negates the result. It is right whatever `assume_unique` is.");
}

nb::any wanted_of(const DistinctValues& distinct, bool has_inverse, bool has_counts) {
  std::vector<Tensor> results{distinct.values};
  if (has_inverse) results.push_back(distinct.inverse);
  if (has_counts) results.push_back(distinct.counts);
  return nb::borrow<nb::any>(results.size() == 1 ? wrap(results[0])
                                                 : nb::object(to_tuple(results)));
}

void define_counts(Scopes& scopes) {
  // `sorted` is not read: the values always are so, which satisfies False too.
  scopes.both.def(
      "unique",
      [](const Tensor& x, bool, bool has_inverse, bool has_counts, std::optional<int64_t> axis) {
        return wanted_of(unique(x, axis), has_inverse, has_counts);
      },
      "input"_a, "sorted"_a = true, "return_inverse"_a = false, "return_counts"_a = false,
      "dim"_a = nb::none());
  scopes.both.def(
      "unique_consecutive",
      [](const Tensor& x, bool has_inverse, bool has_counts, std::optional<int64_t> axis) {
        return wanted_of(unique_consecutive(x, axis), has_inverse, has_counts);
      },
      "input"_a, "return_inverse"_a = false, "return_counts"_a = false, "dim"_a = nb::none());
  scopes.both.def(
      "bincount",
      [](const Tensor& x, const OptionalTensor& weights, Dim min_length) {
        return bincount(x, or_undefined(weights), min_length);
      },
      "input"_a, "weights"_a = nb::none(), "minlength"_a = 0);
  scopes.both.def("histc", histc, "input"_a, "bins"_a = 100, "min"_a = 0, "max"_a = 0);
}

void define_order_statistics(Scopes& scopes) {
  scopes.both.def(
      "kthvalue",
      [](const Tensor& x, Dim k, int64_t axis, bool keepdim) {
        return to_extremes(kthvalue(x, k, axis, keepdim));
      },
      "input"_a, "k"_a, "dim"_a = -1, "keepdim"_a = false);
  const auto along_axis = [](decltype(&median) pick) {
    return [pick](const Tensor& x, int64_t axis, bool keepdim) {
      return to_extremes(pick(x, axis, keepdim));
    };
  };
  scopes.both.def("mode", along_axis(mode), "input"_a, "dim"_a = -1, "keepdim"_a = false);
  for (const auto& [name, pick] :
       {std::pair("median", &median), std::pair("nanmedian", &nanmedian)}) {
    scopes.both.def(
        name,
        [pick = pick](const Tensor& x) {
          if (is_empty(x) && is_floating(x.dtype())) return mean(x);  // NaN
          return pick(flatten(x), 0, false).values;
        },
        "input"_a);
    scopes.both.def(name, along_axis(pick), "input"_a, "dim"_a, "keepdim"_a = false);
  }
  for (const auto& [name, function] :
       {std::pair("quantile", &quantile), std::pair("nanquantile", &nanquantile)}) {
    scopes.both.def(name, function, "input"_a, "q"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                    nb::kw_only(), "interpolation"_a = "linear");
  }
}

}  // namespace

void define_statistics(Scopes& scopes) {
  define_scans(scopes);
  define_searches(scopes);
  define_counts(scopes);
  define_order_statistics(scopes);
}

}  // namespace upslope::python
