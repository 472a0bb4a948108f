// Shares the operations of a pass among its steps.
#pragma once

#include <span>

#include "kernels/cpu/fused/lowering.h"

namespace upslope::cpu {

// A native loop's operations, or a scalar loop's one.
struct StepDraft {
  std::vector<const TileOperation*> operations;
  bool is_native = false;
};

std::vector<StepDraft> fewest_steps(std::span<const TileOperation> operations,
                                    const TileCode& code);
// For where there are no native loops.
std::vector<StepDraft> one_step_each(std::span<const TileOperation> operations);

}  // namespace upslope::cpu
