#include "ops/reduce/softmax.h"

#include <cmath>

#include "core/dtype.h"
#include "core/jit_tracer.h"
#include "kernels/cpu/reduce/softmax.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

template <Tensor (*Finish)(const Tensor&, const Tensors&)>
Tensors body(TensorSpan inputs, const Attrs& attrs) {
  return {Finish(inputs[0], exp_sum(inputs[0], attrs.integers("axes")))};
}

Tensor along(const Op& op, const Tensor& x, int64_t axis) {
  return call_one(op, {x}, {{"axes", to_shape(reduction_axes(op.name, {axis}, x.rank()))}});
}

}  // namespace

const Op kSoftmaxOp{.name = "softmax",
                    .attributes = {"axes"},
                    .shape_rule =
                        [](std::span<const TensorType> inputs, const Attrs& attrs) {
                          wrap_axes("softmax", attrs.integers("axes"), inputs[0].rank());
                          return TensorTypes{{floating_type(inputs[0].dtype), inputs[0].shape}};
                        },
                    .body = body<softmax_from>,
                    .kernel = [](const Operands& operands, const Attrs& attrs) -> KernelPtr {
                      const int64_t rank = operands.inputs[0].rank();
                      if (wrap_axes("softmax", attrs.integers("axes"), rank) != Ints{rank - 1})
                        return nullptr;
                      return cpu::prepare_softmax(operands);
                    }};
const Op kLogSoftmaxOp{.name = "log_softmax", .body = body<log_softmax_from>};
static const OpRegistration kRegistration{&kSoftmaxOp, &kLogSoftmaxOp};

Tensors exp_sum(const Tensor& x, const Ints& axes) {
  const DType compute = compute_type(floating_type(x.dtype()));
  return reduce({&x, 1}, {.kind = Reduction::exp_sum,
                          .axes = axes,
                          .keepdim = true,
                          .compute = compute,
                          .dtype = compute});
}

Tensor softmax_from(const Tensor& x, const Tensors& parts) {
  static const auto inverse_total =
      make_program<1>("reciprocal", [](const Expr& excess) { return 1 / (excess + 1); });
  static const auto weigh =
      make_program<3>("softmax", [](const Expr& value, const Expr& maximum, const Expr& scale) {
        return scalar::exp(value - maximum) * scale;
      });
  const Tensor scale = elementwise(inverse_total, {parts[1]}, parts[1].dtype());
  return elementwise(weigh, {x, parts[0], scale}, floating_type(x.dtype()));
}

// The maximum is subtracted first. In max + log(total), a large maximum would round the log away.
Tensor log_softmax_from(const Tensor& x, const Tensors& parts) {
  static const auto shift = make_program<3>(
      "log_softmax", [](const Expr& value, const Expr& maximum, const Expr& log_total) {
        return value - maximum - log_total;
      });
  return elementwise(shift, {x, parts[0], log1p(parts[1])}, floating_type(x.dtype()));
}

Tensor exp_sum_gradient(const Tensor& scores, const Tensor& maxima, const Tensor& gradient) {
  static const auto finite_case = make_program<3>(
      "exp_sum_backward",
      [](const Expr& x, const Expr& peak, const Expr& g) { return scalar::exp(x - peak) * g; });
  // Avoids inf - inf: elements of +inf share the gradient, and a row of only -inf gets zeros.
  static const auto gap_at_peak = make_program<1>("exp_sum_backward", [](const Expr& peak) {
    return scalar::where(scalar::eq(peak, -INFINITY), peak, 0);
  });
  static const auto general_case = make_program<5>(
      "exp_sum_backward",
      [](const Expr& x, const Expr& peak, const Expr& g, const Expr& infinite, const Expr& gap) {
        return scalar::exp(scalar::where(scalar::eq(x, infinite), gap, x - peak)) * g;
      });
  static const auto infinite_or_nan = make_program<1>("exp_sum_backward", [](const Expr& peak) {
    return scalar::where(scalar::eq(scalar::abs(peak), INFINITY), peak, NAN);
  });
  // On a GPU, two more launches cost more than repeating their work for each element.
  static const auto in_one_launch =
      make_program<3>("exp_sum_backward", [](const Expr& x, const Expr& peak, const Expr& g) {
        const Expr operands[] = {x, peak, g, (*infinite_or_nan)({&peak, 1}),
                                 (*gap_at_peak)({&peak, 1})};
        return (*general_case)(operands);
      });
  const DType compute = maxima.dtype();
  const bool is_on_gpu = has_values(maxima) && !is_at_hand(maxima);
  if (is_on_gpu || (has_values(maxima) && std::isfinite(sum(maxima).item()))) {
    return elementwise(is_on_gpu ? in_one_launch : finite_case, Tensors{scores, maxima, gradient},
                       compute, scores.dtype());
  }
  const Tensors inputs{scores, maxima, gradient, elementwise(infinite_or_nan, {maxima}, compute),
                       elementwise(gap_at_peak, {maxima}, compute)};
  return elementwise(general_case, inputs, compute, scores.dtype());
}

Tensor logsumexp(const Tensor& x, const Ints& axes, bool keepdim) {
  return reduce(Reduction::logsumexp, x, reduction_axes("logsumexp", axes, x.rank()), keepdim,
                floating_type(x.dtype()));
}

Tensor softmax(const Tensor& x, int64_t axis) { return along(kSoftmaxOp, x, axis); }
Tensor log_softmax(const Tensor& x, int64_t axis) { return along(kLogSoftmaxOp, x, axis); }

}  // namespace upslope
