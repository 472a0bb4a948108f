// Two builds of one model, tensor by tensor.
#pragma once

#include "runtime/executable.h"
#include "upslope/model.h"

namespace upslope {

// The largest difference over the largest finite value; infinite if shapes or NaNs differ.
double error_between(const Tensor& first, const Tensor& second);

struct TensorGap {
  std::string name;
  std::string node;  // the one that makes it in the first model
  std::string op;
  double error = 0;
  double rms_error = 0;  // as a share of the second's root mean square
  bool has_nan[2] = {};
  std::vector<size_t> sources;  // the earlier gaps that it is computed from
};

// Covers each tensor that both have under one name, in the order in which the first makes them.
class Comparison {
 public:
  Comparison(const Executable& first, const Executable& second);

  std::vector<TensorGap> run(TensorSpan first_inputs, TensorSpan second_inputs) const;

 private:
  std::vector<TensorGap> gaps_;
  std::unique_ptr<Executable> models_[2];
};

std::vector<TensorGap> compare_models(const Model& first, const Model& second,
                                      const std::map<std::string, Tensor>& inputs);

// Those whose rms_error is furthest above that of their sources, with how far.
std::vector<std::pair<double, const TensorGap*>> worst_layers(const std::vector<TensorGap>& gaps,
                                                              size_t count);

}  // namespace upslope
