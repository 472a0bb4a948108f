#pragma once

#include <functional>
#include <map>

#include "core/file.h"
#include "ops/dispatch/op.h"
#include "upslope/model.h"

namespace upslope {

struct ExportInput {
  std::string name;
  Tensor example;
  std::map<int64_t, std::string> dynamic_axes;  // from an axis to the name of its size
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;
using Exported = std::function<NamedTensors(const std::vector<Tensor>&)>;

// Text for the user. Either may be empty.
struct ExportNotes {
  std::string warning;
  std::string report;  // of the error against fp32, as compile() gives it
};

// Traces the function and writes the model: ONNX if the path ends in .onnx, else an .om file.
// Throws, and writes nothing, if the traced graph disagrees with the function on the examples.
// Of the options, it reads the precision, the calibration and the custom operators.
ExportNotes export_model(const Exported& function, const std::vector<ExportInput>& inputs,
                         const Path& path, const CompileOptions& options);

}  // namespace upslope
