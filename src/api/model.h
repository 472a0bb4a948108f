// Helpers round the public Model (upslope/model.h), for the commands and the bindings.
#pragma once

#include "core/file.h"
#include "frontends/onnx/import/import.h"
#include "serving/variants.h"
#include "upslope/model.h"

namespace upslope {

// Throws if `output` is the model itself, or a Huawei file that a board needs.
void check_output_path(const Path& model, const Path& output);

struct OpenOptions {
  std::string device = "cpu";
  int threads = 0;
  ImportOptions import;
  bool uses_cache = false;
  Path data_folder;  // of an ONNX model's external data, if that is not beside the file
};

// Opens an ONNX or .om file.
Model open_model(const Path& path, const OpenOptions& options);
// The same for one that is in memory, which must not change.
Model open_model(const SharedBytes& file, const OpenOptions& options);
// The same, for the CPU. The bytes are copied.
Model open_bytes(std::span<const std::byte> bytes, int threads);

}  // namespace upslope
