// The forward algorithm, in log space. A target of n labels has 2n + 1 states: its labels, with a
// blank around each. Each frame is one Program over all samples and states, and autograd does the
// rest, so time and memory are linear in frames * batch * states.
#include "ops/layers/ctc_loss.h"

#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"
#include "ops/movement/movement.h"
#include "ops/movement/rearrange.h"
#include "ops/reduce/losses.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A state's log-probability after a frame, from its own and the two before it.
Expr next_state(const Expr& same, const Expr& previous, const Expr& earlier, const Expr& may_skip,
                const Expr& emission, const Expr& is_in_input) {
  using namespace scalar;
  const Expr skipped = where(may_skip, earlier, -kInfinity);
  const Expr top = maximum(maximum(same, previous), skipped);
  const Expr is_impossible = eq(top, -kInfinity);
  // Any shift near the maximum will do, and a rounded one has no gradient to compute.
  const Expr shift = where(is_impossible, 0, round(top));
  const Expr total = exp(same - shift) + exp(previous - shift) + exp(skipped - shift);
  const Expr next = log(where(is_impossible, 1, total)) + shift + emission;
  return where(is_in_input, where(is_impossible, -kInfinity, next), same);
}

void check_at_most(const Tensor& values, Dim limit, std::string_view what) {
  check_range(values - size_tensor(limit), -kInfinity, 0,
              [&] { return fmt::format("ctc_loss: {} by {{}}", what); });
}

Tensor as_lengths(std::string_view name, const Tensor& given, const Tensor& log_probs) {
  if (is_floating(given.dtype()) || surely_differ(product(given.shape()), log_probs.dim(1))) {
    fail("ctc_loss: the {} must be {} integers, not {} {}", name, log_probs.dim(1), given.dtype(),
         given.shape());
  }
  check_range(given, 0, kInfinity,
              [&] { return fmt::format("ctc_loss: the {} hold {{}}, which is negative", name); });
  return to_device(cast(reshape(given, {log_probs.dim(1)}), DType::int64), device_of(log_probs));
}

// Either form of the targets as [batch, longest], padded with blanks.
Tensor padded_targets(const Tensor& targets, const Tensor& lengths, int64_t blank) {
  const bool is_padded = targets.rank() == 2;
  if (is_padded ? surely_differ(targets.dim(0), lengths.dim(0)) : targets.rank() != 1) {
    fail("ctc_loss: the targets must be a vector or have {} rows, but are {}", lengths.dim(0),
         targets.shape());
  }
  const Tensor longest = amax(pad_axis(lengths, 0, 0, 1));
  check_at_most(is_padded ? longest : sum(lengths), targets.dim(-1),
                "the target_lengths exceed the targets");
  const Dim width = is_padded && !has_values(longest) ? targets.dim(1) : read_sizes(longest)[0];
  const Tensor places = to_device(arange(width), device_of(lengths));
  const Tensor is_label = lt(places, unsqueeze(lengths, 1));
  if (is_padded) return where(is_label, narrow(targets, 1, 0, width), blank);
  const Tensor starts = unsqueeze(cumsum(lengths, 0, {}) - lengths, 1);
  return where(is_label, index_select(targets, 0, where(is_label, starts + places, 0)), blank);
}

// The log-probability of each state after each sample's last frame, as [batch, states].
Tensor final_states(const Tensor& log_probs, const Tensor& labels, const Tensor& input_lengths,
                    int64_t blank) {
  static const auto step = make_program<6>("ctc_loss", next_state);
  const Tensor classes =
      pad_axis(flatten(pad_axis(unsqueeze(labels, 2), 2, 1, 0, blank), 1), 1, 0, 1, blank);
  const Dim count = classes.dim(1);
  // The blank between two labels may be skipped, unless they are equal and would then merge.
  const Tensor may_skip = ne(classes, narrow(pad_axis(classes, 1, 2, 0, blank), 1, 0, count));
  const Tensor emissions = widen_half(
      gather(log_probs, 2, expand(classes, {log_probs.dim(0), log_probs.dim(1), count})));
  const Tensor is_in_input =
      lt(to_device(positions_along(log_probs.dim(0), 0, 3), device_of(labels)),
         unsqueeze(input_lengths, 1));
  Tensor states = to_device(
      pad_axis(zeros({log_probs.dim(1), 1}, emissions.dtype()), 1, 0, count - 1, -kInfinity),
      device_of(labels));
  int64_t frame = 0;
  for (const Tensor& emission : unbind(emissions, 0)) {
    const Tensor shifted = pad_axis(states, 1, 2, 0, -kInfinity);
    states = elementwise(step,
                         {states, narrow(shifted, 1, 1, count), narrow(shifted, 1, 0, count),
                          may_skip, emission, select(is_in_input, 0, frame++)},
                         emissions.dtype());
  }
  return states;
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcOptions& options) {
  const auto& [blank, reduction, zero_infinity] = options;
  check_reduction("ctc_loss", reduction);
  if (log_probs.rank() == 2) {
    const Tensor rows = targets.rank() == 1 ? unsqueeze(targets, 0) : targets;
    return reshape(ctc_loss(unsqueeze(log_probs, 1), rows, input_lengths, target_lengths, options),
                   {});
  }
  if (log_probs.rank() != 3 || !is_floating(log_probs.dtype())) {
    fail("ctc_loss: log_probs must be floats of [frames, batch, classes], not {} {}",
         log_probs.dtype(), log_probs.shape());
  }
  if (blank < 0 || surely_less(log_probs.dim(2), blank + 1))
    fail("ctc_loss: the blank {} is not one of the {} classes", blank, log_probs.dim(2));
  const Tensor frames = as_lengths("input_lengths", input_lengths, log_probs);
  const Tensor lengths = as_lengths("target_lengths", target_lengths, log_probs);
  check_at_most(frames, log_probs.dim(0), "the input_lengths exceed the frames of log_probs");
  const Tensor labels =
      padded_targets(to_device(cast(targets, DType::int64), device_of(log_probs)), lengths, blank);
  check_range(labels, 0, kInfinity,
              []() -> std::string { return "ctc_loss: the target {} is negative"; });
  check_at_most(labels, log_probs.dim(2) - 1, "a target exceeds the last class");

  // A path ends on the last label, which an empty target lacks, or on the blank after it.
  const Tensor states =
      pad_axis(final_states(log_probs, labels, frames, blank), 1, 1, 0, -kInfinity);
  Tensor losses = -logsumexp(gather(states, 1, stack({2 * lengths, 2 * lengths + 1}, 1)), {1});
  if (zero_infinity) losses = where(eq(losses, kInfinity), 0, losses);
  if (reduction != "none")
    losses = reduction == "sum" ? sum(losses) : mean(losses / maximum(lengths, 1));
  return cast(losses, log_probs.dtype());
}

}  // namespace upslope
