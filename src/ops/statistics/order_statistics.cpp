#include "ops/statistics/order_statistics.h"

#include "core/dtype.h"
#include "core/error.h"
#include "ops/checks.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/formulas.h"
#include "ops/statistics/searching.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// `choose` gets x with the axis last, and gives one position in each row, in an axis of size 1.
ValuesAndIndices pick_from_rows(std::string_view op, const Tensor& x, int64_t axis, bool keepdim,
                                FunctionRef<Tensor(const Tensor& rows)> choose) {
  if (x.rank() == 0) return pick_from_rows(op, unsqueeze(x, 0), axis, false, choose);
  axis = wrap_axis(op, axis, x.rank());
  if (x.dim(axis) == 0) fail("{}: axis {} of {} is empty", op, axis, x.shape());
  return pick_along(x, axis, movedim(choose(movedim(x.detach(), axis, -1)), -1, axis), keepdim);
}

Tensor position_of_kth(const Tensor& rows, Dim k) {
  return clone(narrow(argsort(rows, -1, k, false), -1, k - 1, 1));
}

// In each sorted row, the position of the last element that is not NaN, or 0 if there is none.
Tensor last_number(const Tensor& rows) { return relu(sum(eq(rows, rows), {-1}, true) - 1); }

// Reads sorted rows at fractional positions.
Tensor read_between(const Tensor& sorted, const Tensor& positions, const std::string& method) {
  const auto at = [&](const Tensor& whole) {
    return gather(sorted, -1, cast(whole, DType::int64));
  };
  if (method == "lower") return at(floor(positions));
  if (method == "higher") return at(ceil(positions));
  if (method == "nearest") return at(round(positions));
  if (method != "linear" && method != "midpoint") {
    fail(
        "quantile: interpolation is 'linear', 'lower', 'higher', 'nearest' or 'midpoint', not '{}'",
        method);
  }
  const Tensor below = at(floor(positions));
  const Tensor weight = method == "linear" ? positions - floor(positions) : 0.5;
  return below + (at(ceil(positions)) - below) * weight;
}

Tensor quantiles(const Tensor& x, const Tensor& q, std::optional<int64_t> axis, bool keepdim,
                 const std::string& interpolation, bool skips_nan) {
  if (!is_floating(x.dtype())) fail("quantile: needs floats, not {}; cast the input", x.dtype());
  if (q.rank() > 1) fail("quantile: q must be a number or a vector, not {}", q.shape());
  check_range(q, 0, 1, []() -> std::string { return "quantile: q must be from 0 to 1, not {}"; });
  if (x.rank() == 0) axis.reset();
  const int64_t along = axis ? wrap_axis("quantile", *axis, x.rank()) : 0;
  const Tensor rows = widen_half(axis ? movedim(x, along, -1) : flatten(x));
  if (rows.dim(-1) == 0) fail("quantile: {} has no elements to choose from", x.shape());

  constexpr int64_t kExactInFloat32 = 1 << 24;
  const DType precise = surely_less(kExactInFloat32, rows.dim(-1)) ? DType::float64 : rows.dtype();
  const Tensor fractions = to_device(cast(flatten(q), precise), device_of(x));
  // NaN is sorted last, so a row that has one reads it at the fraction 1.
  const Tensor positions = skips_nan ? fractions * last_number(rows)
                                     : where(any(isnan(rows), {-1}, true), 1, fractions) *
                                           (element_count(rows.shape(), {rows.rank() - 1}) - 1);
  const Tensor picked = read_between(sort(rows, -1, false).values, positions, interpolation);

  Shape shape = axis ? x.shape() : Shape(keepdim ? x.rank() : 0, 1);
  if (axis) shape[along] = 1;
  if (axis && !keepdim) shape.erase(along);
  if (q.rank() == 1) shape.insert(0, q.dim(0));
  return reshape(cast(movedim(picked, -1, 0), x.dtype()), shape);
}

}  // namespace

ValuesAndIndices kthvalue(const Tensor& x, Dim k, int64_t axis, bool keepdim) {
  return pick_from_rows("kthvalue", x, axis, keepdim, [&](const Tensor& rows) {
    if (surely_less(k, 1) || surely_less(rows.dim(-1), k))
      fail("kthvalue: k must be from 1 to {}, not {}", rows.dim(-1), k);
    return position_of_kth(rows, k);
  });
}

ValuesAndIndices median(const Tensor& x, int64_t axis, bool keepdim) {
  return pick_from_rows("median", x, axis, keepdim, [](const Tensor& rows) {
    const Tensor middle = position_of_kth(rows, ceil_div(rows.dim(-1), 2));
    return where(any(isnan(rows), {-1}, true), argmax(rows, -1, true), middle);
  });
}

ValuesAndIndices nanmedian(const Tensor& x, int64_t axis, bool keepdim) {
  return pick_from_rows("nanmedian", x, axis, keepdim, [](const Tensor& rows) {
    return gather(argsort(rows, -1, rows.dim(-1), false), -1, floor_divide(last_number(rows), 2));
  });
}

// The end of the first longest run is the element that has the most equal ones before it.
ValuesAndIndices mode(const Tensor& x, int64_t axis, bool keepdim) {
  return pick_from_rows("mode", x, axis, keepdim, [](const Tensor& rows) {
    const auto [sorted, order] = sort(rows, -1, false);
    const Tensor positions = to_device(arange(rows.dim(-1)), device_of(rows));
    return gather(order, -1, argmax(positions - searchsorted(sorted, sorted, false), -1, true));
  });
}

Tensor quantile(const Tensor& x, const Tensor& q, std::optional<int64_t> axis, bool keepdim,
                const std::string& interpolation) {
  return quantiles(x, q, axis, keepdim, interpolation, /*skips_nan=*/false);
}

Tensor nanquantile(const Tensor& x, const Tensor& q, std::optional<int64_t> axis, bool keepdim,
                   const std::string& interpolation) {
  return quantiles(x, q, axis, keepdim, interpolation, /*skips_nan=*/true);
}

}  // namespace upslope
