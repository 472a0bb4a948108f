#pragma once

#include <optional>

#include "runtime/segment.h"

namespace upslope {

// How many of a loop's outputs are its next iteration's inputs: the condition and the carried
// values. Throws if the node does not have that many.
size_t fed_back_count(const Node& loop);

// Runs a loop whose body is one segment, and whose carried values keep their sizes. All iterations
// share one plan and one workspace, and between two of them only addresses change:
//
// - A carried value alternates between two buffers.
// - A slice is written straight to its place in the stacked output. If it is also carried, the next
//   iteration reads it there.
// - The slice of an invariant that the iteration's number selects is read where it lies.
class PlannedLoop {
 public:
  // The body must need no cut into stages.
  PlannedLoop(const Node& loop, ConstantCache& constants);

  // Takes the body's inputs for the first iteration, which must be due, and gives the node's
  // outputs. If the body changes a carried size, it runs nothing and returns nothing.
  std::optional<Tensors> run(TensorSpan first_inputs, double max_iterations, DimBindings& bindings,
                             const StepObserver* observer) const;
  void trim_workspaces() const { segment_.trim_workspaces(); }

 private:
  // An input that has been added to the body in place of a gather.
  struct SlicedInput {
    size_t source = 0;  // the position of the invariant
    std::string node;   // the gather, for errors
  };
  class Run;

  // Sets the members above `segment_`.
  Graph adapt_body(const Graph& body);
  void replace_gathers_by_inputs(Graph& body);

  Device& device_;
  size_t fed_back_;
  std::vector<SlicedInput> sliced_inputs_;
  bool reads_iteration_ = false;
  // For each output of the loop, the output of the segment, which has each value once. Nothing for
  // a value that is fed back unchanged.
  std::vector<std::optional<size_t>> sources_;
  Segment segment_;
};

}  // namespace upslope
