#include "ops/statistics/searching.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "core/jit_tracer.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// A stable sort by each column in turn, from the last, puts whole rows in order.
Tensor lexicographic_order(const Tensor& rows) {
  Tensor order = to_device(arange(rows.dim(0)), device_of(rows));
  if (is_empty(rows)) return order;
  for (int64_t column = rows.size(1) - 1; column >= 0; --column) {
    check_interrupt();
    const Tensor keys = index_select(select(rows, 1, column), 0, order);
    order = index_select(order, 0, argsort(keys, 0, rows.dim(0), false));
  }
  return order;
}

DistinctValues distinct_values(const Tensor& x, std::optional<int64_t> axis, bool sorts) {
  const Tensor source = axis ? x : flatten(x);
  const int64_t along = wrap_axis("unique", axis.value_or(0), source.rank());
  const Tensor rows = flatten(unsqueeze(movedim(source.detach(), along, 0), -1), 1);
  const Tensor order = sorts ? lexicographic_order(rows) : Tensor();
  auto [firsts, counts, inverse] = find_runs(sorts ? index_select(rows, 0, order) : rows);
  if (sorts) {
    firsts = index_select(order, 0, firsts);
    inverse = scatter_slices(order, {&order, 1}, inverse, Combine::replace);
  }
  return {index_select(source, along, firsts), axis ? inverse : reshape(inverse, x.shape()),
          counts};
}

// For each of 0 to `length` - 1, the sum of the weights of the indices that equal it.
Tensor tally(const Tensor& indices, const Tensor& weights, Dim length, DType dtype) {
  return scatter_slices(repeated(0, {length}, dtype), {&indices, 1}, weights, Combine::add);
}

}  // namespace

// A binary search of all the values at once. Each answer lies from `low` to `low + length`.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  static const auto advance = make_program<3>(
      "advance",
      [](const Expr& low, const Expr& is_past, const Expr& step) { return low + is_past * step; });
  const auto rows_of = [](Shape shape) {
    if (!shape.empty()) shape.pop_back();
    return shape;
  };
  if (sorted.rank() == 0 ||
      (sorted.rank() > 1 && !may_be_equal(rows_of(sorted.shape()), rows_of(values.shape())))) {
    fail(
        "searchsorted: the sequence {} must be a vector, or differ from the values {} only in the "
        "last size",
        sorted.shape(), values.shape());
  }
  const GradMode unrecorded(false);
  const int64_t size = sorted.size(-1);
  if (size == 0) return to_device(zeros(values.shape(), DType::int64), device_of(sorted));
  Tensor low = repeated(0, values.shape(), DType::int64);
  for (int64_t length = size; length > 0; length /= 2) {
    const int64_t step = length - length / 2;
    const Tensor rest = slice(sorted, -1, step - 1, {});
    const Tensor probe = sorted.rank() == 1 ? index_select(rest, 0, low) : gather(rest, -1, low);
    low = elementwise(advance, {low, right ? le(probe, values) : lt(probe, values), step},
                      DType::int64);
  }
  if (!is_floating(values.dtype())) return low;
  return where(to_device(isnan(values), device_of(low)), size, low);
}

Tensor isin(const Tensor& x, const Tensor& candidates) {
  if (candidates.rank() == 0) return eq(x, candidates);
  if (is_empty(candidates)) return to_device(zeros(x.shape(), DType::boolean), device_of(x));
  const Tensor sorted = sort(flatten(candidates.detach()), 0, false).values;
  return eq(x, index_select(sorted, 0, searchsorted(slice(sorted, 0, {}, -1), x, false)));
}

Runs find_runs(const Tensor& rows) {
  const Dim count = rows.dim(0);
  const Tensor positions = to_device(arange(count), device_of(rows));
  const Tensor earlier = index_select(rows, 0, relu(positions - 1));
  const Tensor is_start = logical_or(eq(positions, 0), any(ne(rows, earlier), {1}));
  const Tensor starts = nonzero_positions(is_start);
  const Tensor ends = narrow(pad_axis(starts, 0, 0, 1, size_tensor(count)), 0, 1, starts.dim(0));
  return {starts, ends - starts, cumsum(is_start, 0, {}) - 1};
}

DistinctValues unique(const Tensor& x, std::optional<int64_t> axis) {
  return distinct_values(x, axis, /*sorts=*/true);
}

DistinctValues unique_consecutive(const Tensor& x, std::optional<int64_t> axis) {
  return distinct_values(x, axis, /*sorts=*/false);
}

Tensor bincount(const Tensor& x, const Tensor& weights, Dim min_length) {
  if (x.rank() != 1 || !is_integer(x.dtype()))
    fail("bincount: needs a vector of integers, not {} {}", x.dtype(), x.shape());
  if (weights.defined() && !may_be_equal(weights.shape(), x.shape()))
    fail("bincount: the weights {} must have the input's shape, {}", weights.shape(), x.shape());
  if (surely_less(min_length, 0)) fail("bincount: minlength cannot be {}", min_length);
  check_range(x, 0, INFINITY, []() -> std::string { return "bincount: {} is negative"; });
  const Tensor indices = cast(x, DType::int64);
  const Dim length = max(read_sizes(amax(pad_axis(indices, 0, 0, 1, -1)) + 1)[0], min_length);
  if (!weights.defined()) return tally(indices, 1, length, DType::int64);
  return tally(indices, weights, length,
               weights.dtype() == DType::float32 ? DType::float32 : DType::float64);
}

Tensor histc(const Tensor& x, int64_t bins, double lowest, double highest) {
  // Multiplying first puts a value on an edge into the right bin, but may overflow.
  static const auto place = make_program<4>(
      "histc", [](const Expr& value, const Expr& start, const Expr& width, const Expr& count) {
        const Expr scaled = (value - start) * count;
        return scalar::where(scalar::lt(scaled, INFINITY), scaled / width,
                             (value - start) / width * count);
      });
  if (bins < 1) fail("histc: bins must be at least 1, not {}", bins);
  if (lowest > highest) fail("histc: min, {}, is above max, {}", lowest, highest);
  check_sizes({bins});
  const DType compute = is_floating(x.dtype()) ? compute_type(x.dtype()) : DType::float64;
  const Tensor values = cast(flatten(x.detach()), compute);
  const bool is_given = lowest != highest || is_empty(x);
  const Tensor least = is_given ? cast(lowest, compute) : amin(values);
  const Tensor most = is_given ? cast(highest, compute) : amax(values);
  const Tensor margin = cast(eq(least, most), compute);  // an empty range has no bins
  const Tensor low = least - margin;
  const Tensor high = most + margin;
  check_range(high - low, 0, std::numeric_limits<double>::max(), []() -> std::string {
    return "histc: the range has the width {}; give a finite min and max";
  });
  const Tensor bin =
      cast(elementwise(place, {values, low, high - low, bins}, compute), DType::int64);
  const Tensor is_inside = logical_and(ge(values, low), le(values, high));
  const Tensor counts = tally(clamp(bin, 0, bins - 1), is_inside, bins, DType::int64);
  return cast(counts, x.dtype());
}

}  // namespace upslope
