// Two builds of one model, tensor by tensor.
#pragma once

#include "upslope/model.h"

namespace upslope {

// The largest difference over the largest finite value; infinite if shapes or NaNs differ.
double error_between(const Tensor& first, const Tensor& second);

struct TensorGap {
  std::string name;
  std::string node;  // the one that makes it in the first model
  std::string op;
  double error = 0;
  bool has_nan[2] = {};
};

// For each tensor that both models have under one name, in the order in which the first makes them.
std::vector<TensorGap> compare_models(const Model& first, const Model& second,
                                      const std::map<std::string, Tensor>& inputs);

}  // namespace upslope
