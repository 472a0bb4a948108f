#include "ops/conv/resample.h"

#include "ops/control.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Tensor inside(const Tensor& positions, Dim size) {
  return clamp(cast(positions, DType::int64), 0, size_tensor(size - 1));
}

// Maps positions beyond the ends of an axis to the elements that the padding copies.
Tensor folded(const Tensor& at, Dim length, Padding mode) {
  if (mode == Padding::edge) return inside(at, length);
  const Tensor size = size_tensor(length);
  if (mode == Padding::wrap) return remainder(at, size);
  const Tensor period = maximum(2 * size - 2, 1);
  const Tensor phase = remainder(at, period);
  return minimum(phase, period - phase);
}

}  // namespace

Tensor linear_weight(const Tensor& distance) { return relu(1 - abs(distance)); }

Tensor cubic_weight(const Tensor& distance, double slope) {
  const auto formula = [slope](const Expr& d) {
    return scalar::where(scalar::le(d, 1), ((slope + 2) * d - (slope + 3)) * d * d + 1,
                         scalar::where(scalar::lt(d, 2), (((d - 5) * d + 8) * d - 4) * slope, 0));
  };
  return elementwise(make_program<1>("cubic", formula), {abs(distance)}, distance.dtype());
}

Tensor sample_nearest(const Tensor& x, int64_t axis, const Tensor& at) {
  return index_select(x, axis, inside(at, x.dim(axis)));
}

Tensor sample_between(const Tensor& x, int64_t axis, const Tensor& at, const Resampling& how) {
  const int64_t plain_radius = how.cubic_slope ? 2 : 1;
  const Tensor scale = how.antialias_scale.defined() ? how.antialias_scale : Tensor(1.0);
  const Dim radius = read_sizes(cast(ceil(plain_radius / scale), DType::int64))[0];
  const Tensor taps =
      floor(at) + cast(positions_along(2 * radius, 0, 2) - size_tensor(radius - 1), at.dtype());
  const Tensor positions = inside(taps, x.dim(axis));
  const Tensor distance = (cast(taps, x.dtype()) - at) * scale;
  Tensor weights =
      how.cubic_slope ? cubic_weight(distance, *how.cubic_slope) : linear_weight(distance);
  if (how.excludes_outside) weights = where(eq(taps, positions), weights, 0);
  if (how.antialias_scale.defined() || how.excludes_outside)
    weights = weights / sum(weights, {0}, true);
  weights = mirror_on(device_of(x), weights);

  if (radius != plain_radius) {
    Shape shape(x.rank() - axis + 1, 1);
    shape[0] = 2 * radius;
    shape[1] = at.dim(0);
    return sum(index_select(x, axis, positions) * reshape(weights, shape), {axis});
  }
  // Term by term, which keeps the input's order in memory.
  Tensor total;
  for (int64_t tap = 0; tap < 2 * plain_radius; ++tap) {
    const Tensor term = index_select(x, axis, select(positions, 0, tap)) *
                        along_axis(select(weights, 0, tap), axis, x.rank());
    total = total.defined() ? total + term : term;
  }
  return total;
}

Tensor pad_from_inside(const Tensor& x, const Shape& before, const Shape& after, Padding mode) {
  Tensor result = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    result = pad_axis(result, axis, min(before[axis], 0), min(after[axis], 0));
    const Dim lead = max(before[axis], 0);
    const Tensor at = arange(lead + result.dim(axis) + max(after[axis], 0)) - size_tensor(lead);
    result = index_select(result, axis, folded(at, result.dim(axis), mode));
  }
  return result;
}

}  // namespace upslope
