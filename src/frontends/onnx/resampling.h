#pragma once

#include "frontends/onnx/node.h"

namespace upslope::onnx {

// For Resize, and for Upsample.
Tensor lower_resize(const Node& node);

// The weight of a sample at that distance. Keys's cubic kernel has the coefficient `slope`.
Tensor linear_weight(const Tensor& distance);
Tensor cubic_weight(const Tensor& distance, double slope);

}  // namespace upslope::onnx
