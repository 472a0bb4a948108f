#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

struct ClassLossProblem {
  std::string_view name;  // for errors; a literal
  int64_t ignore_index = 0;
  bool adds_up = false;
  bool takes_mean = false;
};

// The inputs are scores [..., classes], int64 targets [...], and a weight for each class, or a 0-d
// tensor for none. A cross-entropy adds each position's maximum score and the log of its sum of
// exponentials, [..., 1]. The outputs are the loss, and the sum of the targets' weights. A target
// that is neither a class nor ignored throws. Returns null unless the floats are all float32 or all
// float64.
KernelPtr prepare_class_loss(const ClassLossProblem& problem, const Operands& operands);

}  // namespace upslope::cpu
