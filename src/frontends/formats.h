#pragma once

#include "core/file.h"

namespace upslope {

enum class ModelFormat : uint8_t { onnx, saved_model, frozen_graph, torch, caffe, mindir };

// By the content, and where that leaves it open by the extension. What is recognised and is
// no model is refused with the lines that make one. Anything else is taken for ONNX.
ModelFormat format_of(const SharedBytes& file, const Path& path);

constexpr bool is_tensorflow(ModelFormat format) {
  return format == ModelFormat::saved_model || format == ModelFormat::frozen_graph;
}

}  // namespace upslope
