#pragma once

#include "frontends/onnx/tensors.h"
#include "ops/custom.h"

namespace upslope::onnx {

// "Relu", or "com.microsoft.Gelu".
std::string full_name(const std::string& domain, const std::string& op);

// Replaces each call of one of the model's own functions by its nodes, unless it is `custom`.
void inline_functions(proto::ModelProto& model, const CustomOperators& custom);

}  // namespace upslope::onnx
