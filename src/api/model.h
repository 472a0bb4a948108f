#pragma once

#include "core/file.h"
#include "runtime/executable.h"
#include "upslope/model.h"

namespace upslope {

// Throws if a compile of `model` must not replace `output`.
void check_output_path(const Path& model, const Path& output);

// Throws, listing the model's inputs, if none has that name.
size_t input_index(const Model& model, const std::string& name);

// The inputs in the model's order. Throws for a name that is missing or unknown.
Tensors in_model_order(const Model& model, const std::map<std::string, Tensor>& inputs);

// An ONNX or .om file that is in memory. It is copied.
Model open_bytes(std::span<const std::byte> bytes, int threads);

}  // namespace upslope
