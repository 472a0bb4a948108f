// The passes that lower a graph's precision.
#pragma once

#include "graph/graph.h"

namespace upslope {

// Names of products that stay in float32.
using FloatLayers = std::set<std::string>;

struct ValueRange {
  double low = 0;
  double high = 0;
};

// Rounding its weights to bytes makes each product lose a little. Few inputs average zero, so much
// of the loss is the same for all of them, and the bias can make up for it. The outputs of this
// graph are the mean loss by channel, for each product in turn.
Graph rounding_losses(const Graph& graph, const FloatLayers& kept);

// These come between simplify and fuse. The first lists the values whose ranges the second needs.
std::vector<ValueId> values_to_calibrate(const Graph& graph, const FloatLayers& kept);
Graph to_int8(const Graph& graph, const std::map<ValueId, ValueRange>& ranges,
              const Tensors& mean_losses, const FloatLayers& kept);
// Matmuls only. Each row of their inputs is scaled by its own largest value as the model runs.
Graph to_dynamic_int8(const Graph& graph, const FloatLayers& kept);
Graph to_bfloat16(const Graph& graph, const FloatLayers& kept);
// Stores large tables as bytes, with a scale for each row.
Graph quantize_embeddings(const Graph& graph, const FloatLayers& kept);

// These come last. The first stores packed weights and embeddings as float16.
Graph halve_weights(const Graph& graph, const FloatLayers& kept);
Graph round_results_to_half(const Graph& graph, const FloatLayers& kept);

// The key in Graph::origin of "scale zero" for the uint8 value that has a real value's name.
inline std::string steps_key(const std::string& value) { return "quantized:" + value; }

}  // namespace upslope
