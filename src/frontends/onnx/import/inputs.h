#pragma once

#include "frontends/onnx/import/import.h"
#include "frontends/onnx/tensors.h"

namespace upslope::onnx {

// The names and types of the inputs that the caller must feed, with `shapes` applied.
std::vector<Value> read_inputs(const proto::GraphProto& graph, const InputShapes& shapes);

}  // namespace upslope::onnx
