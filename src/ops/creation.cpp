#include "ops/creation.h"

#include "core/error.h"
#include "kernels/cpu/movement/indexing.h"
#include "kernels/gpu/kernels.h"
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

}  // namespace upslope
