// The form in which .om files hold the weights of products, and what the fused products share.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// From [group, channel, depth...] to [group, panel, depth..., 16], with zeros past the channels.
Tensor pack_panels(const Tensor& weights);
// The exact inverse.
Tensor unpack_panels(const Tensor& packed, Dim channels);

// A fused product takes x, packed weights, a bias, and then its epilogue's further inputs.
inline constexpr size_t kFusedInputs = 3;

// Checks the bias, the panels and the epilogue of a fused product whose result is `output`.
void check_fused_inputs(std::string_view op, std::span<const TensorType> inputs, const Attrs& attrs,
                        const TensorType& output);

// The end of a fused product's body. `bias` must broadcast to the product.
Tensor apply_epilogue(const Tensor& product, const Tensor& bias, TensorSpan inputs,
                      const Attrs& attrs);

// "conv+add+relu".
std::string fused_label(std::string_view product, const Attrs& attrs);

}  // namespace upslope
