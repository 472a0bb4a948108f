#include "ops/reduce/pointwise_losses.h"

#include <algorithm>
#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/elementwise/paired_loops.h"
#include "ops/checks.h"
#include "ops/creation.h"
#include "ops/dispatch/call.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"
#include "ops/reduce/losses.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Broadcasting [n, 1] against [n] would compare every pair, and train on nonsense.
void check_arguments(std::string_view op, const Tensor& x, const Tensor& target,
                     std::string_view reduction) {
  check_reduction(op, reduction);
  if (target.rank() > 0 && x.shape() != target.shape()) {
    fail("{}: the input is {} but the target {}; reshape or expand one to match", op, x.shape(),
         target.shape());
  }
}

Tensor reduced(const Tensor& losses, const std::string& reduction) {
  if (reduction == "none") return losses;
  return reduction == "mean" ? mean(losses) : sum(losses);
}

// The same for the losses that a program gives. 16-bit floats are rounded only at the end.
Tensor reduced(const ProgramPtr& losses, TensorList inputs, DType dtype,
               const std::string& reduction) {
  if (reduction == "none" || !is_floating(dtype))
    return reduced(elementwise(losses, inputs, dtype), reduction);
  const DType compute = compute_type(dtype);
  // A reduction can compute the losses as it loads them, but it is slow where the layouts differ.
  if (tracer() != nullptr || !std::ranges::all_of(inputs, &Tensor::is_contiguous))
    return cast(reduced(elementwise(losses, inputs, compute), reduction), dtype);
  return reduce(inputs, {.kind = reduction == "mean" ? Reduction::mean : Reduction::sum,
                         .axes = axis_range(0, inputs.begin()->rank()),
                         .compute = compute,
                         .dtype = dtype,
                         .load = losses})[0];
}

// The type of a loss of several steps, before round_to_half.
DType wide_type(const Tensor& x, const Tensor& target) {
  return compute_type(floating_type(result_type(Tensors{x, target})));
}

// The type of x - target.
DType difference_type(std::string_view op, const Tensor& x, const Tensor& target) {
  const DType dtype = result_type(Tensors{x, target});
  if (dtype == DType::boolean) fail("{}: is not defined on bool; cast first", op);
  return dtype;
}

// The weight may be undefined.
Tensor weighted(const Tensor& losses, const Tensor& weight, std::string_view name = "weight") {
  if (!weight.defined()) return losses;
  Tensor result = losses * weight;
  if (result.shape() != losses.shape())
    fail("the {} is {}, and must broadcast to {}", name, weight.shape(), losses.shape());
  return result;
}

Tensors huber_loss_body(TensorSpan inputs, const Attrs&) {
  const DType dtype = wide_type(inputs[0], inputs[1]);
  return {elementwise(cpu::huber_program(), inputs, dtype, dtype)};
}

Tensor wide_huber_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
                       double delta) {
  const Tensors inputs{x, target, delta};
  return reduced(
      is_recorded(inputs) ? call_one(kHuberLossOp, inputs) : huber_loss_body(inputs, {})[0],
      reduction);
}

// yes * softplus(-x) + no * softplus(x), where `total` is yes + no unless that is 1. Since
// softplus(|x|) = softplus(-|x|) + |x|, that is a bounded part plus a linear one. -|x| is written
// with `where`, because abs has a gradient of 0 at 0.
Expr logistic_loss(const Expr& x, const Expr& yes, const Expr& no,
                   const std::optional<Expr>& total) {
  using namespace scalar;
  const Expr margin = where(lt(0, x), -x, x);
  const Expr wrong = where(lt(0, x), no, yes);
  const Expr bounded = log1p(exp(margin));
  // An infinite logit that agrees with its target costs 0, not 0 times infinity.
  const Expr finite = where(eq(margin, -std::numeric_limits<double>::infinity()), 0, margin);
  return (total ? bounded * *total : bounded) - wrong * where(eq(wrong, 0), finite, margin);
}

// What the target rules out costs nothing, even if the input rules it out too.
Expr divergence(const Expr& x, const Expr& probability, const Expr& logarithm) {
  return probability * scalar::where(scalar::eq(probability, 0), 0, logarithm - x);
}

void check_probabilities(std::string_view name, const Tensor& p, std::string_view advice = "") {
  check_range(p, 0, 1, [&] {
    return fmt::format("binary_cross_entropy: the {} must be from 0 to 1, but holds {{}}{}", name,
                       advice);
  });
}

Tensors binary_cross_entropy_body(TensorSpan inputs, const Attrs&) {
  const auto [log_yes, log_no] = bounded_logs(inputs[0]);
  return {(inputs[1] - 1) * log_no - inputs[1] * log_yes};
}

}  // namespace

const Op kBinaryCrossEntropyOp{
    .name = "binary_cross_entropy", .min_inputs = 2, .body = binary_cross_entropy_body};
const Op kHuberLossOp{.name = "huber_loss", .min_inputs = 3, .body = huber_loss_body};

Tensor mse_loss(const Tensor& x, const Tensor& target, const std::string& reduction) {
  check_arguments("mse_loss", x, target, reduction);
  static const auto program = make_program<2>(
      "mse_loss", [](const Expr& v, const Expr& wanted) { return (v - wanted) * (v - wanted); });
  return reduced(program, {x, target}, difference_type("mse_loss", x, target), reduction);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction) {
  check_arguments("l1_loss", x, target, reduction);
  static const auto program = make_program<2>(
      "l1_loss", [](const Expr& v, const Expr& wanted) { return scalar::abs(v - wanted); });
  return reduced(program, {x, target}, difference_type("l1_loss", x, target), reduction);
}

Tensor huber_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
                  double delta) {
  if (!(delta > 0)) fail("huber_loss: delta must be above 0, not {}", delta);
  check_arguments("huber_loss", x, target, reduction);
  return round_to_half(wide_huber_loss(x, target, reduction, delta), x, target);
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
                      double beta) {
  if (!(beta >= 0)) fail("smooth_l1_loss: beta must be at least 0, not {}", beta);
  check_arguments("smooth_l1_loss", x, target, reduction);
  if (beta == 0) return l1_loss(x, target, reduction);
  const Tensor loss = wide_huber_loss(x, target, reduction, beta);
  return round_to_half(beta == 1 ? loss : loss / beta, x, target);
}

std::pair<Tensor, Tensor> bounded_logs(const Tensor& p) {
  return {clamp(log(p), -100, {}), clamp(log1p(-p), -100, {})};
}

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight,
                            const std::string& reduction) {
  check_arguments("binary_cross_entropy", x, target, reduction);
  const Tensor wide = widen_half(x);
  const Tensors inputs{wide, cast(widen_half(target), wide.dtype())};
  check_probabilities("input", inputs[0], "; for logits, use binary_cross_entropy_with_logits");
  check_probabilities("target", inputs[1]);
  const Tensor losses = is_recorded(inputs) ? call_one(kBinaryCrossEntropyOp, inputs)
                                            : binary_cross_entropy_body(inputs, {})[0];
  return cast(reduced(weighted(losses, weight), reduction), x.dtype());
}

Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target, const Tensor& weight,
                                        const std::string& reduction, const Tensor& pos_weight) {
  check_arguments("binary_cross_entropy_with_logits", x, target, reduction);
  static const auto plain = make_program<2>(
      "binary_cross_entropy_with_logits",
      [](const Expr& v, const Expr& yes) { return logistic_loss(v, yes, 1 - yes, std::nullopt); });
  static const auto balanced =
      make_program<3>(plain->name(), [](const Expr& v, const Expr& yes, const Expr& no) {
        return logistic_loss(v, yes, no, yes + no);
      });
  Tensor losses;
  if (pos_weight.defined()) {
    const Tensor share = cast(target, wide_type(x, target));
    const Tensor yes = weighted(expand(share, x.shape()), pos_weight, "pos_weight");
    losses = elementwise(balanced, {x, yes, 1 - share}, wide_type(x, yes));
  } else {
    losses = elementwise(plain, {x, target}, wide_type(x, target));
  }
  return round_to_half(reduced(weighted(losses, weight), reduction), x, target);
}

Tensor kl_div(const Tensor& x, const Tensor& target, const std::string& reduction,
              bool log_target) {
  const bool is_batch_mean = reduction == "batchmean";
  check_arguments("kl_div", x, target, is_batch_mean ? "sum" : reduction);
  // The gradient of log(0) would be NaN even where it is masked.
  static const auto of_probabilities = make_program<2>("kl_div", [](const Expr& v, const Expr& p) {
    return divergence(v, p, scalar::log(scalar::where(scalar::eq(p, 0), 1, p)));
  });
  static const auto of_logarithms =
      make_program<2>("kl_div", [](const Expr& v, const Expr& logarithm) {
        return divergence(v, scalar::exp(logarithm), logarithm);
      });
  Tensor result = reduced(log_target ? of_logarithms : of_probabilities, {x, target},
                          wide_type(x, target), is_batch_mean ? "sum" : reduction);
  if (is_batch_mean) result = result / size_tensor(x.rank() > 0 ? x.dim(0) : 1);
  return round_to_half(result, x, target);
}

}  // namespace upslope
