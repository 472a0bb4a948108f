#include "ops/distributions.h"

#include "core/dtype.h"
#include "core/error.h"
#include "ops/checks.h"
#include "ops/dispatch/devices.h"
#include "ops/random.h"
#include "upslope/ops.h"

namespace upslope {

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
