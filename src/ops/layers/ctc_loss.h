#pragma once

#include <string>

#include "upslope/tensor.h"

namespace upslope {

struct CtcOptions {
  int64_t blank = 0;
  std::string reduction = "mean";
  bool zero_infinity = false;
};
/// The connectionist temporal classification loss: minus the log-probability of all the frame
/// sequences that give the target once repeats are merged and the class `blank` is dropped.
///
/// `log_probs` is `[frames, batch, classes]`, and the batch axis may be left out. `targets` is
/// `[batch, longest]` with any padding, or all the targets end to end. The two lists of lengths say
/// how many frames and labels each sample has.
///
/// - `reduction` is "sum", "none", or "mean", which first divides each loss by its target's length.
/// - A target that does not fit its frames has an infinite loss, or 0 with `zero_infinity`. Its
///   gradient is 0.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcOptions& options);

}  // namespace upslope
