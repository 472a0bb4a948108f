#pragma once

#include "core/file.h"

namespace upslope {

// The bytes of an ONNX file whose nodes are named after the layers, and tensors after the blobs.
std::string caffe_to_onnx(const SharedBytes& prototxt, const Path& weights);

}  // namespace upslope
