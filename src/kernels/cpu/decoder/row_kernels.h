// The steps of a decoder that each work on one token's row. Both return null except for float32.
#pragma once

#include "kernels/kernel.h"

namespace upslope::cpu {

// The inputs are x, and a weight for each element of its last axis.
KernelPtr prepare_rms_norm(const Operands& operands, double epsilon);

// The inputs are x, the tables of cosines and sines, and the positions (ops/gemm/rotary.h).
KernelPtr prepare_rotary_embedding(const Operands& operands, bool is_interleaved);

}  // namespace upslope::cpu
