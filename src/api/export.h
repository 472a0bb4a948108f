#pragma once

#include <functional>
#include <map>

#include "core/file.h"
#include "ops/dispatch/op.h"

namespace upslope {

struct ExportInput {
  std::string name;
  Tensor example;
  std::map<int64_t, std::string> dynamic_axes;  // with a name for each one's size
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;
using Exported = std::function<NamedTensors(const std::vector<Tensor>&)>;

// Writes ONNX if the path ends in .onnx, and else an .om file; but only if the traced graph gives
// what the function gives on the examples. Returns a warning, or nothing.
std::string export_model(const Exported& function, const std::vector<ExportInput>& inputs,
                         const Path& path, const Path& op_file);

}  // namespace upslope
