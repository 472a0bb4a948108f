#include "ops/softmax.h"

#include "core/dtype.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Tensors softmax_body(TensorSpan inputs, const Attrs& attrs) {
  static const auto inverse_total =
      make_program<1>("reciprocal", [](const Expr& excess) { return 1 / (excess + 1); });
  static const auto weigh =
      make_program<3>("softmax", [](const Expr& x, const Expr& top, const Expr& scale) {
        return scalar::exp(x - top) * scale;
      });
  const Tensor& x = inputs[0];
  const Tensors parts = exp_sum(x, attrs.integers("axes"));
  const Tensor scale = elementwise(inverse_total, {parts[1]}, parts[1].dtype());
  return {elementwise(weigh, {x, parts[0], scale}, floating_type(x.dtype()))};
}

// The maximum is taken off by itself: added to the logarithm first, it would swamp it.
Tensors log_softmax_body(TensorSpan inputs, const Attrs& attrs) {
  static const auto shift = make_program<3>(
      "log_softmax",
      [](const Expr& x, const Expr& top, const Expr& log_total) { return x - top - log_total; });
  const Tensor& x = inputs[0];
  const Tensors parts = exp_sum(x, attrs.integers("axes"));
  return {elementwise(shift, {x, parts[0], log1p(parts[1])}, floating_type(x.dtype()))};
}

Tensor along(const Op& op, const Tensor& x, int64_t axis) {
  return call_one(op, {x}, {{"axes", to_shape(reduction_axes(op.name, {axis}, x.rank()))}});
}

}  // namespace

const Op kSoftmaxOp{.name = "softmax", .body = softmax_body};
const Op kLogSoftmaxOp{.name = "log_softmax", .body = log_softmax_body};
static const OpRegistration kRegistration{&kSoftmaxOp, &kLogSoftmaxOp};

Tensors exp_sum(const Tensor& x, const Ints& axes) {
  const DType compute = compute_type(floating_type(x.dtype()));
  return reduce({&x, 1}, {Reduction::exp_sum, axes, true, compute, compute, nullptr, nullptr});
}

Tensor logsumexp(const Tensor& x, const Ints& axes, bool keepdim) {
  return reduce(Reduction::logsumexp, x, reduction_axes("logsumexp", axes, x.rank()), keepdim,
                floating_type(x.dtype()));
}

Tensor softmax(const Tensor& x, int64_t axis) { return along(kSoftmaxOp, x, axis); }
Tensor log_softmax(const Tensor& x, int64_t axis) { return along(kLogSoftmaxOp, x, axis); }

}  // namespace upslope
