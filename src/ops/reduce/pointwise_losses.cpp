#include "ops/reduce/pointwise_losses.h"

#include <limits>

#include "core/error.h"
#include "ops/creation.h"
#include "ops/dispatch/call.h"
#include "ops/elementwise/formulas.h"
#include "ops/elementwise/selection.h"
#include "ops/reduce/losses.h"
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

// The weight may be undefined.
Tensor weighted(const Tensor& losses, const Tensor& weight, std::string_view name = "weight") {
  if (!weight.defined()) return losses;
  Tensor result = losses * weight;
  if (result.shape() != losses.shape())
    fail("the {} is {}, and must broadcast to {}", name, weight.shape(), losses.shape());
  return result;
}

Tensor huber_terms(const Tensor& x, const Tensor& target, double delta) {
  const Tensor error = widen_half(x) - target;
  const Tensor inner = clamp(error, -delta, delta);
  return inner * (error - inner / 2);
}

// An export has no values to check.
void check_probabilities(std::string_view name, const Tensor& p, std::string_view advice = "") {
  if (tracer() != nullptr || p.numel() == 0) return;
  const Tensor values = p.detach();
  for (const double extreme : {amin(values).item(), amax(values).item()}) {
    if (!(extreme >= 0 && extreme <= 1)) {
      fail("binary_cross_entropy: the {} must be from 0 to 1, but holds {:.9g}{}", name, extreme,
           advice);
    }
  }
}

Tensors binary_cross_entropy_body(TensorSpan inputs, const Attrs&) {
  const auto [log_yes, log_no] = bounded_logs(inputs[0]);
  return {(inputs[1] - 1) * log_no - inputs[1] * log_yes};
}

}  // namespace

const Op kBinaryCrossEntropyOp{
    .name = "binary_cross_entropy", .min_inputs = 2, .body = binary_cross_entropy_body};

Tensor mse_loss(const Tensor& x, const Tensor& target, const std::string& reduction) {
  check_arguments("mse_loss", x, target, reduction);
  return reduced(square(x - target), reduction);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction) {
  check_arguments("l1_loss", x, target, reduction);
  return reduced(abs(x - target), reduction);
}

Tensor huber_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
                  double delta) {
  if (!(delta > 0)) fail("huber_loss: delta must be above 0, not {}", delta);
  check_arguments("huber_loss", x, target, reduction);
  return round_to_half(reduced(huber_terms(x, target, delta), reduction), x, target);
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction,
                      double beta) {
  if (!(beta >= 0)) fail("smooth_l1_loss: beta must be at least 0, not {}", beta);
  check_arguments("smooth_l1_loss", x, target, reduction);
  if (beta == 0) return l1_loss(x, target, reduction);
  return round_to_half(reduced(huber_terms(x, target, beta), reduction) / beta, x, target);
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
  const Tensor logits = widen_half(x);
  Tensor yes = is_floating(target.dtype()) ? widen_half(target) : cast(target, logits.dtype());
  const Tensor no = 1 - yes;
  if (pos_weight.defined()) yes = weighted(expand(yes, logits.shape()), pos_weight, "pos_weight");
  // The loss is yes * softplus(-x) + no * softplus(x). Since softplus(|x|) = softplus(-|x|) + |x|,
  // that is a bounded part plus a linear one. -|x| is written with `where`, because abs has a
  // gradient of 0 at 0.
  const Tensor is_positive = gt(logits, 0);
  const Tensor margin = where(is_positive, -logits, logits);
  const Tensor wrong = where(is_positive, no, yes);
  const Tensor bounded = pos_weight.defined() ? softplus(margin) * (yes + no) : softplus(margin);
  // An infinite logit that agrees with its target costs 0, not 0 times infinity.
  const Tensor is_certain =
      logical_and(eq(wrong, 0), eq(margin, -std::numeric_limits<double>::infinity()));
  const Tensor losses = bounded - wrong * masked_fill(margin, is_certain, 0);
  return round_to_half(reduced(weighted(losses, weight), reduction), x, target);
}

Tensor kl_div(const Tensor& x, const Tensor& target, const std::string& reduction,
              bool log_target) {
  const bool is_batch_mean = reduction == "batchmean";
  check_arguments("kl_div", x, target, is_batch_mean ? "sum" : reduction);
  const Tensor wide = widen_half(target);
  const Tensor probabilities = log_target ? exp(wide) : wide;
  // What the target rules out costs nothing, even if the input rules it out too.
  const Tensor is_zero = eq(probabilities, 0);
  // The gradient of log(0) would be NaN even where it is masked.
  const Tensor logs =
      log_target ? wide : log(is_recorded({&wide, 1}) ? masked_fill(wide, is_zero, 1) : wide);
  const Tensor losses = probabilities * masked_fill(logs - x, is_zero, 0);
  const Tensor result = is_batch_mean ? sum(losses) / size_tensor(x.rank() > 0 ? x.dim(0) : 1)
                                      : reduced(losses, reduction);
  return round_to_half(result, x, target);
}

}  // namespace upslope
