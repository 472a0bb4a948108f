// What the fused GEMMs (fused_matmul and fused_conv) share. Each computes
// epilogue(x * weights + bias, further inputs...), where the epilogue is an elementwise program.
//
// Their weights are packed in panels of 16 output channels. Within a panel the 16 weights for each
// index of K lie side by side, in the order in which the kernels read them. .om files hold them so.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// From [group, channel, K...] to [group, panel, K..., 16]. Zeros fill the last panel.
Tensor pack_panels(const Tensor& weights);
// The exact inverse. `channels` counts those of one group.
Tensor unpack_panels(const Tensor& packed, Dim channels);

// A fused GEMM takes x, packed weights, a bias, and then its epilogue's further inputs.
inline constexpr size_t kFusedInputs = 3;

// Checks the bias, the panels and the epilogue of a fused GEMM whose result is `output`.
void check_fused_inputs(std::string_view op, std::span<const TensorType> inputs, const Attrs& attrs,
                        const TensorType& output);

// The end of a fused GEMM's body: adds the bias, which must broadcast to `product`, and runs the
// epilogue. `inputs` are the node's.
Tensor apply_epilogue(const Tensor& product, const Tensor& bias, TensorSpan inputs,
                      const Attrs& attrs);

// What reports call the node, such as "conv+add+relu".
std::string fused_label(std::string_view gemm, const Attrs& attrs);

}  // namespace upslope
