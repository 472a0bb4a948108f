// The backward pass of a jitted call, and the autograd node that runs it.
#pragma once

#include <map>

#include "autograd/node.h"
#include "jit/compiled_graph.h"
#include "jit/recorder.h"

namespace upslope::jit {

// Marks a gradient that one node of the traced backward pass returned. Where the results that it
// comes from have no gradient, eager code would not have run that node, so it is taken as zero.
// That differs from running the node on zeros where a derivative is infinite.
extern const Op kGradientMarkOp;

// The graph with each mark replaced by its input, or by zeros if its value `is_missing`. That list
// may be empty.
Graph without_marks(const Graph& graph, const std::vector<bool>& is_missing);

// Any number of threads may run it at once.
class CompiledBackward {
 public:
  struct Description {
    // Its inputs are the saved tensors and then `feeds`. Its outputs are the gradients of the
    // node's inputs, and then checks.
    Graph graph;
    size_t saved_count = 0;
    std::vector<Feed> feeds;
    Dim draws = 0;
    Device* device = &cpu_device();
    std::vector<bool> is_inner;  // for each output of the node, whether another is computed from it
    bool runs_once =
        false;          // it changes what forward left, so a second run would differ from eager's
    std::string error;  // if not empty, there is no graph, and backward throws this
  };

  explicit CompiledBackward(Description description) : description_(std::move(description)) {}

  const Description& description() const { return description_; }
  Tensors run(const autograd::Step& step, DimBindings sizes) const;
  // Compiles it for a pass that has and needs every gradient, and describes the kernels.
  std::vector<std::string> describe(size_t outputs, size_t inputs) const;

 private:
  // The graph for one choice of the gradients that a pass has, and of those that it needs.
  struct Variant {
    std::unique_ptr<CompiledGraph> graph;
    std::vector<size_t> gradients;  // the inputs of the node that its first outputs are for
  };
  const Variant& variant_for(const std::vector<bool>& has, std::span<const bool> needs) const;
  Variant specialize(const std::vector<bool>& has, std::span<const bool> needs) const;

  Description description_;
  mutable RecursiveMutex mutex_;
  mutable std::map<std::vector<bool>, Variant> variants_;
};

// The caller connects it, and adds its outputs and saved tensors.
std::shared_ptr<autograd::Node> make_backward_node(std::shared_ptr<const CompiledBackward> backward,
                                                   DimBindings sizes);

}  // namespace upslope::jit
