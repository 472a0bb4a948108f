// What `upslope inspect` and `upslope bench` find out about a model.
#pragma once

#include <optional>

#include "upslope/model.h"

namespace upslope {

using Shapes = std::map<std::string, Ints>;

struct Summary {
  std::map<std::string, int> operators;  // how many nodes have each label
  size_t weight_bytes = 0;
  std::optional<size_t> workspace_bytes;  // unless some size is still open
};

Summary summarize(const Model& model, const Shapes& shapes);

// The compiled graph in Graphviz's language. Weights are left out.
std::string to_dot(const Model& model);

// Seeded inputs: random floats, and integers that are 0. `given` ones are kept. Sizes come from
// the model or from `shapes`; an open first axis is 1.
std::map<std::string, Tensor> sample_inputs(const Model& model, const Shapes& shapes,
                                            std::map<std::string, Tensor> given);

struct LayerTime {
  std::string name;
  std::string op;
  Ints output_sizes;
  double seconds = 0;  // the median
  int64_t multiply_adds = 0;
};

struct Timing {
  std::vector<double> seconds;  // of each run, sorted
  std::vector<LayerTime> layers;
  int64_t multiply_adds = 0;
};

// With `runs` of 0, as many as take about two seconds.
Timing time_model(const Model& model, const std::map<std::string, Tensor>& inputs, int warmup,
                  int runs);

}  // namespace upslope
