#pragma once

#include "api/image_input.h"
#include "compiler/precision/precision.h"
#include "runtime/executable.h"

namespace upslope {

using Feed = std::map<std::string, Tensor>;

struct Calibration {
  std::vector<Path> files;
  std::vector<Feed> feeds;
  ImageOptions images;
  // The share of each tensor's values, in percent, that its range keeps at each end.
  double percentile = 99.999;
  FloatLayers float_layers;

  bool has_samples() const { return !files.empty() || !feeds.empty(); }
};

// From a folder of samples, one sample, or a JSON file of settings. An empty path gives none.
Calibration read_calibration(const Path& path);

// Calls `visit` with each batch of inputs, in the graph's order, until it returns false.
void for_each_sample(const Calibration& calibration, const Graph& graph, std::string_view activity,
                     FunctionRef<bool(const Tensors&)> visit);

// For these, the graph must be ready to run.
std::map<ValueId, ValueRange> measure_ranges(const Calibration& calibration, Graph graph,
                                             const std::vector<ValueId>& values);

// The mean of each output over the batches. A NaN, which is the mean of nothing, counts as zero.
Tensors mean_outputs(const Calibration& calibration, const Graph& graph, std::string_view activity);

}  // namespace upslope
