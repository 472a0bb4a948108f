// Runs a chain of convolutions depth first: a band of lines goes through all of them before the
// next band starts. The images between them then never leave the L2 cache, and threads meet only
// once. Each layer computes its lines just as it would alone, so the bytes are the same.
#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

struct ChainLayer {
  KernelPtr kernel;
  size_t inputs;  // how many
};

// Whether these kernels, each of which reads the one before it, are faster as a chain.
bool suits_chain(std::span<const Kernel* const> kernels);

// Its inputs are those of each layer in turn. After the first layer, input 0 is a placeholder.
KernelPtr prepare_chain(std::vector<ChainLayer> layers);

}  // namespace upslope::cpu
