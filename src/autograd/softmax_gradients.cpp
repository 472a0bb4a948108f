// The gradients of softmax, and of the losses against class indices.
#include <cmath>

#include "autograd/gradients.h"
#include "core/dtype.h"
#include "core/jit_tracer.h"
#include "kernels/cpu/reduce/softmax.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/indexing.h"
#include "ops/reduce/losses.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/softmax.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// Sums load(inputs) over the axes, and keeps them. The result stays in the compute type.
Tensor wide_sum(const Tensors& inputs, const ProgramPtr& load, const Ints& axes) {
  const DType compute = compute_type(inputs[0].dtype());
  return reduce(inputs, {.kind = Reduction::sum,
                         .axes = axes,
                         .keepdim = true,
                         .compute = compute,
                         .dtype = compute,
                         .load = load})[0];
}

// For the two losses against class indices, which save their three inputs and then their second
// output: each position's class, and the gradient of its unweighted loss. Both are [..., 1].
std::pair<Tensor, Tensor> position_gradients(const Step& step, const Attrs& attrs) {
  static const auto weigh = make_program<3>(
      "nll_loss_backward", [](const Expr& counts, const Expr& share, const Expr& g) {
        return scalar::where(counts, share * g, 0);
      });
  const auto [counts, classes, shares] =
      class_targets(Tensors{step.saved(0), step.saved(1), step.saved(2)}, attrs);
  const bool is_mean = attrs.get<std::string>("reduction") == "mean";
  const Tensor g = is_mean ? step.grad() / step.saved(3) : step.grad();
  return {unsqueeze(classes, -1),
          unsqueeze(elementwise(weigh, {counts, shares, g}, shares.dtype()), -1)};
}

bool has_trained_weights(const Call& call) { return history_of(call.inputs[2]).node != nullptr; }

Tensors differentiate_nll_loss(const Call& call) {
  if (call.inputs.size() > 3 || has_trained_weights(call)) {
    return call.op.body(call.inputs, call.attrs);
  }
  const auto backward = [attrs = call.attrs](const Step& step) -> Tensors {
    const Tensor zero = step.saved(0);
    const auto [classes, gradient] = position_gradients(step, attrs);
    return {scatter(zero, -1, classes, cast(-gradient, zero.dtype())), Tensor(), Tensor()};
  };
  const Tensors outputs = call.run();
  const Tensor& x = call.inputs[0];
  // The gradient does not depend on the scores, which may then be written to.
  const Tensor zero = expand(to_device(zeros({}, x.dtype()), device_of(x)), x.shape());
  return call.record("NllLossFunction", {outputs[0]},
                     {zero, call.inputs[1], call.inputs[2], outputs[1]}, backward);
}

// The target class's gradient is p - 1, which cancels when p is near 1, so it is computed from the
// other classes' probabilities instead.
Tensors differentiate_cross_entropy(const Call& call) {
  static const auto of_picked = make_program<4>(
      "cross_entropy_backward",
      [](const Expr& picked, const Expr& peak, const Expr& excess, const Expr& g) {
        const Expr is_infinite_peak =
            scalar::eq(picked, peak) * scalar::eq(scalar::abs(peak), INFINITY);
        return (scalar::expm1(scalar::where(is_infinite_peak, 0, picked - peak)) - excess) * g;
      });
  if (has_trained_weights(call)) return call.op.body(call.inputs, call.attrs);
  const Ints axes{call.inputs[0].rank() - 1};
  const auto backward = [axes, attrs = call.attrs](const Step& step) -> Tensors {
    const Tensor x = step.saved(0);
    const auto [classes, gradient] = position_gradients(step, attrs);
    // A second derivative needs the sum's history, which the saved one lacks: recompute it.
    const Tensors parts =
        is_grad_enabled() ? exp_sum(x, axes) : Tensors{step.saved(4), step.saved(5)};
    const Tensor scale = gradient / (parts[1] + 1);
    const Tensor picked =
        elementwise(of_picked, {gather(x, -1, classes), parts[0], parts[1], scale}, x.dtype());
    return {scatter(exp_sum_gradient(x, parts[0], scale), -1, classes, picked), Tensor(), Tensor()};
  };
  const Tensors inputs{call.inputs[0].detach(), call.inputs[1], call.inputs[2]};
  const Tensors parts = exp_sum(inputs[0], axes);
  const Tensors outputs = cross_entropy_from(inputs, parts, call.attrs);
  return call.record("CrossEntropyFunction", {outputs[0]},
                     {call.inputs[0], inputs[1], inputs[2], outputs[1], parts[0], parts[1]},
                     backward);
}

// How much care the gradient of a softmax row needs, in increasing order. A row is near-certain if
// one probability is close to 1.
enum class RowKind : uint8_t { ordinary, near_certain, not_finite };

// `parts` is the result of exp_sum. The program gives each row's RowKind as a number: 0, 1 or 2.
RowKind worst_row_kind(const Tensors& parts) {
  static const auto kind = make_program<2>("row_kind", [](const Expr& peak, const Expr& excess) {
    constexpr double kMinSafeExcess = 1.0 / 32;  // above it, 1 - p loses at most five bits
    return scalar::where(scalar::lt(scalar::abs(peak) + excess, INFINITY),
                         scalar::lt(0, excess) * scalar::lt(excess, kMinSafeExcess), 2);
  });
  if (!is_at_hand(parts[0])) return RowKind::not_finite;
  const DType compute = parts[0].dtype();
  const Ints axes = axis_range(0, parts[0].rank());
  const ReduceOptions options{
      .kind = Reduction::max, .axes = axes, .compute = compute, .dtype = compute, .load = kind};
  const double worst = reduce(parts, options)[0].item();
  if (worst == 2) return RowKind::not_finite;
  return worst == 1 ? RowKind::near_certain : RowKind::ordinary;
}

// The gradient of softmax or log_softmax, from its result. Differentiating their bodies would also
// be correct, but would cost a further exponential and temporaries.
template <bool IsLog>
Tensor softmax_gradient(const Tensor& gradient, Tensor result, const Ints& axes, RowKind rows) {
  constexpr const char* kName = IsLog ? "log_softmax_backward" : "softmax_backward";
  static constexpr auto formula = [](const Expr& g, const Expr& y, const Expr& total) {
    return IsLog ? g - scalar::exp(y) * total : (g - total) * y;
  };
  static const auto plain = make_program<3>(kName, formula);
  // A row's gradients must sum to 0, so their actual sum, the residual, is what a near-certain
  // element lost to cancellation. Subtracting it in proportion to the probabilities restores that.
  static const auto refined = make_program<4>(
      kName, [](const Expr& g, const Expr& y, const Expr& total, const Expr& residual) {
        return formula(g, y, total) - (IsLog ? scalar::exp(y) : y) * residual;
      });
  // A fully masked row is NaN. If nothing used it (its gradient is all zero), that must not spread.
  if (rows == RowKind::not_finite) {
    // An ordinary row's zero gradient must keep its own derivative.
    const Tensor is_used = any(gradient, axes, true);
    result = where(is_grad_enabled() ? logical_or(is_used, logical_not(isnan(result))) : is_used,
                   result, 0);
  }
  Tensors operands{gradient, result};
  operands.push_back(IsLog ? wide_sum({gradient}, nullptr, axes)
                           : wide_sum(operands, program_of(ScalarOp::mul), axes));
  if (rows != RowKind::ordinary) operands.push_back(wide_sum(operands, plain, axes));
  return elementwise(rows == RowKind::ordinary ? plain : refined, operands,
                     compute_type(result.dtype()), result.dtype());
}

// Along the last axis. The inputs are the softmax and its gradient. Its kernel takes the most care
// with every row, which costs little while the row is in the cache.
const Op kSoftmaxGradientOp{
    .name = "softmax_backward",
    .min_inputs = 2,
    .shape_rule = [](std::span<const TensorType> inputs,
                     const Attrs&) { return TensorTypes{inputs[0]}; },
    .body =
        [](TensorSpan inputs, const Attrs&) {
          return Tensors{softmax_gradient<false>(inputs[1], inputs[0], {inputs[0].rank() - 1},
                                                 RowKind::not_finite)};
        },
    .kernel = [](const Operands& operands,
                 const Attrs&) { return cpu::prepare_softmax_gradient(operands); },
    .needs_contiguous_inputs = true};

template <bool IsLog>
Tensors differentiate_softmax(const Call& call) {
  const Ints axes = call.attrs.integers("axes");
  const Tensor x = call.inputs[0].detach();
  if (!IsLog && axes == Ints{x.rank() - 1} && is_cpu(device_of(x)) &&
      cpu::suits_softmax_kernels(current_layout(x))) {
    const Tensors outputs = call.run();
    return call.record("SoftmaxFunction", outputs, outputs, [](const Step& step) {
      return upslope::call(kSoftmaxGradientOp, Tensors{step.saved(0), step.grad()}, {});
    });
  }
  const Tensors parts = exp_sum(x, axes);
  const RowKind rows = call.attrs.has("quick_gradient") ? RowKind::ordinary : worst_row_kind(parts);
  const auto backward = [axes, rows](const Step& step) -> Tensors {
    return {softmax_gradient<IsLog>(step.grad(), step.saved(0), axes, rows)};
  };
  const Tensors outputs{(IsLog ? log_softmax_from : softmax_from)(x, parts)};
  return call.record(IsLog ? "LogSoftmaxFunction" : "SoftmaxFunction", outputs, outputs, backward);
}

}  // namespace

void add_softmax_gradients(Formulas& formulas) {
  formulas.insert({{&kNllLossOp, differentiate_nll_loss},
                   {&kCrossEntropyOp, differentiate_cross_entropy},
                   {&kSoftmaxOp, differentiate_softmax<false>},
                   {&kLogSoftmaxOp, differentiate_softmax<true>}});
}

}  // namespace upslope::autograd
