#include "ops/sampling/multinomial.h"

#include <cmath>
#include <limits>

#include "core/error.h"
#include "ops/checks.h"
#include "ops/dispatch/devices.h"
#include "ops/distributions.h"
#include "ops/reduce/sequences.h"
#include "ops/statistics/searching.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

void check_total_weights(const Tensor& totals) {
  using Limits = std::numeric_limits<double>;
  check_range(totals, Limits::min(), Limits::max(), []() -> std::string {
    return "multinomial: each row of weights must have a finite sum above 0, not {}";
  });
}

// Each index is the number of running totals that a uniform point has reached.
Tensor draw_by_inversion(const Tensor& weights, Dim count) {
  const Tensor bounds = scan(ScanKind::sum, weights, -1);
  const Tensor totals = narrow(bounds, -1, bounds.dim(-1) - 1, 1);
  check_total_weights(totals);
  Shape shape = weights.shape();
  shape.back() = count;
  const Tensor points = to_device(draw_uniform(shape, DType::float64), device_of(weights)) * totals;
  return count == 1 ? sum(le(bounds, points), {-1}, /*keepdim=*/true)
                    : searchsorted(bounds, points, /*right=*/true);
}

// Each index arrives after an exponential time whose rate is its weight, and the first ones win.
Tensor draw_by_race(const Tensor& weights, Dim count) {
  check_total_weights(sum(weights, {-1}));
  const Tensor times = to_device(draw_exponential(weights.shape()), device_of(weights));
  return argsort(weights / times, -1, count, /*descending=*/true);
}

}  // namespace

Tensor multinomial(const Tensor& weights, Dim count, bool replacement) {
  if ((weights.rank() != 1 && weights.rank() != 2) || weights.dim(-1) == 0) {
    fail("multinomial: needs a vector or a matrix with some weights in each row, not {}",
         weights.shape());
  }
  if (surely_less(count, 1)) fail("multinomial: num_samples must be at least 1, not {}", count);
  if (!replacement && surely_less(weights.dim(-1), count)) {
    fail("multinomial: cannot draw {} of {} indices without replacement", count, weights.dim(-1));
  }
  const GradMode unrecorded(false);
  check_range(weights, 0, HUGE_VAL, []() -> std::string {
    return "multinomial: each weight must be at least 0, not {}";
  });
  // In float32, the sums over a large vocabulary would lose its rare words.
  const Tensor wide = cast(weights, DType::float64);
  return replacement || count == 1 ? draw_by_inversion(wide, count) : draw_by_race(wide, count);
}

}  // namespace upslope
