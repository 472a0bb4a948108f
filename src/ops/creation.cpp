#include "ops/creation.h"

#include <cmath>

#include "core/error.h"
#include "kernels/cpu/movement/indexing.h"
#include "kernels/gpu/kernels.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes sizes_rule(std::span<const TensorType>, const Attrs& attrs) {
  return {{DType::int64, {std::ssize(attrs.get<Shape>("values"))}}};
}

KernelPtr sizes_kernel(const Operands&, const Attrs& attrs) {
  const Ints values = attrs.integers("values");
  return cpu::prepare_integers({values.begin(), values.end()});
}

TensorTypes iota_rule(std::span<const TensorType>, const Attrs& attrs) {
  return {{DType::int64, attrs.get<Shape>("shape")}};
}

KernelPtr iota_kernel(const Operands& operands, const Attrs&) {
  return operands.gpu != nullptr ? gpu::prepare_iota(operands)
                                 : cpu::prepare_iota(operands.outputs[0].count());
}

const Op kSizesOp{
    .name = "sizes", .min_inputs = 0, .shape_rule = sizes_rule, .kernel = sizes_kernel};
const Op kIotaOp{
    .name = "iota",
    .min_inputs = 0,
    .shape_rule = iota_rule,
    .kernel = iota_kernel,
    .has_gpu_kernel = true,
};
const OpRegistration kRegistration{&kSizesOp, &kIotaOp};

}  // namespace

Tensor sizes_tensor(const Shape& sizes) { return call_one(kSizesOp, {}, {{"values", sizes}}); }

Tensor size_tensor(Dim size) { return reshape(sizes_tensor({size}), {}); }

Tensor element_count(const Shape& shape, const Ints& axes) {
  Dim count = 1;
  for (const int64_t axis : axes) count = count * shape[axis];
  if (count.is_number()) return count.number();
  Tensor number = size_tensor(count);
  number.impl().is_number = true;
  return number;
}

Tensor positions_along(Dim count, int64_t axis, int64_t rank) {
  return along_axis(arange(count), axis, rank);
}

Tensor along_axis(const Tensor& values, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = product(values.shape());
  return reshape(values, shape);
}

Tensor repeated(const Tensor& value, const Shape& shape, DType dtype) {
  for (const Dim size : shape) {
    if (surely_less(size, 0)) fail("the shape {} has a negative size", shape);
  }
  return expand(cast(value, dtype), shape);
}

Tensor full(const Shape& shape, const Tensor& value, DType dtype) {
  return clone(repeated(value, shape, dtype));
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor arange(Dim count, DType dtype) {
  return cast(call_one(kIotaOp, {}, {{"shape", Shape{count}}}), dtype);
}

Tensor arange_of_numbers(const Tensor& start, const Tensor& end, const Tensor& step,
                         std::optional<DType> dtype) {
  const DType inferred = result_type(Tensors{start, end, step});
  const DType wide = is_floating(inferred) ? DType::float64 : DType::int64;
  const Tensor first = cast(start, wide);
  const Tensor span = cast(end, wide) - first;
  double count = std::ceil(span.item() / step.item());
  if (!(std::abs(count) < 0x1p56)) fail("arange: the bounds must be finite, and the step not 0");
  // A double cannot tell large integers apart.
  if (wide == DType::int64) count = -floor_divide(-span, cast(step, wide)).item();
  return cast(cast(arange(static_cast<int64_t>(std::max(count, 0.0))), wide) * step + first,
              dtype.value_or(inferred));
}

Tensor arange_of_sizes(Dim start, Dim end, int64_t step, DType dtype) {
  const Dim span = (end - start) * (step < 0 ? -1 : 1);
  const Tensor counts =
      arange(ceil_div(surely_not_negative(span) ? span : max(span, 0), std::abs(step)));
  return cast(start == 0 && step == 1 ? counts : counts * step + size_tensor(start), dtype);
}

Tensor linspace(double start, double end, Dim steps, DType dtype) {
  const Tensor place = arange(steps, DType::float64);
  const Tensor last = cast(size_tensor(max(steps - 1, 1)), DType::float64);
  return cast(where(eq(place, last), end, place * ((end - start) / last) + start), dtype);
}

Tensor eye(Dim rows, Dim columns, DType dtype) {
  return cast(eq(unsqueeze(arange(rows), 1), arange(columns)), dtype);
}

}  // namespace upslope
