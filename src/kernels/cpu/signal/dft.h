#pragma once

#include <optional>

#include "kernels/kernel.h"

namespace upslope::cpu {

struct DftProblem {
  int64_t length = 1;
  bool is_inverse = false;
  bool is_one_sided = false;
  std::optional<int64_t> step;  // between the starts of frames, if the signal is cut into them
};

// The `dft` primitive, for float32 or float64 operands with any strides.
KernelPtr prepare_dft(const DftProblem& problem, const Operands& operands);

}  // namespace upslope::cpu
