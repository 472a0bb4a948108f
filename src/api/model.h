// Helpers round the public Model (upslope/model.h), for the commands and the bindings.
#pragma once

#include "core/file.h"
#include "runtime/executable.h"
#include "upslope/model.h"

namespace upslope {

// Throws if `output` is the model itself, or a Huawei file that a board needs.
void check_output_path(const Path& model, const Path& output);

// Throws, listing the model's inputs, if none has that name.
size_t input_index(const Model& model, const std::string& name);

// The inputs in the model's order. Throws for a name that is missing or unknown.
Tensors in_model_order(const Model& model, const std::map<std::string, Tensor>& inputs);

// Opens an ONNX or .om file that is in memory, for the CPU. The bytes are copied.
Model open_bytes(std::span<const std::byte> bytes, int threads);

}  // namespace upslope
