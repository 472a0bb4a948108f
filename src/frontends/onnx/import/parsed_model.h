#pragma once

#include <unordered_map>

#include "frontends/onnx/import/import.h"
#include "frontends/onnx/tensors.h"

namespace upslope::onnx {

// An ONNX file with its functions inlined, whose operators are all supported.
struct ParsedModel {
  ParsedModel(const SharedBytes& file, Path data_folder, ImportOptions import_options);

  std::shared_ptr<proto::ModelProto> source;
  Path folder;  // of its external data
  ImportOptions options;
  int64_t opset = 0;
  // Each node's place in the file, counting those of subgraphs.
  std::unordered_map<const proto::NodeProto*, int64_t> node_numbers;
};

// A model with only the inputs, the outputs, and the names and types of the initializers that are
// inputs too, serialized.
std::string declarations_of(const proto::ModelProto& model);

// The files that hold the model's external data, each once, as the model names them.
std::set<std::string> external_locations(const ParsedModel& model);

}  // namespace upslope::onnx
