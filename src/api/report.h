// What `upslope inspect` finds out about a model, and inputs to try it on.
#pragma once

#include <optional>

#include "upslope/model.h"

namespace upslope {

struct Graph;
struct Node;

using Shapes = std::map<std::string, Ints>;

// Whether the node only converts a stored weight, such as float16 to float32. That is done once
// rather than on each run, so reports leave the node out.
bool converts_weights(const Graph& graph, const Node& node);

// As stored, with those of its loops and ifs.
size_t weight_bytes_in(const Graph& model);

// Covers the bodies of loops and ifs too.
struct Summary {
  std::map<std::string, int> operators;   // how many nodes have each label
  size_t weight_bytes = 0;                // as stored
  std::optional<size_t> workspace_bytes;  // only if the model has one plan for these shapes
};

Summary summarize(const Model& model, const Shapes& shapes);

// The compiled graph in Graphviz's language. Weights are left out.
std::string to_dot(const Model& model);

// Adds the inputs that `given` lacks: seeded random floats, or zeros for integers. Sizes come from
// the model or from `shapes`, and a first axis that neither fixes is 1.
std::map<std::string, Tensor> sample_inputs(const Model& model, const Shapes& shapes,
                                            std::map<std::string, Tensor> given);

}  // namespace upslope
