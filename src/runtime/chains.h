#pragma once

#include "runtime/arena.h"
#include "runtime/plan.h"

namespace upslope {

// Joins neighbouring convolutions into one step, where they are faster depth first
// (kernels/cpu/conv/chain.h). The steps' places must still name `blocks`, whose lifetimes it
// adjusts. So that the steps keep their numbers, those that it empties stay, without a kernel.
void join_chains(std::span<Step> steps, std::span<Lifetime> blocks);

}  // namespace upslope
