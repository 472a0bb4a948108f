#include "ops/reduce/losses.h"

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/reduce/class_loss.h"
#include "ops/checks.h"
#include "ops/creation.h"
#include "ops/elementwise/formulas.h"
#include "ops/elementwise/weigh.h"
#include "ops/movement/indexing.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/softmax.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Each position's loss, and its share of the divisor of the mean.
struct Losses {
  Tensor values;
  Tensor shares;

  Tensor reduced(const std::string& reduction) const {
    if (reduction == "none") return values;
    return reduction == "sum" ? sum(values) : sum(values) / sum(shares);
  }
};

// A weight of 0 gives 0 even for the infinite loss of a score of -inf.
Tensor weighted(const Tensor& losses, const Tensor& weight) {
  return weight.defined() ? weigh(losses, weight) : losses;
}

// Minus the log_softmax of `scores`, given the exp_sum of their rows.
Tensor negative_log_softmax(const Tensor& scores, const Tensors& parts) {
  return parts[0] - scores + log1p(parts[1]);
}

// A compiled model leaves this check to its gather.
void check_targets(std::string_view op, TensorSpan inputs, const Attrs& attrs) {
  const Tensor& target = inputs[1];
  if (tracer() != nullptr) return;
  const int64_t ignored = attrs.integer("ignore_index");
  const int64_t classes = inputs[0].size(-1);
  check_range(where(ne(target, ignored), target, 0), 0, static_cast<double>(classes - 1), [&] {
    return fmt::format("{}: the target {{}} is not one of the {} classes, nor the ignore_index {}",
                       op, classes, ignored);
  });
}

// In the functions below the classes lie along the last axis, and the scores may be 16-bit floats.
Losses against_probabilities(const Tensor& scores, const Tensor& target,
                             const CrossEntropyOptions& options) {
  const Tensor logs = log_softmax(cast(scores, compute_type(scores.dtype())), -1);
  Tensor wanted = cast(target, logs.dtype());
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    const Tensor classes = cast(sizes_tensor({scores.dim(-1)}), logs.dtype());
    wanted = wanted * (1 - smoothing) + smoothing / classes;
  }
  if (options.weight.defined()) wanted = wanted * options.weight;
  const Tensor values = -sum(weighted(logs, wanted), {-1});
  return {values, repeated(1, values.shape(), values.dtype())};
}

// The inputs of kNllLossOp, and for a cross-entropy the two further ones of prepare_class_loss.
Tensors class_loss_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& scores = inputs[0];
  const bool is_cross_entropy = inputs.size() > 3;
  check_targets(is_cross_entropy ? "cross_entropy" : "nll_loss", inputs, attrs);
  const auto [counts, classes, shares] = class_targets(inputs, attrs);
  const Tensor picked = widen_half(gather(scores, -1, unsqueeze(classes, -1)));
  const Tensor values = is_cross_entropy
                            ? weighted(squeeze(inputs[3] - picked + inputs[4], {-1}), shares)
                            : -squeeze(picked, {-1}) * shares;
  return {Losses{where(counts, values, 0), shares}.reduced(attrs.get<std::string>("reduction")),
          sum(shares)};
}

Tensors cross_entropy_body(TensorSpan inputs, const Attrs& attrs) {
  return cross_entropy_from(inputs, exp_sum(inputs[0], {inputs[0].rank() - 1}), attrs);
}

Tensor smoothed_loss(TensorSpan inputs, const Attrs& attrs, const CrossEntropyOptions& options) {
  const Tensor& scores = inputs[0];
  check_targets("cross_entropy", inputs, attrs);
  const auto [counts, classes, shares] = class_targets(inputs, attrs);
  const Tensors parts = exp_sum(scores, {scores.rank() - 1});
  const Tensor picked = negative_log_softmax(gather(scores, -1, unsqueeze(classes, -1)), parts);
  const Tensor values = weighted(squeeze(picked, {-1}), shares) * (1 - options.label_smoothing) +
                        mean(weighted(negative_log_softmax(scores, parts), options.weight), {-1}) *
                            options.label_smoothing;
  return Losses{where(counts, values, 0), shares}.reduced(options.reduction);
}

Tensors class_loss_inputs(const Tensor& scores, int64_t axis, const Tensor& target,
                          const Tensor& weight) {
  // In a narrower type, ignore_index could wrap round to a class.
  return {axis == scores.rank() - 1 ? scores : movedim(scores, axis, -1),
          cast(target, DType::int64), weight.defined() ? weight : 1};
}

Tensors call_or_expand(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  return tracer() != nullptr ? op.body(inputs, attrs) : call(op, inputs, attrs);
}

}  // namespace

const Op kNllLossOp{.name = "nll_loss",
                    .min_inputs = 3,
                    .max_inputs = 5,
                    .shape_rule =
                        [](std::span<const TensorType> inputs, const Attrs& attrs) {
                          const DType compute = compute_type(inputs[0].dtype);
                          const bool adds_up = attrs.get<std::string>("reduction") != "none";
                          return TensorTypes{{compute, adds_up ? Shape{} : inputs[1].shape},
                                             {compute, {}}};
                        },
                    .body = class_loss_body,
                    .kernel =
                        [](const Operands& operands, const Attrs& attrs) {
                          const auto& reduction = attrs.get<std::string>("reduction");
                          return cpu::prepare_class_loss(
                              {.name = operands.inputs.size() > 3 ? "cross_entropy" : "nll_loss",
                               .ignore_index = attrs.integer("ignore_index"),
                               .adds_up = reduction != "none",
                               .takes_mean = reduction == "mean"},
                              operands);
                        }};
const Op kCrossEntropyOp{.name = "cross_entropy", .min_inputs = 3, .body = cross_entropy_body};

ClassTargets class_targets(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& target = inputs[1];
  const Tensor counts = ne(target, attrs.integer("ignore_index"));
  const Tensor classes =
      where(counts, is_traced(target) ? without_wrapping(target, inputs[0].dim(-1)) : target, 0);
  const DType compute = compute_type(inputs[0].dtype());
  return {counts, classes,
          inputs[2].rank() == 0
              ? cast(counts, compute)
              : where(counts, cast(index_select(inputs[2], 0, classes), compute), 0)};
}

Tensors cross_entropy_from(TensorSpan inputs, const Tensors& parts, const Attrs& attrs) {
  return call_or_expand(kNllLossOp,
                        Tensors{inputs[0], inputs[1], inputs[2], parts[0], log1p(parts[1])}, attrs);
}

void check_reduction(std::string_view op, std::string_view reduction) {
  if (reduction != "mean" && reduction != "sum" && reduction != "none")
    fail("{}: the reduction '{}' is not 'mean', 'sum' or 'none'", op, reduction);
}

Tensor cross_entropy(const Tensor& scores, const Tensor& target,
                     const CrossEntropyOptions& options) {
  const auto& [weight, ignored, reduction, smoothing] = options;
  if (scores.rank() == 0 || !is_floating(scores.dtype())) {
    fail("cross_entropy: the scores must be floating and have an axis of classes, not {} {}",
         scores.dtype(), scores.shape());
  }
  check_reduction("cross_entropy", reduction);
  if (!(smoothing >= 0 && smoothing <= 1)) {
    fail("cross_entropy: label_smoothing must be from 0 to 1, not {}", smoothing);
  }
  const int64_t axis = scores.rank() > 1 ? 1 : 0;
  if (weight.defined() && !may_be_equal(weight.shape(), {scores.dim(axis)})) {
    fail("cross_entropy: the weight is {}, but there are {} classes", weight.shape(),
         scores.dim(axis));
  }
  const bool is_soft = is_floating(target.dtype());
  if (is_soft && ignored >= 0) {
    fail(
        "cross_entropy: ignore_index {} needs a target of class numbers, not of probabilities; "
        "give that class a weight of 0",
        ignored);
  }
  Shape wanted = scores.shape();
  if (!is_soft) wanted.erase(axis);
  if (!may_be_equal(target.shape(), wanted)) {
    fail("cross_entropy: for scores of {}, {} must be {}, not {}", scores.shape(),
         is_soft ? "a floating target holds probabilities and" : "the target", wanted,
         target.shape());
  }
  if (is_soft) {
    const Losses losses =
        against_probabilities(movedim(scores, axis, -1), movedim(target, axis, -1), options);
    return cast(losses.reduced(reduction), scores.dtype());
  }
  const Tensors inputs = class_loss_inputs(scores, axis, target, weight);
  const Attrs attrs{{"ignore_index", ignored}, {"reduction", reduction}};
  return cast(smoothing > 0 ? smoothed_loss(inputs, attrs, options)
                            : call_or_expand(kCrossEntropyOp, inputs, attrs)[0],
              scores.dtype());
}

Tensor nll_loss(const Tensor& x, const Tensor& target, const Tensor& weight, int64_t ignore_index,
                const std::string& reduction) {
  check_reduction("nll_loss", reduction);
  const int64_t axis = wrap_axis("nll_loss", x.rank() > 1 ? 1 : 0, x.rank());
  Shape wanted = x.shape();
  wanted.erase(axis);
  if (!may_be_equal(target.shape(), wanted))
    fail("nll_loss: the target must be {}, not {}", wanted, target.shape());
  if (is_floating(target.dtype()))
    fail("nll_loss: the target must hold class numbers, not {}", target.dtype());
  if (weight.defined() && !may_be_equal(weight.shape(), {x.dim(axis)}))
    fail("nll_loss: the weight is {}, for {} classes", weight.shape(), x.dim(axis));

  const Attrs attrs{{"ignore_index", ignore_index}, {"reduction", reduction}};
  return cast(call_or_expand(kNllLossOp, class_loss_inputs(x, axis, target, weight), attrs)[0],
              x.dtype());
}

}  // namespace upslope
