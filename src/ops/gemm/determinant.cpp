// `det` is a primitive because elimination needs a loop, which a composite's body cannot hold.
#include "ops/gemm/determinant.h"

#include "core/error.h"
#include "kernels/cpu/gemm/determinant.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes det_rule(std::span<const TensorType> inputs, const Attrs&) {
  const auto& [dtype, shape] = inputs[0];
  if (shape.size() < 2 || (dtype != DType::float32 && dtype != DType::float64))
    fail("det: is not defined on {} {}", dtype, shape);
  if (surely_differ(shape.back(), shape[shape.size() - 2]))
    fail("det: the matrices {} are not square", shape);
  return {{dtype, {shape.begin(), shape.end() - 2}}};
}

}  // namespace

const Op kDetOp{
    .name = "det",
    .shape_rule = det_rule,
    .kernel = [](const Operands& operands, const Attrs&) { return cpu::prepare_det(operands); },
    .multiply_adds =
        [](const Operands& operands) {
          return operands.inputs[0].count() * operands.inputs[0].sizes.back() / 3;
        },
    .needs_contiguous_inputs = true,
};
static const OpRegistration kRegistration{&kDetOp};

Tensor det(const Tensor& x) {
  const DType stored = x.dtype() == DType::float32 ? DType::float32 : DType::float64;
  return cast(call_one(kDetOp, {cast(x, stored)}), x.dtype());
}

}  // namespace upslope
