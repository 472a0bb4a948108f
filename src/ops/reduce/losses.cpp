#include "ops/reduce/losses.h"

#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"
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

// losses * weight, where a weight of 0 gives 0 even for the infinite loss of a score of -inf.
Tensor weighted(const Tensor& losses, const Tensor& weight) {
  static const auto weigh = make_program<2>("weigh", [](const Expr& loss, const Expr& share) {
    const Expr is_finite = scalar::lt(scalar::abs(loss), std::numeric_limits<double>::infinity());
    return scalar::where(scalar::eq(share, 0) * scalar::eq(is_finite, 0), 0, loss) * share;
  });
  return weight.defined() ? elementwise(weigh, {losses, weight}, losses.dtype()) : losses;
}

Tensors picked_loss_body(TensorSpan inputs, const Attrs&) {
  const Tensor& scores = inputs[0];
  return {
      negative_log_softmax(gather(scores, -1, inputs[1]), exp_sum(scores, {scores.rank() - 1}))};
}

// In these two functions the classes lie along the last axis, and the scores may be 16-bit floats.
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

Losses against_classes(const Tensor& scores, const Tensor& target,
                       const CrossEntropyOptions& options) {
  const Tensor counts = ne(target, options.ignore_index);
  const Tensor classes = where(counts, cast(target, DType::int64), 0);
  if (!is_traced(classes) && classes.numel() > 0) {
    for (const Tensor& extreme : {amin(classes), amax(classes)}) {
      const int64_t number = *mirror_on(cpu_device(), extreme).data<int64_t>();
      if (number < 0 || !surely_less(number, scores.dim(-1))) {
        fail("cross_entropy: the target {} is not one of the {} classes, nor the ignore_index {}",
             number, scores.dim(-1), options.ignore_index);
      }
    }
  }
  const DType compute = compute_type(scores.dtype());
  const Tensor shares =
      options.weight.defined()
          ? where(counts, cast(index_select(options.weight, 0, classes), compute), 0)
          : cast(counts, compute);
  const Tensors inputs{scores, unsqueeze(classes, -1)};
  const auto by_share = [&](const Tensor& picked) {
    return weighted(squeeze(picked, {-1}), shares);
  };
  Tensor values;
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    const Tensors parts = exp_sum(scores, {scores.rank() - 1});
    values =
        by_share(negative_log_softmax(gather(scores, -1, inputs[1]), parts)) * (1 - smoothing) +
        mean(weighted(negative_log_softmax(scores, parts), options.weight), {-1}) * smoothing;
  } else {
    values = by_share(is_recorded(inputs) ? call_one(kPickedLossOp, inputs)
                                          : picked_loss_body(inputs, {})[0]);
  }
  return {where(counts, values, 0), shares};
}

}  // namespace

const Op kPickedLossOp{.name = "cross_entropy", .min_inputs = 2, .body = picked_loss_body};

Tensor negative_log_softmax(const Tensor& scores, const Tensors& parts) {
  return parts[0] - scores + log1p(parts[1]);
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
  const Tensor by_class = movedim(scores, axis, -1);
  const Losses losses = is_soft
                            ? against_probabilities(by_class, movedim(target, axis, -1), options)
                            : against_classes(by_class, target, options);
  return cast(losses.reduced(reduction), scores.dtype());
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

  // In a narrower type, ignore_index could wrap round to a class.
  const Tensor given = cast(target, DType::int64);
  const Tensor counts = ne(given, ignore_index);
  const Tensor classes = where(counts, without_wrapping(given, x.dim(axis)), 0);
  const Tensor picked = widen_half(squeeze(gather(x, axis, unsqueeze(classes, axis)), {axis}));
  const Tensor shares = weight.defined()
                            ? where(counts, index_select(widen_half(weight), 0, classes), 0)
                            : cast(counts, picked.dtype());
  return cast(Losses{where(counts, -picked * shares, 0), shares}.reduced(reduction), x.dtype());
}

}  // namespace upslope
