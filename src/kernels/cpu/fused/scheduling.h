#pragma once

#include "kernels/cpu/fused/lowering.h"

namespace upslope::cpu {

// Puts the operations in the order of their stages, and groups them into passes.
void schedule(TileCode& code, const FusedTiling& tiling);

}  // namespace upslope::cpu
