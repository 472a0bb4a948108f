#pragma once

#include <unordered_map>

#include "frontends/onnx/import/import.h"
#include "frontends/onnx/tensors.h"

namespace upslope::onnx {

// An ONNX file with its functions inlined, whose operators are all supported.
struct ParsedModel {
  ParsedModel(const SharedBytes& file, const Path& data_folder, ImportOptions import_options);

  std::shared_ptr<proto::ModelProto> source;
  mutable TensorReader tensors;  // it has mapped every file of external data
  ImportOptions options;
  int64_t opset = 0;
  // Each node's place in the file, counting those of subgraphs.
  std::unordered_map<const proto::NodeProto*, int64_t> node_numbers;
};

// A model with only the inputs, the outputs, and the names and types of the initializers that are
// inputs too, serialized.
std::string declarations_of(const proto::ModelProto& model);

}  // namespace upslope::onnx
