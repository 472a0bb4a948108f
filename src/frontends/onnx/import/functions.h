#pragma once

#include "frontends/onnx/tensors.h"
#include "ops/dispatch/custom.h"

namespace upslope::onnx {

// Replaces each call of one of the model's own functions by its nodes, unless it is `custom`.
void inline_functions(proto::ModelProto& model, const CustomOperators& custom);

}  // namespace upslope::onnx
