#pragma once

#include "frontends/onnx/tensors.h"
#include "graph/graph.h"

namespace upslope::onnx {

// What the file says about itself and about its inputs and outputs, for Graph::origin. `graph` is
// the imported model.
Metadata origin_of(const proto::ModelProto& model, const Graph& graph);

}  // namespace upslope::onnx
