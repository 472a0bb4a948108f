#include "ops/distributions.h"

#include <cmath>
#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "core/integer_range.h"
#include "ops/checks.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/random.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The end of the run of whole numbers that the type holds, or that of int64.
int64_t last_whole_number(DType dtype) {
  if (is_floating(dtype)) return int64_t{1} << significant_bits(dtype);
  return item_size(dtype) == 8 ? std::numeric_limits<int64_t>::max()
                               : static_cast<int64_t>(range_of(dtype).second);
}

}  // namespace

Tensor draw_uniform(const Shape& shape, DType dtype) {
  return eager_tracer() != nullptr ? random_values(shape, dtype, false, {})
                                   : draw_floats(shape, dtype, false);
}

Tensor draw_normal(const Shape& shape, DType dtype) {
  return eager_tracer() != nullptr ? random_values(shape, dtype, true, {})
                                   : draw_floats(shape, dtype, true);
}

Tensor uniform_like(const Tensor& x, double low, double high) {
  const Tensor values = draw_uniform(x.shape(), x.dtype()) * (high - low) + low;
  return where(eq(values, high), low, values);  // a draw may round up to the open end
}

Tensor normal_like(const Tensor& x, double mean, double deviation) {
  return draw_normal(x.shape(), x.dtype()) * deviation + mean;
}

Tensor draw_exponential(const Shape& shape) {
  static const auto program =
      make_program<1>("exponential", [](const Expr& uniform) { return -scalar::log1p(-uniform); });
  return elementwise(program, {draw_uniform(shape, DType::float64)}, DType::float64);
}

Tensor exponential_like(const Tensor& x, double rate) {
  if (!is_floating(x.dtype())) fail("exponential_: needs a floating type, not {}", x.dtype());
  if (!(rate > 0)) fail("exponential_: lambd must be above 0, not {}", rate);
  return cast(draw_exponential(x.shape()) / rate, x.dtype());
}

Tensor integers_like(const Tensor& x, int64_t low, std::optional<int64_t> high) {
  const int64_t last = last_whole_number(x.dtype());
  if (high ? low >= *high : low > last)
    fail("random_: there is no {} from {} up to {}", x.dtype(), low, high.value_or(last));
  return draw_integers("random_", low, high ? *high - 1 : last, x.shape(), x.dtype());
}

Tensor normal(const Tensor& mean, const Tensor& deviation) {
  static const auto program =
      make_program<3>("normal", [](const Expr& center, const Expr& scale, const Expr& standard) {
        return standard * scale + center;
      });
  check_range(deviation, 0, HUGE_VAL,
              []() -> std::string { return "normal: std must be at least 0, not {}"; });
  const Tensors inputs{mean, deviation};
  const DType dtype = floating_type(result_type(inputs));
  Tensor standard =
      draw_normal(broadcast_shapes("normal", mean.shape(), deviation.shape()), compute_type(dtype));
  if (Device* gpu = find_gpu(inputs)) standard = to_device(standard, *gpu);
  const Tensor values = elementwise(program, {mean, deviation, standard}, dtype);
  // This blocks the gradient, but keeps the graph, through which a script may go backward.
  return is_recorded(inputs) ? where(true, values.detach(), values) : values;
}

Tensor normal_of_shape(double mean, double deviation, const Shape& shape, DType dtype) {
  if (!is_floating(dtype)) fail("normal: needs a floating type, not {}", dtype);
  return normal(expand(cast(mean, dtype), shape), deviation);
}

Tensor bernoulli_like(const Tensor& x, const Tensor& p, DType dtype) {
  check_range(p, 0, 1, []() -> std::string {
    return "bernoulli: each probability must be from 0 to 1, not {}";
  });
  return lt(to_device(draw_uniform(x.shape(), dtype), device_of(x)), p);
}

Tensor bernoulli(const Tensor& p) {
  return cast(bernoulli_like(p, p, compute_type(p.dtype())), p.dtype());
}

Tensor randperm_as(int64_t count, DType dtype) {
  const Tensor order = randperm(count);
  Tensor result = cast(order, dtype);
  if (dtype != DType::int64 && any(ne(cast(result, DType::int64), order)).item() != 0)
    fail("randperm: {} cannot hold every number below {}; use a wider type", dtype, count);
  return result;
}

Tensor channel_dropout_mask(const Tensor& x, double p) {
  if (x.rank() < 2) fail("dropout2d: needs axes for the batch and the channels, not {}", x.shape());
  Shape shape(x.rank(), 1);
  shape[0] = x.dim(0);
  shape[1] = x.dim(1);
  return dropout(to_device(ones(shape, x.dtype()), device_of(x)), p);
}

}  // namespace upslope
