#pragma once

#include "ops/conv/window.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Attributes: those of Sliding, and groups.
extern const Op kConvOp;
// The same with a bias, which saves an eager call a second pass over the result. No graph holds it.
extern const Op kBiasedConvOp;
// The fused form (ops/gemm/packing.h), which the compiler makes. Attributes: those of kConvOp, and
// epilogue.
extern const Op kFusedConvOp;
// A transposed convolution, perhaps with a bias, for eager calls on the CPU. Attributes: those of
// kConvOp. No graph holds it.
extern const Op kConvTransposeOp;

// `weights` are [out channels, in channels / groups, window...]; `bias` may be undefined.
Tensor conv(const Tensor& x, const Tensor& weights, const Tensor& bias, const Sliding& sliding,
            int64_t groups);

// `weights` are [in channels, out channels / groups, window...]. The pads are cut off the result,
// and may be negative.
Tensor conv_transpose(const Tensor& x, const Tensor& weights, const Tensor& bias,
                      const Sliding& sliding, int64_t groups);

// To what kFusedConvOp takes: [group, panel, window..., in channels / groups, 16].
Tensor pack_conv_weights(const Tensor& weights, int64_t groups);

// A tensor of one entry for each channel, shaped to broadcast against a tensor of that rank.
Tensor along_channels(const Tensor& values, int64_t rank);

}  // namespace upslope
