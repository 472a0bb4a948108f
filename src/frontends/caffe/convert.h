#pragma once

#include "core/file.h"

namespace upslope {

// Converts a Caffe network, and returns the bytes of an ONNX file. Its nodes are named after the
// layers, and its tensors after the blobs.
std::string caffe_to_onnx(const SharedBytes& prototxt, const Path& weights);

}  // namespace upslope
