#pragma once

#include <algorithm>
#include <atomic>

#include "runtime/schedule.h"

namespace upslope::jit {

// A traced graph, fused and ready to run on tensors of any strides. Any number of threads may run
// it at once.
class CompiledGraph {
 public:
  // `simplified` has been through simplify_traced().
  CompiledGraph(const Graph& simplified, std::vector<OutputPlacement> placements, Device& device);

  // The outputs are on the device, except that one which overwrites an input is that input. An
  // input that the graph does not use may be undefined.
  Tensors run(TensorSpan inputs, DimBindings& sizes) const;

  bool uses(size_t input) const { return std::ranges::binary_search(used_inputs_, input); }
  // A line for each kernel.
  std::vector<std::string> describe() const;

 private:
  Tensors run_one_plan(TensorSpan inputs, DimBindings& sizes) const;
  Tensors run_in_stages(TensorSpan inputs, DimBindings& sizes) const;

  std::shared_ptr<const Graph> graph_;
  std::vector<size_t> used_inputs_;          // the graph keeps only these
  std::vector<OutputPlacement> placements_;  // which name the graph's inputs
  mutable ConstantCache constants_;
  std::unique_ptr<Segment> segment_;
  std::unique_ptr<Schedule> schedule_;  // instead, if a size depends on data
  mutable std::atomic<bool> has_trimmed_ = false;
};

}  // namespace upslope::jit
