#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Both inputs have at least two axes, and one floating type.
extern const Op kMatmulOp;
// The same with one matrix and a bias, which spares an eager call a pass. No graph holds it.
extern const Op kBiasedMatmulOp;
// Attribute: epilogue.
extern const Op kFusedMatmulOp;

// x times the transposed weights, which are [N, K]. The bias may be undefined.
Tensor linear(const Tensor& x, const Tensor& weights, const Tensor& bias);

// From [N, K] to what kFusedMatmulOp takes.
Tensor pack_matmul_weights(const Tensor& weights);

}  // namespace upslope
