#pragma once

#include <string>
#include <variant>
#include <vector>

#include "upslope/tensor.h"

namespace upslope::onnx {

// The opset that Upslope writes, and that a Function's `symbolic` is read under.
inline constexpr int64_t kWrittenOpset = 18;

struct Attribute {
  std::string name;
  std::variant<int64_t, float, std::string, Ints, std::vector<float>, Tensor> value;
};
using Attributes = std::vector<Attribute>;

}  // namespace upslope::onnx
