#include "core/dtype.h"
#include "core/error.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Each position's loss, and its share of the divisor of the mean.
struct Losses {
  Tensor values;
  Tensor shares;
};

Tensor weighted(const Tensor& by_class, const Tensor& weight) {
  return weight.defined() ? by_class * weight : by_class;
}

// Here and below the classes lie along the last axis, and the scores' type may be 16 bits wide.
Losses against_probabilities(const Tensor& scores, const Tensor& target,
                             const CrossEntropyOptions& options) {
  const Tensor logs = log_softmax(cast(scores, compute_type(scores.dtype())), -1);
  Tensor wanted = cast(target, logs.dtype());
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    const Tensor classes = cast(sizes_tensor({scores.dim(-1)}), logs.dtype());
    wanted = wanted * (1 - smoothing) + smoothing / classes;
  }
  const Tensor values = -sum(weighted(logs * wanted, options.weight), {-1});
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
  const Tensors parts = exp_sum(scores, {scores.rank() - 1});
  const DType compute = parts[0].dtype();
  const auto surprise = [&](const Tensor& picked) { return parts[0] - picked + log1p(parts[1]); };
  const Tensor shares =
      options.weight.defined()
          ? where(counts, cast(index_select(options.weight, 0, classes), compute), 0)
          : cast(counts, compute);
  Tensor values = squeeze(surprise(gather(scores, -1, unsqueeze(classes, -1))), {-1}) * shares;
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    values = values * (1 - smoothing) +
             mean(weighted(surprise(scores), options.weight), {-1}) * smoothing;
  }
  return {where(counts, values, 0), shares};
}

}  // namespace

Tensor cross_entropy(const Tensor& scores, const Tensor& target,
                     const CrossEntropyOptions& options) {
  const auto& [weight, ignored, reduction, smoothing] = options;
  if (scores.rank() == 0 || !is_floating(scores.dtype())) {
    fail("cross_entropy: the scores must be floating and have an axis of classes, not {} {}",
         scores.dtype(), scores.shape());
  }
  if (reduction != "mean" && reduction != "sum" && reduction != "none") {
    fail("cross_entropy: the reduction '{}' is not 'mean', 'sum' or 'none'", reduction);
  }
  if (!(smoothing >= 0 && smoothing <= 1)) {
    fail("cross_entropy: label_smoothing must be from 0 to 1, not {}", smoothing);
  }
  const int64_t axis = scores.rank() > 1 ? 1 : 0;
  if (weight.defined() && !may_be_equal(weight.shape(), {scores.dim(axis)})) {
    fail("cross_entropy: the weight is {}, but there are {} classes", weight.shape(),
         scores.dim(axis));
  }
  const bool is_soft = is_floating(target.dtype());
  Shape wanted = scores.shape();
  if (!is_soft) wanted.erase(axis);
  if (!may_be_equal(target.shape(), wanted)) {
    fail("cross_entropy: for scores of {}, {} must be {}, not {}", scores.shape(),
         is_soft ? "a floating target holds probabilities and" : "the target", wanted,
         target.shape());
  }
  const Tensor by_class = movedim(scores, axis, -1);
  const auto [values, shares] =
      is_soft ? against_probabilities(by_class, movedim(target, axis, -1), options)
              : against_classes(by_class, target, options);
  if (reduction == "none") return cast(values, scores.dtype());
  return cast(reduction == "sum" ? sum(values) : sum(values) / sum(shares), scores.dtype());
}

}  // namespace upslope
