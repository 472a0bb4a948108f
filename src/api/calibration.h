// Calibration for int8: runs the float32 model on the user's samples, and measures what
// compiler/precision/precision.h needs. The values are watched by probes (compiler/probes.h), so
// one inside a loop is seen on every iteration, and one in a branch whenever that branch is taken.
#pragma once

#include "api/image_input.h"
#include "compiler/precision/precision.h"
#include "runtime/executable.h"

namespace upslope {

// One sample, or a stack of them: an array for each of the model's inputs, by name.
using Feed = std::map<std::string, Tensor>;

// The samples, as files and in memory, and the settings of a calibration file.
struct Calibration {
  std::vector<Path> files;
  std::vector<Feed> feeds;
  ImageOptions images;
  // A range leaves out 100 - percentile percent of a tensor's values at each end.
  double percentile = 99.999;
  FloatLayers float_layers;

  bool has_samples() const { return !files.empty() || !feeds.empty(); }
};

// From a folder of samples, one sample, or a JSON file of settings. An empty path gives none.
Calibration read_calibration(const Path& path);

// Calls `visit` with each batch of inputs, in the graph's order, until it returns false. `activity`
// labels the progress bar.
void for_each_sample(const Calibration& calibration, const Graph& graph, std::string_view activity,
                     FunctionRef<bool(const Tensors&)> visit);

// The graph on the CPU, with its custom operators bound.
Executable runnable(Graph graph, const CustomOperators& custom);

// These take a simplified model, and their results refer to its values. A value that the samples
// never reach has the range [0, 0], and a GEMM that they never reach has no correction.
Ranges measure_ranges(const Calibration& calibration, const Graph& model, const FloatLayers& kept,
                      const CustomOperators& custom);
BiasCorrections measure_bias_corrections(const Calibration& calibration, const Graph& model,
                                         const FloatLayers& kept, const CustomOperators& custom);

}  // namespace upslope
