#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Both inputs have at least two axes, and one floating type.
extern const Op kMatmulOp;
// A matmul by one matrix, plus a bias, which saves an eager call a second pass over the result.
// No graph holds it.
extern const Op kBiasedMatmulOp;
// The fused form (ops/gemm/packing.h), which the compiler makes. Attribute: epilogue.
extern const Op kFusedMatmulOp;

// x times the transposed weights, which are [N, K]. The bias may be undefined.
Tensor linear(const Tensor& x, const Tensor& weights, const Tensor& bias);

// From [N, K] to what kFusedMatmulOp takes: [1, panel, K, 16].
Tensor pack_matmul_weights(const Tensor& weights);

}  // namespace upslope
