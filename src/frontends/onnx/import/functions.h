#pragma once

#include "frontends/onnx/tensors.h"
#include "ops/dispatch/custom.h"

namespace upslope::onnx {

// Inlines the model's local functions, except those for which `custom` has an operator.
void inline_functions(proto::ModelProto& model, const CustomOperators& custom);

}  // namespace upslope::onnx
