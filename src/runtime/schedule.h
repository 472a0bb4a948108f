#pragma once

#include "runtime/segment.h"

namespace upslope {

// A graph, cut into segments at each loop and wherever a size depends on data.
class Schedule {
 public:
  Schedule(std::shared_ptr<const Graph> graph, ConstantCache& constants);

  // Null unless the whole graph is one segment.
  const Segment* whole() const { return stages_.size() == 1 ? stages_[0].segment.get() : nullptr; }

  Tensors run(TensorSpan inputs, DimBindings bindings, const StepObserver* observer) const;
  // Of every segment, in loops too.
  void trim_workspaces() const;

 private:
  // A segment, or else one node: a loop, with its body, or one that reads sizes.
  struct Stage {
    std::span<const Node> nodes;
    bool is_segment = false;
    std::unique_ptr<Segment> segment;
    std::unique_ptr<Schedule> body;
    std::vector<ValueId> inputs;
    std::vector<ValueId> outputs;
    std::vector<ValueId> last_reads;
  };

  void cut();
  Graph extract(Stage& stage, const std::vector<size_t>& last_reader,
                const std::vector<const Node*>& converters) const;
  Tensors run_node(const Stage& stage, const Tensors& inputs, DimBindings& bindings,
                   const StepObserver* observer) const;

  std::shared_ptr<const Graph> graph_;
  std::vector<Stage> stages_;  // the last is a segment, whose outputs are the graph's
};

}  // namespace upslope
