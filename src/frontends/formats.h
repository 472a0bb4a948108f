#pragma once

#include "core/file.h"

namespace upslope {

enum class ModelFormat : uint8_t { onnx, saved_model, frozen_graph, torch, caffe, mindir };

// Detects the format from the file's content, or from its extension where the content is ambiguous.
// A known file that cannot be compiled, such as a checkpoint, is refused with the Python lines that
// export a model from it. Anything unrecognised is assumed to be ONNX.
ModelFormat format_of(const SharedBytes& file, const Path& path);

constexpr bool is_tensorflow(ModelFormat format) {
  return format == ModelFormat::saved_model || format == ModelFormat::frozen_graph;
}

}  // namespace upslope
