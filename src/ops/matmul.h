#pragma once

#include "ops/call.h"

namespace upslope {

// Both inputs have at least two axes, and one floating type.
extern const Op kMatmulOp;
// Attribute: epilogue.
extern const Op kFusedMatmulOp;

// From [N, K] to what kFusedMatmulOp takes.
Tensor pack_matmul_weights(const Tensor& weights);

}  // namespace upslope
